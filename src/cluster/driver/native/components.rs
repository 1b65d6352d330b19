//! The command line and configuration of each part of Kubernetes.
//!
//! All of them run in the cluster's `run/` folder, and name their configuration and etcd's socket
//! relative to it: a socket's path may have only about 100 bytes.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use super::add_ons::ingress::{self, GatewayApi};
use super::addresses::{INGRESS_GROUP, MIRROR_PORT, NODE_IP, POD_NETWORK, SERVICE_NETWORK};
use super::launch::{LaunchConfig, RunFile};
use super::pki::{self, Identity};
use crate::cluster::consent::RESOLVER;
use crate::cluster::host_paths::NODE_STATE;
use crate::cluster::machine::base_image::PAUSE_IMAGE;
use crate::cluster::machine::cgroup_source::Cgroups;
use crate::cluster::machine::needs::{CNI_PLUGINS, NodeTools};
use crate::programs::{self, Program};
use crate::sys::{files, spawn};

pub const PROXY_HEALTH_PORT: u16 = 10256;
pub const AGENT: &str = "agent";
/// Inside the node: links to the CNI plugins, and xianyun's own.
const CNI_FOLDER: &str = "/run/cni-plugins";
/// Inside the node: what kube-proxy runs in place of `iptables-restore`.
const PROXY_FOLDER: &str = "/run/proxy-programs";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// etcd wants a host and a port even here, and makes a socket of that name.
pub const ETCD_SOCKET: &str = "etcd.sock:0";

pub struct Component {
    pub name: &'static str,
    pub command: Command,
    /// Whether its timers may fire late. It has so many that they are most of its work when idle.
    pub has_loose_timers: bool,
}

impl Component {
    fn new(name: &'static str, command: Command) -> Self {
        Self { name, command, has_loose_timers: false }
    }

    fn with_loose_timers(self) -> Self {
        Self { has_loose_timers: true, ..self }
    }

    fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value);
        self.args([flag])
    }
}

pub struct Components<'a> {
    pub dir: &'a Path,
    pub config: &'a LaunchConfig,
}

