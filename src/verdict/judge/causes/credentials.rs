//! A pod connects to a server with another password than the server was given. Values are compared,
//! and never shown.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use xianyun_cli_def::workloads::Reason;

use super::Case;
use crate::application::settings::{Form, Place, is_comment};
use crate::application::{Application, Call, Setting};
use crate::k8s::pod::Role;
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
    client: &'a Call<'a>,
    /// `None` if no setting of the client's is a password for this server.
    given: Option<(Place, &'a str)>,
    /// The server's passwords, that of its ordinary user first.
    expected: Vec<(Place, &'a str)>,
    /// Whether one of them stands anywhere in the client's settings.
    is_known: bool,
    /// The client's user, with the server's, if the server knows no such one.
    strange_user: Option<Stranger<'a>>,
    /// Likewise for its database.
    strange_database: Option<Stranger<'a>>,
}

type Stranger<'a> = (Place, &'a str, &'a Setting);

fn is_database(setting: &Setting) -> bool {
    let name = setting.name.to_uppercase();
    setting.form == Form::Variable
        && ["DATABASE", "_DB", "DB_NAME", "DBNAME"].iter().any(|end| name.ends_with(end))
}

fn is_password(setting: &Setting) -> bool {
    setting.name_has(&["PASS", "PWD"])
        && !setting.name_has(&["_FILE", "ALLOW_EMPTY", "PROXY_PASS"])
        && !setting.value.is_empty()
}

fn is_user(setting: &Setting) -> bool {
    setting.name_has(&["USER"]) && !is_password(setting)
}

/// The passwords that a server is given: in variables, and as `requirepass WORD` in its command or a file.
fn passwords(settings: &[Setting]) -> Vec<(Place, &str)> {
    let mut variables = Vec::from_iter(settings.iter().filter(|each| is_password(each)));
    variables.sort_by_key(|each| each.name_has(&["ROOT", "ADMIN"]));
    let texts = settings.iter().filter(|it| it.form != Form::Variable);
    let lines =
        texts.flat_map(|it| (1..).zip(it.value.lines()).map(move |(number, line)| (it, number, line)));
    let lines = lines.filter(|(it, _, line)| it.form != Form::File || !is_comment(line));
    let words = Vec::from_iter(
        lines.flat_map(|(it, number, line)| line.split_whitespace().map(move |word| (it, number, word))),
    );
    let required = words
        .windows(2)
        .filter(|pair| pair[0].2.trim_start_matches('-') == "requirepass" && !pair[1].2.contains('$'));
    let required = required.map(|pair| (pair[1].0.place(pair[1].1), pair[1].2.trim_matches(['"', '\''])));
    variables
        .into_iter()
        .map(|each| (each.place(1), &*each.value))
        .chain(required.filter(|(_, word)| !word.is_empty()))
        .collect()
}

impl<'a> Login<'a> {
    pub fn of(app: &'a Application<'a>, call: &'a Call<'a>) -> Option<Self> {
        let called = call.service().filter(|called| !service::selects(called, call.pod))?;
        let server = *call.callees(app.snapshot).first()?;
        // The passwords of a pod that calls others may be for those.
        if app.calls_from(server).any(|own| own.service().is_some_and(|it| !service::selects(it, server))) {
            return None;
        }
        let (own, theirs) = (app.settings(call.pod), app.settings(server));
        let expected = passwords(theirs);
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
        let given = password.and_then(|it| in_url(is_password, it)).or(related(is_password).map(whole));
        let stranger = |is_it: fn(&Setting) -> bool, in_address: Option<&'a str>| {
            let (place, value) = in_address.and_then(|it| in_url(is_it, it)).or(related(is_it).map(whole))?;
            let known = || theirs.iter().filter(move |each| is_it(each));
            known()
                .next()
                .filter(|_| known().all(|each| each.value != value))
                .map(|known| (place, value, known))
        };
        let database =
            call.address.as_ref().and_then(|it| it.database.as_deref()).filter(|name| !name.is_empty());
        Some(Self {
            server,
            server_name: app.snapshot.workload_of(server).short(),
            client: call,
            given,
            is_known: expected
                .iter()
                .any(|(_, password)| own.iter().any(|each| each.value.contains(password))),
            expected,
            strange_user: stranger(is_user, user),
            strange_database: stranger(is_database, database),
        })
    }

    /// Another user may have a password of its own, which a script has set up.
    pub fn wrong_password(&self) -> Option<Cause> {
        let ((place, password), server) = (self.given.as_ref()?, &self.server_name);
        if self.strange_user.is_some() || self.expected.iter().any(|(_, each)| each == password) {
            return None;
        }
        let spaces = self.expected.iter().any(|(_, each)| each.trim() == password.trim());
        let how = if spaces { "differs by a line break or space" } else { "differs" };
        let expected = &self.expected[0].0.label;
        Some(Cause::in_setting(
            place,
            format!("the password in {} {how} from {expected}, which {server} expects", place.label),
        ))
    }

    /// A web server may have pages that need no login, and a database has none.
    pub fn missing_password(&self) -> Option<Cause> {
        let Self { client, server_name, .. } = self;
        let is_http = client.address.as_ref().is_some_and(|it| it.scheme.starts_with("http"))
            || matches!(client.port, Some(80 | 443 | 8080))
            || pod::containers(self.server)
                .any(|it| it.spec.readiness_probe.as_ref().is_some_and(|probe| probe.http_get.is_some()));
        // An init container may only have been waiting for the port.
        let start = pod::containers(client.pod)
            .filter(|it| it.role == Role::Main)
            .filter_map(|it| it.running_since())
            .min();
        let is_in_use =
            client.attempts.is_some_and(|it| it.last_success.is_some() && it.last_success >= start);
        let hint = format!(
            "it calls {server_name}, which expects the password in {}, and none of its settings holds that",
            self.expected[0].0.label
        );
        let is_missing =
            self.given.is_none() && !self.is_known && self.strange_user.is_none() && !is_http && is_in_use;
        is_missing.then(|| Cause::in_pod(&client.from, "/containers/0/env", hint))
    }

    /// A database keeps the password with which its volume was first filled.
    fn changed_password(&self, snapshot: &Snapshot) -> Option<Cause> {
        let (place, namespace) = (&self.expected[0].0, self.server.namespace());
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
        claims.any(|claim| claim.created() < edited).then(|| Cause::in_setting(place, hint))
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
        // A script may have made other users and databases, so one counts only if the log is about it.
        let strange = |what: &str, stranger: &Option<Stranger<'_>>| {
            let (place, _, known) = stranger.as_ref().filter(|(_, value, _)| case.log_names(value))?;
            let (known, server) = (known.place(1).label, &login.server_name);
            Some(Cause::in_setting(
                place,
                format!("the {what} in {} differs from {known}, which {server} expects", place.label),
            ))
        };
        let changed = || {
            login
                .changed_password(case.snapshot())
                .filter(|_| login.strange_user.is_none() && case.log_names("password"))
        };
        (login.wrong_password().map(|cause| cause.certain_if(is_turned_away)))
            .or_else(|| strange("user", &login.strange_user))
            .or_else(|| strange("database", &login.strange_database))
            .or_else(|| {
                login
                    .missing_password()
                    .or_else(changed)
                    .filter(|_| !super::code::is_raised_in_own_code(case))
            })
    });
    causes.min_by_key(|cause| !cause.certain)
}
