//! Whether one object is available, by the rules of its kind.

use k8s_openapi::api::batch::v1::{CronJob, Job};
use xianyun_cli_def::workloads::Reason;

use super::{Availability, Problem, Rules, Workload, custom, jobs};
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;

pub const GONE: &str = "it is gone; `deploy` makes it again";

pub fn availability(snapshot: &Snapshot, id: &Id, rules: Rules) -> Availability {
    let (namespace, name, kind) = (&*id.namespace, &*id.name, id.workload_kind());
    let found = match kind {
        None => snapshot.custom(id).map(|object| custom::availability(object, rules)),
        Some(WorkloadKind::Job) => {
            snapshot.get::<Job>(namespace, name).map(|job| jobs::job(snapshot, job, rules))
        }
        Some(WorkloadKind::CronJob) => {
            snapshot.get::<CronJob>(namespace, name).map(|it| jobs::cron_job(snapshot, it, rules))
        }
        Some(WorkloadKind::Pod) => {
            snapshot.get(namespace, name).map(|pod| jobs::bare_pod(snapshot, pod, rules))
        }
        Some(kind) => {
            Workload::find(snapshot, id).map(|workload| match workload.availability(snapshot, rules) {
                Availability::Available if workload.wanted == 0 && kind == WorkloadKind::DaemonSet => {
                    Availability::Unproven("it matches no node".to_owned())
                }
                state => state,
            })
        }
    };
    match found {
        Some(state) => state,
        None if kind == Some(WorkloadKind::Job) && rules.may_be_gone => Availability::Available,
        None => Availability::Unavailable(Problem::new(Reason::NotDeployed, GONE, true)),
    }
}
