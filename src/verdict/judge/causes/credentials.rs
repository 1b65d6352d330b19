//! A pod connects to a server with another password than the server was given. Values are compared,
//! and never shown.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use xianyun_cli_def::workloads::Reason;

use super::Case;
use crate::application::settings::Place;
use crate::application::{Application, Call, Setting};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, Typed, last_edit};
use crate::k8s::{pod, service};
use crate::verdict::judge::Cause;

/// A client that has connected this often and is still not ready is being turned away.
const TRIES: u64 = 3;

/// What a client gives and what its server expects.
pub struct Login<'a> {
    server: &'a Pod,
    server_name: String,
    given: (Place, &'a str),
    /// The server's passwords, that of its ordinary user first.
    expected: Vec<&'a Setting>,
    /// The client's user, with the server's, if the server knows no such one.
    strange_user: Option<(Place, &'a str, &'a Setting)>,
}

fn is_password(setting: &Setting) -> bool {
    setting.name_has(&["PASS", "PWD"])
        && !setting.name_has(&["_FILE", "ALLOW_EMPTY", "PROXY_PASS"])
        && !setting.value.is_empty()
}

fn is_user(setting: &Setting) -> bool {
    setting.name_has(&["USER"]) && !is_password(setting)
}

impl<'a> Login<'a> {
    pub fn of(app: &'a Application<'_>, call: &'a Call<'_>) -> Option<Self> {
        let called = call.service().filter(|called| !service::selects(called, call.pod))?;
        let server = *call.callees(app.snapshot).first()?;
        // The passwords of a pod that calls others may be for those.
        if app.calls_from(server).any(|own| own.service().is_some_and(|it| !service::selects(it, server))) {
            return None;
        }
        let (own, theirs) = (app.settings(call.pod), app.settings(server));
        let mut expected: Vec<&Setting> = theirs.iter().filter(|each| is_password(each)).collect();
        expected.sort_by_key(|each| each.name_has(&["ROOT", "ADMIN"]));
        expected.first()?;

        // The variables that go with an address begin like it, or are named as the server's are.
        let variable = call.address.as_ref().map_or("", |address| &address.variable);
        let kinship = |each: &Setting| {
            let shared = each.name.chars().zip(variable.chars()).take_while(|(a, b)| a == b).count();
            let is_namesake = each.name_has(&[&called.name().to_uppercase()])
                || theirs.iter().any(|it| it.name == each.name);
            if shared > 1 { shared } else { usize::from(is_namesake) }
        };
        let related = |is_it: fn(&Setting) -> bool| {
            own.iter().filter(|it| is_it(it) && kinship(it) > 0).max_by_key(|it| kinship(it))
        };
        let in_url = |is_it: fn(&Setting) -> bool, value: &'a str| {
            let source = own.iter().find(|each| is_it(each) && each.value == value).map(|each| each.place(1));
            Some((source.or(call.address.as_ref().map(|it| it.port_at.clone()))?, value))
        };
        let whole = |setting: &'a Setting| (setting.place(1), &*setting.value);
        let (user, password) =
            call.address.as_ref().map_or((None, None), |it| (it.user.as_deref(), it.password.as_deref()));
        let given = password.and_then(|it| in_url(is_password, it)).or(related(is_password).map(whole))?;
        let user = user.and_then(|it| in_url(is_user, it)).or(related(is_user).map(whole));
        let known = || theirs.iter().filter(|each| is_user(each));
        let strange_user =
            user.filter(|(_, user)| known().all(|each| each.value != *user)).zip(known().next());
        Some(Self {
            server,
            server_name: app.snapshot.workload_of(server).short(),
            given,
            expected,
            strange_user: strange_user.map(|((place, user), known)| (place, user, known)),
        })
    }

    /// Another user may have a password of its own, which a script has set up.
    pub fn wrong_password(&self) -> Option<Cause> {
        let ((place, password), server) = (&self.given, &self.server_name);
        if self.strange_user.is_some() || self.expected.iter().any(|each| each.value == *password) {
            return None;
        }
        let spaces = self.expected.iter().any(|each| each.value.trim() == password.trim());
        let how = if spaces { "differs by a line break or space" } else { "differs" };
        let expected = self.expected[0].place(1).label;
        Some(Cause::in_setting(
            place,
            format!("the password in {} {how} from {expected}, which {server} expects", place.label),
        ))
    }

    /// A database keeps the password with which its volume was first filled.
    fn changed_password(&self, snapshot: &Snapshot) -> Option<Cause> {
        let (place, namespace) = (self.expected[0].place(1), self.server.namespace());
        let edited = match snapshot
            .get::<Secret>(namespace, &place.object.name)
            .filter(|_| place.object.is_secret())
        {
            Some(secret) => last_edit(&secret.metadata),
            None => self.server.created(),
        };
        let volumes =
            pod::spec(self.server).volumes.list().iter().filter_map(|it| it.persistent_volume_claim.as_ref());
        let mut claims =
            volumes.filter_map(|it| snapshot.get::<PersistentVolumeClaim>(namespace, &it.claim_name));
        let hint = format!(
            "{} may turn down the password that both are given, which is newer than its volume; a database keeps \
             the one with which its volume was first filled, so restore that in {}",
            self.server_name, place.label
        );
        claims.any(|claim| claim.created() < edited).then(|| Cause::in_setting(&place, hint))
    }
}

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let is_seen = case.snapshot().observed.traffic.is_some();
    let has_connected = |call: &&Call<'_>| match call.attempts {
        Some(attempts) => attempts.last_success.is_some() && attempts.last_success >= case.since,
        None => !is_seen && case.log_names(&call.host),
    };
    let causes = case.app.calls_from(case.pod()?).filter(has_connected).filter_map(|call| {
        let login = Login::of(case.app, call)?;
        let tries = call.attempts.map_or(0, |attempts| attempts.total);
        let is_turned_away = tries >= if case.problem.reason == Reason::NotReady { TRIES } else { 1 };
        match (login.wrong_password(), &login.strange_user) {
            (Some(cause), _) => Some(cause.certain_if(is_turned_away)),
            (None, Some((place, user, known))) => case.log_names(user).then(|| {
                let (known, server) = (known.place(1).label, &login.server_name);
                Cause::in_setting(
                    place,
                    format!("the user in {} differs from {known}, which {server} expects", place.label),
                )
            }),
            (None, None) => login
                .changed_password(case.snapshot())
                .filter(|_| !super::code::is_raised_in_own_code(case) && case.log_names("password")),
        }
    });
    causes.min_by_key(|cause| !cause.certain)
}
