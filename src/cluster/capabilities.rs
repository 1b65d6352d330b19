//! What a kind of cluster can do. Callers ask this, and never which driver it is.

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// xianyun makes the cluster, and deleting it takes all that was deployed with it.
    pub is_disposable: bool,
    /// xianyun runs the control plane's programs, and knows whether they live.
    pub runs_control_plane: bool,
    /// Nodes may be added, so a pod that fits nowhere may yet get room.
    pub may_grow: bool,
    /// Images can be put on the node, with no registry.
    pub loads_images: bool,
    /// The node pulls from xianyun's own cache.
    pub pulls_through_host: bool,
    /// xianyun itself listens on `cluster.ingress`.
    pub serves_ingress: bool,
    /// A namespace with no Pod Security level of its own has `baseline`.
    pub enforces_baseline: bool,
    /// kube-proxy and the ingress are set to follow a change at once, and not within a second.
    pub reroutes_quickly: bool,
    /// The cluster's administrator can reach nothing of the user's.
    pub is_sealed: bool,
    /// A change that nobody was asked about can be undone.
    pub saves_checkpoints: bool,
    pub builds_with: BuildsWith,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildsWith {
    Buildah,
    Docker,
    /// buildah where it can run.
    BuildahOrDocker,
}
