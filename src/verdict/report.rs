//! Making failures and notes of findings: redacted, and with the file and line to edit.

use std::collections::BTreeMap;

use anyhow::Result;
use xianyun_cli_def::workloads::Failure;

use super::judge::literal::Literal;
use super::judge::{Finding, Note, Spot};
use super::stacks;
use crate::deploy::ledger::Entry;
use crate::deploy::source::Lookups;
use crate::deploy::{DeployerSnapshot, Environment};
use crate::images::build::{self, Origins};
use crate::k8s::location::Location;
use crate::k8s::object::{Id, Object};
use crate::k8s::pod;
use crate::k8s::redact::Redactor;

const HINT_BYTES: usize = 400;
const NOTES_LISTED: usize = 10;

pub struct Reporter<'a> {
    env: &'a Environment,
    redactor: Redactor,
    /// Objects that belong to no deployer.
    own: &'a [Object],
    /// A deployer is rendered again only when one of its objects is at fault.
    rendered: BTreeMap<String, Vec<Object>>,
}

impl<'a> Reporter<'a> {
    /// `own` are a check's objects, for the files that they are written in.
    pub async fn failures(
        env: &'a Environment,
        own: &'a [Object],
        findings: Vec<Finding>,
    ) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        if !findings.is_empty() {
            let mut reporter = Self::new(env, own).await?;
            for finding in findings {
                failures.push(reporter.failure(finding).await?);
            }
        }
        Ok(failures)
    }

    /// Each note with its file and line, but for those that one of the `failures` points at already.
    pub async fn notes(env: &'a Environment, notes: Vec<Note>, failures: &[Failure]) -> Result<Vec<String>> {
        if notes.is_empty() {
            return Ok(Vec::new());
        }
        let (mut reporter, mut texts) = (Self::new(env, &[]).await?, Vec::new());
        let unlisted = notes.len().saturating_sub(NOTES_LISTED);
        for Note { mut text, about } in notes.into_iter().take(NOTES_LISTED) {
            let mut place = String::new();
            if let Some((object, spot)) = &about {
                text = text.replace(&object.name, &reporter.written_id(object).await?.name);
                if let Some(Location { file, line }) = reporter.locate(object, spot).await? {
                    if failures
                        .iter()
                        .any(|failure| (failure.file.as_ref(), failure.line) == (Some(&file), line))
                    {
                        continue;
                    }
                    place = format!(" ({file}{})", line.map(|line| format!(":{line}")).unwrap_or_default());
                }
            }
            texts.push(reporter.redactor.clipped(&text, HINT_BYTES) + &place);
        }
        texts.extend(
            (unlisted > 0).then(|| format!("{unlisted} more notes are left out; `graph` shows every call")),
        );
        Ok(texts)
    }

    /// A hint as a failure would give it, for the objects that it may name.
    pub async fn hint(&mut self, hint: &str, named: &[Id]) -> Result<String> {
        let mut hint = hint.to_owned();
        for id in named {
            if hint.contains(&id.name) {
                hint = hint.replace(&id.name, &self.written_id(id).await?.name);
            }
        }
        Ok(self.redactor.clipped(&hint, HINT_BYTES))
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub async fn new(env: &'a Environment, own: &'a [Object]) -> Result<Self> {
        let redactor = Redactor::for_namespaces(&env.api, env.namespaces()?).await?;
        Ok(Self { env, redactor, own, rendered: BTreeMap::new() })
    }

    async fn failure(&mut self, finding: Finding) -> Result<Failure> {
        let Finding { name, id, mut problem, mut evidence, cause } = finding;
        let (object, spot, mut hint) = match cause {
            Some(cause) => (cause.object, cause.spot, cause.hint),
            None => {
                let container = problem.container().map(|it| format!("{}{}", id.pod_spec(), it.pointer()));
                (id.clone(), Spot::Field(container.unwrap_or_default()), String::new())
            }
        };
        // A proxy behind that Service may only have passed the answer on.
        let is_nobodys = object.kind == "Service" && matches!(spot, Spot::Nowhere | Spot::Search(..));
        if object != id && !is_nobodys && !problem.message.contains(&id.short()) {
            problem.message = format!("{id}: {}", problem.message);
        }
        let project = &self.env.project;
        let images = problem.pod.as_ref().map(|pod| pod::images(pod)).unwrap_or_default();
        if let Spot::Field(field) = &spot {
            if field.ends_with("/httpGet/scheme") {
                // All that the server has logged is the probe's garbled requests.
                evidence.logs.clear();
            }
            // No one field of the container is at fault, so the fix may lie in its program.
            let builds = Vec::from_iter(images.iter().filter_map(|image| build::build_of(project, image)));
            if let ([build], Some("containers"), false) =
                (&builds[..], field.rsplit('/').nth(1), hint.is_empty())
            {
                hint += &format!(
                    "; its source is in the folder {}",
                    project.config.builds[*build].context.display()
                );
            }
        }
        let written = self.written_id(&object).await?;
        let hint = self.hint(&hint, std::slice::from_ref(&object)).await?;
        let (file, line) =
            self.locate(&object, &spot).await?.map_or((None, None), |it| (Some(it.file), it.line));

        let origins = Vec::from_iter(images.iter().filter_map(|image| Origins::of(project, image)));
        let is_own = |frame: &stacks::Frame| origins.iter().any(|it| it.source_of(&frame.file).is_some());
        let logs = stacks::excerpt(&evidence.logs, is_own, &self.redactor);
        let failure = evidence.failure(&name, written.to_string(), &problem, &self.redactor);
        let object = failure.object.filter(|_| written != Id::default());
        Ok(Failure { object, file, line, hint: Some(hint).filter(|hint| !hint.is_empty()), logs, ..failure })
    }

    /// A generated ConfigMap or Secret goes by a name that is in no file.
    async fn written_id(&mut self, id: &Id) -> Result<Id> {
        let found = if id.is_configuration() { self.find(id).await? } else { None };
        Ok(Id { name: found.map_or(&*id.name, Object::written_name).to_owned(), ..id.clone() })
    }

    async fn locate(&mut self, object: &Id, spot: &Spot) -> Result<Option<Location>> {
        Ok(match spot {
            Spot::Field(field) => self.find(object).await?.and_then(|it| it.locate(field)),
            Spot::Line(field, line) => self.find(object).await?.and_then(|it| it.locate_line(field, *line)),
            Spot::Source(file, line) => Some(Location { file: file.clone(), line: Some(*line) }),
            Spot::Search(images, literal) => match (self.search(images, literal), literal) {
                // The address is a default of the program's, which a setting of the container can override.
                (None, Literal::Host(_) | Literal::Port { .. }) => self
                    .find(object)
                    .await?
                    .and_then(|it| it.locate(&format!("{}/containers/0", object.pod_spec()))),
                (found, _) => found,
            },
            Spot::Nowhere => None,
        })
    }

    /// The line of these images' sources that holds a literal.
    fn search(&self, images: &[String], literal: &Literal) -> Option<Location> {
        let origins = images.iter().filter_map(|image| Origins::of(&self.env.project, image));
        let texts: BTreeMap<String, String> = origins.flat_map(|origins| origins.texts()).collect();
        let lines = texts.iter().flat_map(|(file, text)| {
            (1..).zip(text.lines()).map(move |(number, line)| ((file, number), line))
        });
        literal.best(lines).map(|(file, line)| Location { file: file.clone(), line: Some(line) })
    }

    async fn render(&mut self, name: &str) -> &[Object] {
        if !self.rendered.contains_key(name) {
            let deployer = DeployerSnapshot::load(&self.env.project, name).await;
            let objects = deployer.render(self.env, Lookups::Empty).await;
            self.rendered.insert(name.to_owned(), objects.unwrap_or_default());
        }
        &self.rendered[name]
    }

    async fn find(&mut self, id: &Id) -> Result<Option<&Object>> {
        let is_it = |other: &Id| other.key() == id.key();
        if let Some(object) = self.own.iter().find(|object| is_it(&object.id)) {
            return Ok(Some(object));
        }
        let env = self.env;
        for name in env.project.config.deployers.keys() {
            let entry = Entry::load(&env.cluster, name)?.unwrap_or_default();
            // A record also lists what has moved from its files to another deployer's.
            if entry.objects.iter().chain(&entry.others).any(is_it)
                && let Some(index) = self.render(name).await.iter().position(|object| is_it(&object.id))
            {
                return Ok(Some(&self.rendered[name][index]));
            }
        }
        Ok(None)
    }
}
