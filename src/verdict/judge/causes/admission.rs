//! The API server refuses to make the pod.

use k8s_openapi::api::core::v1::ServiceAccount;

use super::Case;
use crate::deploy::rejection::Quota;
use crate::k8s::object::Id;
use crate::k8s::typed::{OptionalText, Typed};
use crate::rollout::{Workload, neighbours};
use crate::verdict::judge::Cause;
use crate::verdict::judge::names::alternatives;

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let (Case { workload, problem, rules, .. }, snapshot) = (case, case.snapshot());
    let (message, namespace) = (&problem.said, &workload.namespace);
    let found = Workload::find(snapshot, workload).filter(|_| problem.pod.is_none())?;
    let account = found.template?.spec.as_ref()?.service_account_name.text();
    if !matches!(account, "" | "default")
        && snapshot.lacks(&Id::new("v1", "ServiceAccount", namespace, account))
    {
        let others = alternatives(account, snapshot.all::<ServiceAccount>(namespace).map(|each| each.name()));
        let hint = format!("serviceAccountName {account} names no ServiceAccount in {namespace}; {others}");
        return Some(Cause::in_pod(workload, "/serviceAccountName", hint).certain_if(!rules.more_may_come));
    }
    if let Some(Quota { id, field, hint }) = Quota::exceeded(workload, message) {
        let cause = Cause::new(id, field, hint);
        // During a rolling update, room comes as the old pods go.
        return Some(cause.certain_if(found.old_pods.is_empty() && !neighbours::may_make_room(snapshot)));
    }
    if let Some((name, missing)) =
        after(message, "failed quota: ").and_then(|rest| rest.split_once(": must specify "))
    {
        let hint = format!("ResourceQuota {name} makes every container set these resources: {missing}");
        return Some(Cause::in_pod(workload, "/containers/0/resources", hint).certain_if(true));
    }
    if let Some(rule) = after(message, "is forbidden: ").filter(|rule| rule.contains(" usage per ")) {
        let hint = format!("a LimitRange in {namespace} bounds its resources: {rule}");
        return Some(Cause::in_pod(workload, "/containers/0/resources", hint).certain_if(true));
    }
    let (level, _) = after(message, "violates PodSecurity \"")?.split_once(':')?;
    let hint = format!(
        "the namespace {namespace} enforces the Pod Security level {level}; remove what the message lists"
    );
    Some(Cause::in_pod(workload, "", hint).certain_if(!rules.more_may_come))
}

fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1)
}
