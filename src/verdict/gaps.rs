//! What a verdict does not prove.

use anyhow::Result;

use super::checks::Checks;
use super::observe;
use super::wait::Waiter;
use crate::deploy::Environment;
use crate::deploy::ledger::Entry;
use crate::k8s::object::Id;
use crate::rollout::Availability;
use crate::session::output::some_of;

/// One line for each reason, with the objects that it holds for.
pub fn not_checked(
    env: &Environment,
    checks: &Checks,
    deployed: &[(String, Entry)],
    waiter: &Waiter<'_>,
) -> Result<Vec<String>> {
    let mut gaps: Vec<(&str, Vec<&Id>)> = Vec::new();
    let mut add = |why, id| match gaps.iter_mut().find(|(other, _)| *other == why) {
        Some((_, ids)) => ids.push(id),
        None => gaps.push((why, vec![id])),
    };
    let scope = observe::scope(env)?;
    let can_start_afresh = env.cluster.capabilities()?.is_disposable && !env.cluster.is_throwaway();
    for (entry, id) in deployed.iter().flat_map(|(_, entry)| entry.objects.iter().map(move |id| (entry, id)))
    {
        match id.group_kind() {
            _ if scope.ignores(id) => add("it is in `ignore`", id),
            ("networking.k8s.io", "NetworkPolicy") if !env.cluster.enforces_network_policies() => {
                add("nothing shows that this cluster enforces it", id)
            }
            ("batch", "Job") if entry.ran_on_old_data && can_start_afresh => {
                add("the volumes hold data from before it changed; `verify --fresh` tries empty ones", id)
            }
            ("autoscaling", "HorizontalPodAutoscaler") => {
                add("no load was applied, so it has not been seen to scale", id)
            }
            ("networking.k8s.io", "Ingress") if env.project.config.cluster.ingress.is_none() => {
                add("no request went through it, since `cluster.ingress` is not set", id);
            }
            ("networking.k8s.io", "Ingress") if !env.cluster.reports_routes() => {
                add("this cluster's controller cannot be asked whether it serves every rule", id);
            }
            _ => {}
        }
    }
    for (subject, availability) in waiter.rollout.subjects.iter().zip(&waiter.states) {
        if let Availability::Unproven(why) = availability {
            add(why, &subject.id);
        }
    }
    let limits = env.cluster.why_no_limits().map(str::to_owned);
    let capabilities = env.cluster.capabilities()?;
    let unsaved = (capabilities.is_disposable && !capabilities.saves_checkpoints)
        .then(|| "whether data was lost: this driver has no checkpoints, so nothing was saved".to_owned());
    let declared = env.project.config.checks.keys();
    let left_out: Vec<&String> =
        declared.clone().filter(|name| !checks.names().any(|run| run == *name)).collect();
    let none = (declared.len() == 0)
        .then(|| "no checks are declared, so nothing shows that the application works".to_owned());
    let some = (!left_out.is_empty()).then(|| format!("the other checks: {}", some_of(&left_out)));
    Ok(none
        .into_iter()
        .chain(some)
        .chain(limits)
        .chain(unsaved)
        .chain(gaps.iter().map(|(why, ids)| format!("{}: {why}", some_of(ids))))
        .collect())
}
