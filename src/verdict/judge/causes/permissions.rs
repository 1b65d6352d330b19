//! The API server refuses a pod's ServiceAccount.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::Case;
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::traffic::Denial;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};
use crate::verdict::judge::Cause;
use crate::verdict::judge::names::{alternatives, nearest};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let recent =
        denials(case.snapshot(), pod).filter(|it| case.since.is_none_or(|since| it.attempts.last >= since));
    let denial = recent.max_by_key(|denial| denial.attempts.total)?;
    let is_repeated = denial.attempts.total > 1 && !case.rules.more_may_come && !case.rules.must_finish;
    Some(explain(case.snapshot(), pod, denial).certain_if(is_repeated))
}

/// What the API server has refused this pod, and still would.
pub fn denials<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> impl Iterator<Item = &'a Denial> {
    let all = snapshot.observed.traffic.iter().flat_map(|traffic| &traffic.denials);
    all.filter(|denial| denial.is_for(pod))
}

/// A RoleBinding or a ClusterRoleBinding.
struct Binding<'a> {
    id: Id,
    role: &'a RoleRef,
    subjects: &'a [Subject],
}

impl Binding<'_> {
    fn role_id(&self) -> Id {
        Id::new(
            RBAC,
            &self.role.kind,
            if self.role.kind == "Role" { &self.id.namespace } else { "" },
            &self.role.name,
        )
    }

    /// Each ServiceAccount that it names: its index, its namespace and its name.
    fn accounts(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let accounts = self.subjects.iter().enumerate().filter(|(_, it)| it.kind == "ServiceAccount");
        accounts.map(|(index, it)| (index, it.namespace.as_deref().unwrap_or(&self.id.namespace), &*it.name))
    }
}

pub fn explain(snapshot: &Snapshot, pod: &Pod, denial: &Denial) -> Cause {
    let Denial { namespace, service_account: account, verb, resource, group, .. } = denial;
    let reach = denial.in_namespace.as_ref().map_or("across the cluster".to_owned(), |it| format!("in {it}"));
    let resource = if group.is_empty() { resource.clone() } else { format!("{resource} ({group})") };
    let refused = format!("ServiceAccount {account} may not {verb} {resource} {reach}");
    let bindings: Vec<Binding<'_>> = (snapshot.everywhere::<RoleBinding>())
        .map(|it| Binding { id: it.id(), role: &it.role_ref, subjects: it.subjects.list() })
        .chain(snapshot.everywhere::<ClusterRoleBinding>().map(|it| Binding {
            id: it.id(),
            role: &it.role_ref,
            subjects: it.subjects.list(),
        }))
        .collect();
    let applies = |binding: &&Binding<'_>| ["", denial.in_namespace.text()].contains(&&*binding.id.namespace);
    let own = || {
        bindings.iter().filter(|it| it.accounts().any(|(_, home, name)| (home, name) == (namespace, account)))
    };
    let rules_of = |binding: &Binding<'_>| {
        let role = snapshot
            .get::<Role>(&binding.id.namespace, &binding.role.name)
            .filter(|_| binding.role.kind == "Role");
        role.map_or(&[][..], |role| role.rules.list())
    };
    let covers = |rule: &PolicyRule| rule.resources.list().contains(&denial.resource);

    if let Some(binding) = own().filter(applies).max_by_key(|it| rules_of(it).iter().any(covers)) {
        let role = binding.role_id();
        if snapshot.lacks(&role) {
            let others = alternatives(&role.name, snapshot.all::<Role>(&role.namespace).map(|it| it.name()));
            let hint = format!(
                "{refused}: {} names the Role {}, which does not exist; {others}",
                binding.id.short(),
                role.name
            );
            return Cause::new(binding.id.clone(), "/roleRef/name", hint);
        }
        let (field, fix) = match rules_of(binding).iter().enumerate().find(|(_, rule)| covers(rule)) {
            Some((index, rule)) if !rule.api_groups.list().iter().any(|it| it == group || it == "*") => {
                (format!("/rules/{index}/apiGroups"), format!("add {group:?} to the apiGroups of"))
            }
            Some((index, rule)) if !rule.verbs.contains(verb) => {
                (format!("/rules/{index}/verbs"), format!("add {verb} to the verbs of"))
            }
            Some((index, _)) => {
                (format!("/rules/{index}/resourceNames"), "widen the resourceNames of".to_owned())
            }
            None => ("/rules".to_owned(), "add a rule for that to".to_owned()),
        };
        return Cause::new(role.clone(), field, format!("{refused}; {fix} {}", role.short()));
    }
    if let Some(binding) = own().next() {
        let needed = denial
            .in_namespace
            .as_ref()
            .map_or("a ClusterRoleBinding".to_owned(), |it| format!("a RoleBinding in {it}"));
        let hint = format!(
            "{refused}: {} gives it {} only in {}; it needs {needed}",
            binding.id.short(),
            binding.role_id().short(),
            binding.id.namespace
        );
        return Cause::new(binding.id.clone(), "/kind", hint);
    }
    let workload = snapshot.workload_of(pod);
    for binding in bindings.iter().filter(applies) {
        for (index, home, name) in binding.accounts() {
            let exists = !snapshot.lacks(&Id::new("v1", "ServiceAccount", home, name));
            let (holder, role) = (binding.id.short(), binding.role_id().short());
            if name == account && account != "default"
                || home == namespace && !exists && nearest(name, [&**account]).is_some()
            {
                let hint = format!(
                    "{refused}: {holder} gives {role} to {home}/{name}, and the pod runs as {namespace}/{account}"
                );
                return Cause::new(binding.id.clone(), format!("/subjects/{index}"), hint);
            }
            let is_unused =
                snapshot.all::<Pod>(home).all(|other| pod::spec(other).service_account_name.text() != name);
            if home == namespace && exists && (is_unused || rules_of(binding).iter().any(covers)) {
                let hint =
                    format!("{refused}; {holder} gives {role} to {name}, so set serviceAccountName: {name}");
                return Cause::in_pod(&workload, "/serviceAccountName", hint);
            }
        }
    }
    Cause::in_pod(
        &workload,
        "/serviceAccountName",
        format!("{refused}; add a Role that allows it, and a RoleBinding to that account"),
    )
}