impl Components<'_> {
    fn component(&self, program: &Program) -> Result<Component> {
        Ok(Component::new(program.name, spawn::command(self.config.program(program)?)))
    }

    fn write(&self, file: &str, content: impl ToString) -> Result<String> {
        files::write_private(&RunFile::folder(self.dir).join(file), content.to_string())?;
        Ok(file.to_owned())
    }

    fn kubeconfig(&self, identity: Identity) -> Result<String> {
        let text = pki::kubeconfig(self.dir, identity, self.config.api_port)?;
        self.write(&format!("{}.kubeconfig", identity.stem), text)
    }

    pub fn etcd(&self) -> Result<Component> {
        let (clients, peers) = (format!("unix://{ETCD_SOCKET}"), "unix://peer.sock:0");
        Ok(self
            .component(&programs::ETCD)?
            .with_loose_timers()
            .flag("data-dir", self.dir.join("etcd"))
            .flag("listen-client-urls", &clients)
            .flag("advertise-client-urls", &clients)
            .flag("listen-peer-urls", peers)
            .flag("initial-advertise-peer-urls", peers)
            .flag("initial-cluster", format!("default={peers}"))
            .args(["--logger=zap", "--enable-grpc-gateway=false"])
            // Each of these wakes an idle etcd ten times a second by default. A write is in its log at once.
            .args(["--heartbeat-interval=200", "--backend-batch-interval=1s"]))
    }

    pub fn api_server(&self) -> Result<Component> {
        let dir = self.dir;
        // No namespace is exempt, or a manifest could simply name that one.
        let admission = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "PodSecurity", "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "baseline", "warn": "baseline"},
            }}],
        });
        // For the agent, which picks out the refusals. A policy cannot, and this level has no bodies.
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived", "ResponseStarted"],
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
        });
        let server = self
            .component(&programs::API_SERVER)?
            .with_loose_timers()
            .flag("etcd-servers", format!("unix://{ETCD_SOCKET}"))
            .flag("secure-port", self.config.api_port.to_string())
            .flag("tls-cert-file", pki::API_SERVING.certificate(dir))
            .flag("tls-private-key-file", pki::API_SERVING.key(dir))
            .flag("client-ca-file", pki::path(dir, pki::AUTHORITY))
            .flag("service-account-issuer", "https://kubernetes.default.svc.cluster.local")
            .flag("service-account-key-file", pki::path(dir, pki::TOKEN_PUBLIC_KEY))
            .flag("service-account-signing-key-file", pki::path(dir, pki::TOKEN_KEY))
            .flag("service-cluster-ip-range", SERVICE_NETWORK)
            .flag("admission-control-config-file", self.write("admission.json", admission)?)
            .flag("kubelet-client-certificate", pki::KUBELET_CLIENT.certificate(dir))
            .flag("kubelet-client-key", pki::KUBELET_CLIENT.key(dir))
            .flag("kubelet-certificate-authority", pki::path(dir, pki::AUTHORITY))
            // What lets an aggregated API, such as metrics-server, believe the API server about who asks.
            .flag("requestheader-client-ca-file", pki::path(dir, pki::FRONT_PROXY_AUTHORITY))
            .flag("requestheader-allowed-names", pki::FRONT_PROXY.user)
            .flag("proxy-client-cert-file", pki::FRONT_PROXY.certificate(dir))
            .flag("proxy-client-key-file", pki::FRONT_PROXY.key(dir))
            .args([
                "--requestheader-username-headers=X-Remote-User",
                "--requestheader-group-headers=X-Remote-Group",
                "--requestheader-extra-headers-prefix=X-Remote-Extra-",
                // The pinned etcd cannot serve a list as a stream, and clients then fall back to pages.
                "--feature-gates=WatchList=false",
                "--kubelet-preferred-address-types=InternalIP",
                "--authorization-mode=Node,RBAC",
                "--enable-admission-plugins=NodeRestriction",
                "--anonymous-auth=false",
                "--allow-privileged",
                // One user needs no queues, and they cost a fifth of its idle work.
                "--enable-priority-and-fairness=false",
                // Without it, one open watch holds up a shutdown for a minute.
                "--shutdown-watch-termination-grace-period=2s",
            ]);
        Ok(match self.config.node {
            Some(_) => server
                .flag("bind-address", "0.0.0.0")
                .flag("advertise-address", NODE_IP.to_string())
                .flag("audit-policy-file", self.write("audit.json", audit)?)
                .flag("audit-log-path", RunFile::AuditLog.path(dir))
                .args(["--audit-log-maxsize=4", "--audit-log-maxbackup=1"]),
            None => server.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ]),
        })
    }

    pub fn controller_manager(&self) -> Result<Component> {
        Ok(self
            .component(&programs::CONTROLLER_MANAGER)?
            .with_loose_timers()
            .flag("kubeconfig", self.kubeconfig(pki::CONTROLLER_MANAGER)?)
            .flag("service-account-private-key-file", pki::path(self.dir, pki::TOKEN_KEY))
            .flag("root-ca-file", pki::path(self.dir, pki::AUTHORITY))
            .flag("flex-volume-plugin-dir", RunFile::folder(self.dir).join("volume-plugins"))
            .args(["--secure-port=0", "--leader-elect=false", "--use-service-account-credentials"])
            // The default rate makes a start some seconds longer.
            .args(["--kube-api-qps=200", "--kube-api-burst=400"]))
    }

    pub fn scheduler(&self) -> Result<Component> {
        Ok(self
            .component(&programs::SCHEDULER)?
            .flag("kubeconfig", self.kubeconfig(pki::SCHEDULER)?)
            .args(["--secure-port=0", "--leader-elect=false"]))
    }

    /// Each pod has a link of its own to the node, and no bridge joins them. So all that it sends is
    /// routed, and meets the firewall whatever modules the kernel has loaded.
    fn set_up_cni(&self, tools: &NodeTools) -> Result<()> {
        let addresses = json!({
            "type": "host-local",
            "dataDir": "/run/cni-ipam",
            "ranges": [[{"subnet": POD_NETWORK.to_string()}]],
            "routes": [{"dst": "0.0.0.0/0"}],
        });
        let network = json!({"cniVersion": "0.4.0", "name": "xianyun", "plugins": [
            {"type": "ptp", "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": true}},
            {"type": "xianyun"},
        ]});
        self.write("cni/10-xianyun.conflist", network)?;
        let folder = Path::new(CNI_FOLDER);
        files::remove(folder)?;
        write_script(
            &folder.join("xianyun"),
            &format!("exec xianyun cluster-supervisor --cni {NODE_STATE}"),
        )?;
        Ok(CNI_PLUGINS.iter().try_for_each(|name| symlink(tools.cni.join(name), folder.join(name)))?)
    }

    pub fn containerd(&self, tools: &NodeTools) -> Result<Component> {
        self.set_up_cni(tools)?;
        let runc = json!(if tools.cgroups == Cgroups::None { runc_without_cgroups()? } else { "runc" });
        // A JSON string is a TOML string too.
        let (cni_programs, cni_config) = (json!(CNI_FOLDER), json!(RunFile::folder(self.dir).join("cni")));
        let snapshotter = &tools.snapshotter;
        let mirror = format!("http://127.0.0.1:{MIRROR_PORT}");
        // containerd 1.6 knows no `_default` host, and 2 is dropping the older setting.
        let registry = if tools.containerd_major >= 2 {
            self.write("registries/_default/hosts.toml", format!("server = {mirror:?}\n"))?;
            format!("registry.config_path = {}", json!(RunFile::folder(self.dir).join("registries")))
        } else {
            format!("registry.mirrors.'*'.endpoint = [{mirror:?}]")
        };
        let config = format!(
            r#"version = 2
# This one would create /opt/containerd.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.gc.v1.scheduler"]
# The collector wakes as often as this share of the time allows, even with nothing to collect.
pause_threshold = 0.002
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
# Root may lack CAP_SYS_RESOURCE, as it does in many containers.
restrict_oom_score_adj = true
# A profile would be loaded for the whole machine.
disable_apparmor = true
disable_hugetlb_controller = true
{registry}
containerd.snapshotter = "{snapshotter}"
# Without a runtime here, containerd 2 drops the snapshotter when it migrates this file.
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.BinaryName = {runc}
cni.bin_dir = {cni_programs}
cni.conf_dir = {cni_config}
"#
        );
        let component = Component::new("containerd", spawn::command(&tools.containerd));
        Ok(component.flag("config", self.write("containerd.toml", config)?))
    }

    pub fn kubelet(&self, tools: &NodeTools) -> Result<Component> {
        let resolv_conf = self.write("resolv.conf", format!("nameserver {NODE_IP}\n"))?;
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": false,
            "failSwapOn": false,
            "address": NODE_IP,
            "healthzPort": 0,
            "tlsCertFile": pki::KUBELET_SERVING.certificate(self.dir),
            "tlsPrivateKeyFile": pki::KUBELET_SERVING.key(self.dir),
            "authentication": {
                "anonymous": {"enabled": false},
                "x509": {"clientCAFile": pki::path(self.dir, pki::AUTHORITY)},
            },
            "resolvConf": RunFile::folder(self.dir).join(resolv_conf),
            // One slow pull must not hold up the others.
            "serializeImagePulls": false,
            "registryPullQPS": 0,
            "featureGates": {"KubeletInUserNamespace": true},
            "clusterDNS": [NODE_IP],
            "clusterDomain": "cluster.local",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "oomScoreAdj": 0,
            "seccompDefault": true,
            // An image that was loaded cannot be pulled again, and a full disk is the host's affair.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
        });
        if tools.cgroups == Cgroups::None {
            config["cgroupsPerQOS"] = false.into();
            config["enforceNodeAllocatable"] = json!([]);
        }
        Ok(self
            .component(&programs::KUBELET)?
            .with_loose_timers()
            .flag("config", self.write("kubelet.json", config)?)
            .flag("kubeconfig", self.kubeconfig(pki::KUBELET)?)
            .flag("node-ip", NODE_IP.to_string()))
    }

    pub fn proxy(&self) -> Result<Component> {
        let config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig(pki::PROXY)?},
            "mode": "iptables",
            "clusterCIDR": POD_NETWORK.to_string(),
            "healthzBindAddress": format!("127.0.0.1:{PROXY_HEALTH_PORT}"),
            "oomScoreAdj": 0,
            "iptables": {
                // With node ports on it, packets from pods could be routed to the node's loopback.
                "localhostNodePorts": false,
                // By default a change can wait 1 s, while requests go to pods that are gone.
                "minSyncPeriod": "50ms",
            },
            // These limits are the whole machine's.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        });
        let script =
            format!(r#"PATH=${{PATH#*:}} exec xianyun cluster-supervisor --restore-rules="$*" {NODE_STATE}"#);
        write_script(&Path::new(PROXY_FOLDER).join("iptables-restore"), &script)?;
        let mut proxy = self.component(&programs::PROXY)?;
        proxy.command.env("PATH", format!("{PROXY_FOLDER}:{}", std::env::var("PATH")?));
        Ok(proxy.flag("config", self.write("proxy.json", config)?))
    }

    pub fn agent(&self) -> Result<Component> {
        let agent = Component::new(AGENT, spawn::myself()?);
        Ok(agent.args(["cluster-supervisor", "--agent"]).args([self.dir]))
    }

    pub fn dns(&self) -> Result<Component> {
        let kubeconfig = self.kubeconfig(pki::DNS)?;
        let outside = match self.config.network {
            true => format!("forward . {RESOLVER}\n    cache 30"),
            false => "template ANY ANY {\n        rcode NXDOMAIN\n    }".to_owned(),
        };
        let config = format!(
            "cluster.local:53 in-addr.arpa:53 {{
    bind {NODE_IP}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} xianyun
        pods insecure
    }}
}}
.:53 {{
    bind {NODE_IP}
    {outside}
}}
"
        );
        Ok(self.component(&programs::COREDNS)?.flag("conf", self.write("Corefile", config)?))
    }

    /// The ingress controller, with the token of its service account.
    pub fn traefik(&self, token: &str, gateway_api: &GatewayApi) -> Result<Component> {
        let arguments = ingress::arguments(self.dir, self.config.api_port, token, gateway_api)?;
        let mut traefik = self.component(&programs::TRAEFIK)?.args(arguments);
        // It keeps large request bodies in temporary files.
        traefik.command.gid(INGRESS_GROUP).env("TMPDIR", RunFile::folder(self.dir));
        Ok(traefik)
    }
}

