//! Each program's conda-forge package.

use super::{Package, Program};

// Later versions refuse cgroup v1 by default, and then drop containerd 1.x.
const KUBERNETES: &str = "1.34.3";

const SERVER: Package = Package {
    name: "kubernetes-server",
    version: KUBERNETES,
    build: "h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    bytes: 62_080_794,
    folder: "bin",
};

const NODE: Package = Package {
    name: "kubernetes-node",
    version: KUBERNETES,
    build: "h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    bytes: 41_702_021,
    folder: "bin",
};

pub const API_SERVER: Program = Program { name: "kube-apiserver", package: &SERVER };
pub const CONTROLLER_MANAGER: Program = Program { name: "kube-controller-manager", package: &SERVER };
pub const SCHEDULER: Program = Program { name: "kube-scheduler", package: &SERVER };
pub const KUBELET: Program = Program { name: "kubelet", package: &NODE };
pub const PROXY: Program = Program { name: "kube-proxy", package: &NODE };

pub const ETCD: Program = Program {
    name: "etcd",
    package: &Package {
        name: "etcd",
        version: "3.4.16",
        build: "ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        bytes: 23_939_076,
        folder: "bin",
    },
};

pub const COREDNS: Program = Program {
    name: "coredns",
    package: &Package {
        name: "coredns",
        version: "1.8.4",
        build: "ha8f183a_0.tar.bz2",
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
        bytes: 13_820_267,
        folder: "bin",
    },
};

pub const KUBECTL: Program = Program {
    name: "kubectl",
    package: &Package {
        name: "kubernetes-client",
        version: KUBERNETES,
        build: "h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        bytes: 26_335_888,
        folder: "bin",
    },
};

pub const HELM: Program = Program {
    name: "helm",
    package: &Package {
        name: "kubernetes-helm",
        version: "4.2.0",
        build: "h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        bytes: 14_583_884,
        folder: "bin",
    },
};

pub const STERN: Program = Program {
    name: "stern",
    package: &Package {
        name: "stern",
        version: "1.34.0",
        build: "ha8f183a_0.conda",
        sha256: "c20ffb7019c42c0fee785e88f9c81c6686e8c7a97dd513a6bb20cb03bcedf63a",
        bytes: 23_845_866,
        folder: "bin",
    },
};

pub const K9S: Program = Program {
    name: "k9s",
    package: &Package {
        name: "k9s",
        version: "0.50.18",
        build: "h643be8f_0.conda",
        sha256: "95264c486e4519328c30d8761446f0cb3e12ed197e3373f2ccbfc2206955327a",
        bytes: 70_061_306,
        folder: "bin",
    },
};

pub const TRAEFIK: Program = Program {
    name: "traefik",
    package: &Package {
        name: "traefik",
        version: "3.7.1",
        build: "h1266ff2_0.conda",
        sha256: "3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a",
        bytes: 88_791_147,
        folder: "bin",
    },
};

pub const PASTA: Program = Program {
    name: "pasta",
    package: &Package {
        name: "passt",
        version: "2025_06_11.0293c6f",
        build: "h9462f63_0.conda",
        sha256: "8f46bd0a2f60e71c7c0f14e60e0d2cff41170631a17342539e0bab9f418b4dac",
        bytes: 168_359,
        folder: "bin",
    },
};

/// The other CNI plugins lie beside it.
pub const CNI_PTP: Program = Program {
    name: "ptp",
    package: &Package {
        name: "cni-plugins",
        version: "1.3.0",
        build: "ha8f183a_0.conda",
        sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
        bytes: 30_645_988,
        folder: "lib/cni",
    },
};

pub const BUILDAH: Program = Program {
    name: "buildah",
    package: &Package {
        name: "buildah",
        version: "1.43.0",
        build: "h280c20c_0.conda",
        sha256: "30708df5ca0a5242d4a582788cfcf8bac44eed29f876f197a8b4b1f3b5a08e8d",
        bytes: 21_824_482,
        folder: "bin",
    },
};

/// The shared libraries that buildah loads.
pub const BUILDAH_LIBRARIES: [Program; 5] = [
    Program {
        name: "libgpgme.so.11",
        package: &Package {
            name: "gpgme",
            version: "1.18.0",
            build: "h27087fc_0.tar.bz2",
            sha256: "2a2ccb61730692beb003656c703a6f7e07ba33dbcd01a4ca83de91428204ff9d",
            bytes: 521_270,
            folder: "lib",
        },
    },
    Program {
        name: "libassuan.so.0",
        package: &Package {
            name: "libassuan",
            version: "2.5.7",
            build: "h59595ed_0.conda",
            sha256: "f50d88411703c8aed13c116eebeb459b9966044cf1c6977f87af8fc401695296",
            bytes: 90_900,
            folder: "lib",
        },
    },
    Program {
        name: "libgpg-error.so.0",
        package: &Package {
            name: "libgpg-error",
            version: "1.61",
            build: "h54a6638_2.conda",
            sha256: "b69606451dfce168990dd40324e52daf981472511788d412ce78664760d3889f",
            bytes: 318_204,
            folder: "lib",
        },
    },
    Program {
        name: "libseccomp.so.2",
        package: &Package {
            name: "libseccomp",
            version: "2.6.0",
            build: "hb03c661_0.conda",
            sha256: "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
            bytes: 95_153,
            folder: "lib",
        },
    },
    Program {
        name: "libsqlite3.so.0",
        package: &Package {
            name: "libsqlite",
            version: "3.54.1",
            build: "h0737f62_100.conda",
            sha256: "107ba2f9134b45a6fdaf8d2485f432e3a643fdfaf711a325d0c9139b580b3523",
            bytes: 980_418,
            folder: "lib",
        },
    },
];
