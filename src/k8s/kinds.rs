//! The built-in kinds that run pods. Every rule about "a workload" goes by this one list.

/// A built-in kind that is a pod, or makes pods from a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    ReplicaSet,
    ReplicationController,
    Pod,
}

impl WorkloadKind {
    pub const ALL: [Self; 8] = [
        Self::Deployment,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::Job,
        Self::CronJob,
        Self::ReplicaSet,
        Self::ReplicationController,
        Self::Pod,
    ];

    pub fn of(group: &str, kind: &str) -> Option<Self> {
        let group_of = |api_version: &'static str| api_version.split_once('/').map_or("", |(group, _)| group);
        Self::ALL.into_iter().find(|each| each.name() == kind && group_of(each.api_version()) == group)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::CronJob => "CronJob",
            Self::ReplicaSet => "ReplicaSet",
            Self::ReplicationController => "ReplicationController",
            Self::Pod => "Pod",
        }
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet | Self::ReplicaSet => "apps/v1",
            Self::Job | Self::CronJob => "batch/v1",
            Self::ReplicationController | Self::Pod => "v1",
        }
    }

    /// The JSON pointer of its pods' spec.
    pub fn pod_spec(self) -> &'static str {
        match self {
            Self::Pod => "/spec",
            Self::CronJob => "/spec/jobTemplate/spec/template/spec",
            _ => "/spec/template/spec",
        }
    }

    /// Whether a change means making it anew.
    pub fn runs_once(self) -> bool {
        matches!(self, Self::Job | Self::Pod)
    }

    pub fn has_replicas(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet) || self.ignores_template_changes()
    }

    /// Whether its controller leaves running pods as they are when the template changes.
    pub fn ignores_template_changes(self) -> bool {
        matches!(self, Self::ReplicaSet | Self::ReplicationController)
    }
}
