//! What a checkpoint holds of a native cluster's folder.

use crate::checkpoints::{Layout, Role};

pub const ETCD: &str = "etcd";

/// For a cluster that `is_another` than the one that was saved, a person's approvals are left out.
pub fn native(has_owners: bool, is_another: bool) -> Layout {
    let (volumes, restored) = ("node/var-lib/volumes", "node/var-lib/restored");
    let role = if is_another { role_in_another } else { role };
    Layout { role, objects: ETCD, volumes, restored, has_owners }
}

fn role_in_another(path: &[&[u8]]) -> Role {
    if matches!(path, [b"host-paths.json"]) { Role::Kept } else { role(path) }
}

fn role(path: &[&[u8]]) -> Role {
    match path {
        [b"etcd" | b"deployed" | b"host-paths.json"] => Role::Saved,
        // Which pods have crashed, which archives are loaded, and which images the objects name.
        [b"history.json" | b"images.json" | b"named-images.json"] => Role::Dropped,
        [b"node"] | [b"node", b"var-lib"] => Role::Shared,
        [b"node", b"var-lib", rest @ ..] => match rest {
            [b"containerd"] => Role::Kept,
            [b"cni" | b"restored"] => Role::Dropped,
            [b"kubelet"] | [b"kubelet", b"pods"] => Role::PartlySaved,
            [b"kubelet", b"pods", _] | [b"kubelet", b"pods", _, b"volumes"] => Role::PartlySaved,
            [b"kubelet", b"pods", _, b"volumes", b"kubernetes.io~empty-dir"] => Role::Saved,
            // The kubelet makes the rest anew, and it holds tokens.
            [b"kubelet", ..] => Role::Dropped,
            _ => Role::Saved,
        },
        _ => Role::Kept,
    }
}
