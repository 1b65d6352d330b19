//! A server turns a pod's password down. Values are compared, and never shown.

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use super::settings::{self, Setting};
use super::{Case, Cause, addresses, short};
use crate::k8s::service;
use crate::k8s::typed::Typed;

const TURNED_DOWN: [&str; 11] = [
    "authentication fail",
    "auth fail",
    "login fail",
    "access denied",
    "wrongpass",
    "noauth",
    "unauthorized",
    "access_refused",
    "password",
    "credentials",
    "not authenticated",
];
const FAILED: [&str; 9] =
    ["fail", "denied", "wrong", "invalid", "bad ", "incorrect", "error", "unauthorized", "refused"];

fn is_password(setting: &Setting) -> bool {
    setting.name_has(&["PASS", "PWD"])
        && !setting.name_has(&["_FILE", "ALLOW_EMPTY"])
        && !setting.value.is_empty()
}

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let (snapshot, pod) = (case.snapshot, case.pod()?);
    case.logs.iter().map(|line| line.to_lowercase()).find(|line| {
        TURNED_DOWN.iter().any(|sign| line.contains(sign))
            && FAILED.iter().chain(&["noauth"]).any(|sign| line.contains(sign))
    })?;
    let own = settings::of(snapshot, pod);
    let mut found = Vec::new();
    for address in addresses::of(snapshot, pod) {
        let Some(called) = address.find(snapshot).filter(|called| !service::selects(called, pod)) else {
            continue;
        };
        let Some(server) =
            snapshot.all::<Pod>(called.namespace()).find(|each| service::selects(called, each))
        else {
            continue;
        };
        let theirs = settings::of(snapshot, server);
        let passwords: Vec<&Setting> = theirs.iter().filter(|each| is_password(each)).collect();
        let Some(expected) = passwords.iter().min_by_key(|each| each.name_has(&["ROOT", "ADMIN"])) else {
            continue;
        };
        // The variable that belongs with the address begins most like it.
        let kinship = |each: &&Setting| {
            each.name.chars().zip(address.setting.name.chars()).take_while(|(a, b)| a == b).count()
        };
        let (given, password) = match &address.password {
            Some(password) => {
                let source = own.iter().find(|each| is_password(each) && each.value == *password);
                (source.unwrap_or(&address.setting), password)
            }
            None => match own.iter().filter(|each| is_password(each)).max_by_key(kinship) {
                Some(setting) => (setting, &setting.value),
                None => continue,
            },
        };
        let users = |all: &[Setting]| -> Vec<Setting> {
            all.iter().filter(|it| it.name_has(&["USER"]) && !is_password(it)).cloned().collect()
        };
        let (own_users, their_users) = (users(&own), users(&theirs));
        let stranger = own_users
            .iter()
            .max_by_key(kinship)
            .filter(|user| their_users.iter().all(|each| each.value != user.value));
        let server = short(&snapshot.workload_of(server));
        let cause = if !passwords.iter().any(|each| each.value == *password) {
            let spaces = passwords.iter().any(|each| each.value.trim() == password.trim());
            let how = if spaces { "differs by a line break or space" } else { "differs" };
            let hint = format!(
                "the password in {} {how} from {}, which {server} expects",
                given.describe(),
                expected.describe()
            );
            given.blame(hint).certain_if(case.problem.reason != Reason::NotReady)
        } else if let Some((user, known)) = stranger.zip(their_users.first()) {
            user.blame(format!(
                "the user in {} differs from {}, which {server} expects",
                user.describe(),
                known.describe()
            ))
        } else {
            expected.blame(format!(
                "{server} turns down the password that both are given; a database keeps the one with which its \
                 volume was first filled, so restore that in {}",
                expected.describe()
            ))
        };
        found.push(((!cause.certain, case.logged(&[&address.host]).is_none()), cause));
    }
    found.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, cause)| cause)
}
