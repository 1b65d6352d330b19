//! `http` and `steps` checks: requests in order, which share cookies and captured values.

use std::time::Duration;

use anyhow::Result;
use cookie_store::{CookieStore, RawCookie};
use k8s_openapi::jiff::Timestamp;
use reqwest::Url;
use xianyun_cli_def::config::{HttpCheck, Step};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::http::{Early, KnownHops, Prepared, Turns};
use super::meanwhile;
use super::values::Values;
use crate::deploy::{Environment, hidden, source};
use crate::k8s::location::{self, Location};
use crate::project::namespace_or_default;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const LITERAL: &str = "`${…}` was sent as it is written; it is a variable only in a file that has `variables` \
                       or `env_file`, and never comes from the environment";

pub struct Steps {
    pub steps: Vec<Step>,
    /// Whether it is an `http` check, whose write goes to every endpoint.
    pub is_plain: bool,
}

impl Steps {
    pub fn plain(http: &HttpCheck) -> Self {
        Self { steps: vec![Step { http: http.clone(), capture: Default::default() }], is_plain: true }
    }

    pub fn requests(&self) -> impl Iterator<Item = &HttpCheck> {
        self.steps.iter().map(|step| &step.http)
    }

    pub fn values<'a>(&self, env: &'a Environment) -> Values<'a> {
        Values::new(&env.project.variables, !self.is_plain)
    }

    /// Whether it is one read, which can be tried while the pods settle.
    pub fn can_be_tried_early(&self) -> bool {
        self.is_plain && !self.steps[0].http.writes()
    }

    pub async fn try_early(&self, env: &Environment, name: &str, turns: &Turns) -> Result<Early> {
        let (step, hops) = (&self.steps[0], KnownHops::default());
        let filled = self.values(env).request(&step.http).map_err(anyhow::Error::msg);
        match filled.and_then(|filled| Prepared::new(env, name, namespace(env, name), step, filled, &hops)) {
            Ok(prepared) => prepared.try_early(turns).await,
            Err(_) => Ok(Early::Undecided),
        }
    }

    pub async fn run(
        &self,
        env: &Environment,
        name: &str,
        timeout: Duration,
        turns: &Turns,
    ) -> Result<Vec<Failure>> {
        let (mut values, mut cookies, hops) = (self.values(env), CookieStore::new(), KnownHops::default());
        let began = Timestamp::now();
        for (index, step) in self.steps.iter().enumerate() {
            let prepared = values.request(&step.http).map_err(anyhow::Error::msg).and_then(|mut filled| {
                add_cookies(&mut filled, &cookies);
                Prepared::new(env, name, namespace(env, name), step, filled, &hops)
            });
            let mut prepared = match prepared {
                Ok(prepared) => prepared,
                Err(error) => {
                    let failure = Failure::new(name, Reason::CheckFailed, error.to_string());
                    return Ok(vec![self.placed(env, index, failure)]);
                }
            };
            prepared.is_a_step = !self.is_plain;
            let passed = match prepared.run(timeout, turns).await? {
                Ok(passed) => passed,
                Err(mut failure) => {
                    if index > 0 && failure.file.is_none() {
                        // As when a worker has died of what an earlier step gave it.
                        meanwhile::add(env, &mut failure, began).await?;
                    }
                    return Ok(vec![self.placed(env, index, *failure)]);
                }
            };
            values.captured.extend(passed.captured);
            if let Some(url) = url(&prepared.check).filter(|_| index + 1 < self.steps.len()) {
                let set = passed.headers.get_all(http::header::SET_COOKIE).into_iter();
                let set =
                    Vec::from_iter(set.filter_map(|it| RawCookie::parse(it.to_str().ok()?.to_owned()).ok()));
                hidden::capture(
                    &env.cluster,
                    &env.api,
                    set.iter().map(|it| it.value().to_owned()).collect(),
                )?;
                cookies.store_response_cookies(set.into_iter(), &url);
            }
        }
        Ok(Vec::new())
    }

    /// Says which step it is. That is also the failure's place, unless its cause has one.
    fn placed(&self, env: &Environment, index: usize, mut failure: Failure) -> Failure {
        let (project, name) = (&env.project, failure.name.clone());
        let place = if self.is_plain {
            let is_its = |keys: &[String]| keys[..2] == ["checks", &name];
            let is_literal =
                !project.variables.are_used && project.config.templates().iter().any(|it| is_its(&it.keys));
            if is_literal && failure.file.is_none() {
                failure.hint = Some(LITERAL.to_owned());
            } else if self.steps[0].http.expect.is_empty() {
                return failure;
            }
            source::setting(project, &["checks", &name, "http"]).location()
        } else {
            let place = source::setting(project, &["checks", &name, "steps", &index.to_string()]).location();
            let Location { file, line } = &place;
            failure.message =
                format!("step {} ({file}:{}): {}", index + 1, line.unwrap_or(1), failure.message);
            place
        };
        if failure.file.is_some() { failure } else { location::at(Some(place), failure) }
    }
}

fn namespace<'a>(env: &'a Environment, name: &str) -> &'a str {
    namespace_or_default(&env.project.config.checks[name].namespace)
}

/// What a browser would have asked for. It is taken to be secure, as it is behind a real ingress.
fn url(request: &HttpCheck) -> Option<Url> {
    let header = request.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
    let host = header.map(|(_, host)| host).or(request.host.as_ref()).or(request.service.as_ref())?;
    format!("https://{host}{}", request.path).parse().ok()
}

/// A step with a Cookie header of its own sends that alone.
fn add_cookies(request: &mut HttpCheck, cookies: &CookieStore) {
    let has_own = request.headers.keys().any(|name| name.eq_ignore_ascii_case("cookie"));
    let Some(url) = url(request).filter(|_| !has_own) else { return };
    let pairs =
        Vec::from_iter(cookies.get_request_values(&url).map(|(name, value)| format!("{name}={value}")));
    if !pairs.is_empty() {
        request.headers.insert("Cookie".to_owned(), pairs.join("; "));
    }
}
