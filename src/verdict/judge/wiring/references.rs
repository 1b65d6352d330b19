//! Whether each Ingress, route, autoscaler and CronJob refers to something that exists.

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};

use xianyun_cli_def::workloads::Reason;

use super::Wiring;
use crate::application::Usage;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::rollout::Problem;
use crate::verdict::judge::Cause;
use crate::verdict::judge::causes::{ingress, policies, startup};
use crate::verdict::judge::names::{alternatives, nearest};

pub(super) fn check(wiring: &mut Wiring<'_>) {
    let (app, snapshot) = (wiring.app, wiring.app.snapshot);
    for object in wiring.deployed.clone().into_iter().filter(|each| app.node(&each.id).is_some()) {
        let id = &object.id;
        let cron_job = snapshot.get::<CronJob>(&id.namespace, &id.name).filter(|_| id.kind == "CronJob");
        let is_suspended =
            cron_job.is_some_and(|it| it.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true)));
        // A workload that has pods has shown that it has what it needs.
        let mut causes = Vec::from_iter(
            startup::missing_reference(app, id).filter(|_| !id.is_workload() && !is_suspended),
        );
        let backends = app.backends().iter().filter(|backend| backend.holder.key() == id.key());
        causes.extend(backends.clone().filter_map(|backend| ingress::dangling(snapshot, backend)));
        let served = backends.filter(|_| wiring.scope.has_ingress);
        for cause in served.filter_map(|backend| policies::keeping_out_ingress(snapshot, backend)) {
            if !wiring.scope.ignores(&cause.object) {
                wiring.fail(
                    object,
                    Problem::new(Reason::Miswired, "no request can reach its backend", true),
                    cause,
                );
            }
        }
        if let Some(found) = snapshot.get::<Ingress>(&id.namespace, &id.name).filter(|_| id.kind == "Ingress")
        {
            causes.extend(missing_class(snapshot, found).filter(|_| wiring.scope.has_ingress));
        }
        causes.dedup_by(|one, other| one.hint == other.hint);
        causes.into_iter().for_each(|cause| wiring.dangling(object, cause));

        // What is optional may be missing on purpose, unless its name is nearly another's.
        for named in app.references(id).iter().filter(|it| !it.usage.is_required() && snapshot.lacks(&it.to))
        {
            let names =
                snapshot.names(&named.to.kind).into_iter().filter(|(home, _)| *home == named.to.namespace);
            let is_a_slip = nearest(&named.to.name, names.map(|(_, name)| &**name)).is_some();
            if is_a_slip || named.usage == Usage::Optional && named.to.kind == "Role" {
                wiring.note(
                    id,
                    Cause::new(id.clone(), &named.field, startup::no_such_object(snapshot, &named.to)),
                    "",
                );
            }
        }
    }
}

fn missing_class(snapshot: &Snapshot, ingress: &Ingress) -> Option<Cause> {
    let wanted = ingress.spec.as_ref()?.ingress_class_name.as_deref()?;
    let classes: Vec<&str> = snapshot.everywhere::<IngressClass>().map(|class| class.name()).collect();
    let hint = format!(
        "ingressClassName {wanted} is no IngressClass; {}",
        alternatives(wanted, classes.iter().copied())
    );
    let is_missing = !classes.is_empty() && !classes.contains(&wanted);
    is_missing.then(|| Cause::new(ingress.id(), "/spec/ingressClassName", hint))
}