fn write_script(path: &Path, body: &str) -> Result<()> {
    files::write_private(path, format!("#!/bin/sh\n{body}\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o700))?)
}

/// runc does without cgroups only for a container that names none and has no limits. containerd 2 cannot
/// be told to leave those out, so this hides the two keys in each new container's spec.
fn runc_without_cgroups() -> Result<&'static str> {
    let path = "/run/runc-without-cgroups";
    let script = r#"for arg; do
    [ "$last" != --bundle ] || busybox sed -i -E 's/"(cgroupsPath|resources)":/"unused-\1":/g' "$arg/config.json"
    last=$arg
done
exec runc "$@""#;
    write_script(path.as_ref(), script).map(|()| path)
}

/// containerd's own client, in the kubelet's namespace.
pub fn ctr(tools: &NodeTools, socket: &str) -> Command {
    let mut command = spawn::command(&tools.ctr);
    command.args(["--address", socket, "--namespace=k8s.io"]);
    command
}

/// Imports the archive on its standard input for the kubelet's use.
pub fn import_image(tools: &NodeTools, socket: &str) -> Command {
    let mut command = ctr(tools, socket);
    command.args(["images", "import", "--snapshotter", &tools.snapshotter]);
    // From version 2 on the daemon does the import, and knows only its default snapshotter.
    command.args((tools.containerd_major >= 2).then_some("--local")).arg("-");
    command
}
