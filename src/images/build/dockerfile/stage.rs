//! Following one stage's instructions, to its steps and its image's settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::step::{Action, Mount, Run, Step, Supplier, Transfer, boolean, is_url};
use super::syntax::{self, Instruction};
use super::words::{self, Scope, Variables};
use super::{Base, Dockerfile};
use crate::images::build::context::clean;
use crate::images::oci::ARCHITECTURE;
use crate::k8s::json::Fields;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Arguments that reach a `RUN` with no `ARG`.
const PROXY_ARGS: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"];

#[derive(Clone, Debug)]
pub struct Stage {
    pub base: Supplier,
    pub steps: Vec<Step>,
    /// The `config` of its image's configuration.
    pub settings: Value,
    /// Each working directory that it has had, in order.
    pub workdirs: Vec<PathBuf>,
    /// The images and stages that it names.
    pub(super) bases: Vec<Base>,
    pub(super) needs: Vec<usize>,
    /// Those of `ENV`, and those of `ARG`.
    variables: Variables,
    /// Whether it comes from an image whose settings were not given.
    is_partial: bool,
}

impl Stage {
    /// What a stage is before its first instruction, given its base image's settings.
    pub(super) fn on(settings: Value, is_partial: bool) -> Self {
        let mut stage = Self {
            base: Supplier::Scratch,
            steps: Vec::new(),
            workdirs: vec![Path::new("/").join(settings["WorkingDir"].text())],
            bases: Vec::new(),
            needs: Vec::new(),
            variables: variables_of(&settings),
            settings: if settings.is_object() { settings } else { json!({}) },
            is_partial,
        };
        if !stage.variables.contains_key("PATH") {
            stage.set_variable("PATH", DEFAULT_PATH);
        }
        stage
    }

    /// What a stage that starts from this one is before its first instruction.
    pub(super) fn inherited(&self) -> Self {
        Self { steps: Vec::new(), bases: Vec::new(), needs: Vec::new(), ..self.clone() }
    }

    pub fn transfers(&self) -> impl DoubleEndedIterator<Item = &Transfer> {
        self.steps.iter().filter_map(|step| if let Action::Copy(it) = &step.action { Some(it) } else { None })
    }

    fn set_variable(&mut self, name: &str, value: &str) {
        let (mut all, new) = (self.settings["Env"].list().to_vec(), json!(format!("{name}={value}")));
        match all.iter().position(|it| it.text().split('=').next() == Some(name)) {
            Some(index) => all[index] = new,
            None => all.push(new),
        }
        self.settings["Env"] = all.into();
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    fn insert(&mut self, map: &str, key: &str, value: Value) {
        if !self.settings[map].is_object() {
            self.settings[map] = json!({});
        }
        self.settings[map][key] = value;
    }

    fn absolute(&self, path: &str) -> PathBuf {
        Path::new("/").join(clean(&self.workdirs[self.workdirs.len() - 1].join(path))).components().collect()
    }

    fn command(&self, instruction: &Instruction, text: Option<String>) -> Vec<String> {
        let shell = match self.settings["Shell"].list() {
            _ if instruction.is_exec => return instruction.arguments.clone(),
            [] => vec!["/bin/sh", "-c"],
            shell => shell.iter().map(Fields::text).collect(),
        };
        shell.into_iter().map(str::to_owned).chain([text.unwrap_or(instruction.arguments.concat())]).collect()
    }
}

/// The `Env` of an image's settings.
pub fn variables_of(settings: &Value) -> Variables {
    let pairs = settings["Env"].list().iter().map(|it| it.text().split_once('=').unwrap_or((it.text(), "")));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// A stage, while its instructions are followed.
pub(super) struct Follower<'a> {
    pub file: &'a Dockerfile,
    pub index: usize,
    pub stage: Stage,
    pub has_cmd: bool,
}

impl Follower<'_> {
    fn scope(&self) -> Scope<'_> {
        Scope {
            variables: &self.stage.variables,
            escape: self.file.escape,
            is_partial: self.stage.is_partial,
        }
    }

    /// Takes note of the stage's `FROM`, and follows the `ONBUILD`s of what that names.
    pub fn start(&mut self, from: &Instruction, base: Supplier) -> Result<()> {
        self.note(&base, from, "", &from.arguments[0]);
        self.stage.base = base;
        for (flag, value) in &from.flags {
            ensure!(flag == "platform", "FROM has no flag --{flag}");
            let platform = self.file.global_scope().expand(value)?;
            let mut parts = platform.split('/').filter(|part| !["", "linux"].contains(part));
            let wanted = parts.next().map(|it| it.replace("x86_64", "amd64").replace("aarch64", "arm64"));
            if wanted.is_some_and(|wanted| wanted != ARCHITECTURE) {
                self.unsupported(from, format!("building for {platform} on linux/{ARCHITECTURE}"));
            }
        }
        let triggers = self.stage.settings.as_object_mut().and_then(|it| it.remove("OnBuild"));
        for trigger in triggers.unwrap_or_default().list() {
            let lines = Vec::from_iter(trigger.text().lines().map(str::to_owned));
            for instruction in syntax::instructions(&lines, '\\')? {
                let text = format!("ONBUILD {}", instruction.text);
                self.follow(&Instruction { lines: from.lines.clone(), text, ..instruction })?;
            }
        }
        Ok(())
    }

    pub fn follow(&mut self, instruction: &Instruction) -> Result<()> {
        let text = instruction.arguments.concat();
        match instruction.keyword.as_str() {
            "RUN" => self.run(instruction)?,
            "COPY" | "ADD" => self.copy(instruction)?,
            "ARG" => {
                for word in words::split(&text, self.file.escape) {
                    let pair = self.file.argument(word, self.scope())?;
                    self.stage.variables.extend(pair);
                }
            }
            "ENV" => {
                for (name, value) in self.pairs(&text)? {
                    self.stage.set_variable(&name, &value);
                }
            }
            "LABEL" => {
                for (name, value) in self.pairs(&text)? {
                    self.stage.insert("Labels", &name, value.into());
                }
            }
            "WORKDIR" => {
                let path = self.stage.absolute(&self.scope().expand(&text)?);
                self.stage.settings["WorkingDir"] = json!(path);
                self.stage.workdirs.push(path.clone());
                if path != Path::new("/") {
                    let user = self.stage.settings["User"].text().to_owned();
                    self.push(instruction, Action::Folder { path, user });
                }
            }
            "USER" => self.stage.settings["User"] = self.scope().expand(&text)?.into(),
            "STOPSIGNAL" => self.stage.settings["StopSignal"] = self.scope().expand(&text)?.into(),
            "SHELL" => self.stage.settings["Shell"] = json!(instruction.arguments),
            "CMD" => {
                self.stage.settings["Cmd"] = self.stage.command(instruction, None).into();
                self.has_cmd = true;
            }
            "ENTRYPOINT" => {
                self.stage.settings["Entrypoint"] = self.stage.command(instruction, None).into();
                if !self.has_cmd {
                    self.stage.settings["Cmd"] = Value::Null;
                }
            }
            "VOLUME" => {
                for word in &instruction.arguments {
                    let path = self.scope().expand(word)?;
                    self.stage.insert("Volumes", &path, json!({}));
                }
            }
            "EXPOSE" => {
                for port in self.scope().expand(&instruction.arguments.join(" "))?.split_whitespace() {
                    let port = if port.contains('/') { port.to_lowercase() } else { format!("{port}/tcp") };
                    self.stage.insert("ExposedPorts", &port, json!({}));
                }
            }
            "HEALTHCHECK" => self.stage.settings["Healthcheck"] = health_check(instruction)?,
            "ONBUILD" => {
                let triggers = [self.stage.settings["OnBuild"].list(), &[text.into()]].concat();
                self.stage.settings["OnBuild"] = triggers.into();
            }
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, instruction: &Instruction, action: Action) {
        self.stage.steps.push(Step { line: instruction.line(), text: instruction.text.clone(), action });
    }

    fn unsupported(&mut self, instruction: &Instruction, what: String) {
        self.push(instruction, Action::Unsupported(what));
    }

    fn note(&mut self, supplier: &Supplier, instruction: &Instruction, prefix: &'static str, written: &str) {
        match supplier {
            Supplier::Stage(index) => self.stage.needs.push(*index),
            Supplier::Image(name) => self.stage.bases.push(Base {
                name: name.clone(),
                lines: instruction.lines.clone(),
                written: (prefix, written.to_owned()),
            }),
            Supplier::Context | Supplier::Scratch => {}
        }
    }

    /// What a `from` names. Docker allows no variable there; the stage's and the file's both count here.
    fn find(&self, written: &str) -> Result<Supplier> {
        let mut variables = self.file.globals.clone();
        variables.extend(self.stage.variables.clone());
        let name = Scope { variables: &variables, ..self.scope() }.expand(written)?;
        let index = name.parse().ok().or_else(|| self.file.stage_named(&name, usize::MAX));
        match index {
            Some(index) if index >= self.index => match self.file.stage_named(&name, self.index) {
                Some(earlier) => Ok(Supplier::Stage(earlier)),
                None => bail!("the stage {name} must come before the one that uses it"),
            },
            Some(index) => Ok(Supplier::Stage(index)),
            None => super::image(name, written),
        }
    }

    /// The names and values of an `ENV` or a `LABEL`. None of them sees the others.
    fn pairs(&self, text: &str) -> Result<Vec<(String, String)>> {
        let words = words::split(text, self.file.escape);
        let pairs = if words.first().is_some_and(|word| word.contains('=')) {
            let pair =
                |word| str::split_once(word, '=').with_context(|| format!("{word} must be NAME=VALUE"));
            words.into_iter().map(pair).collect::<Result<_>>()?
        } else {
            let (name, value) =
                text.split_once([' ', '\t']).with_context(|| format!("{text} has no value"))?;
            vec![(name, value.trim_start())]
        };
        ensure!(pairs.iter().all(|(name, _)| !name.is_empty()), "a name is missing before a =");
        let scope = self.scope();
        pairs.into_iter().map(|(name, value)| Ok((scope.expand(name)?, scope.expand(value)?))).collect()
    }

    fn run(&mut self, instruction: &Instruction) -> Result<()> {
        let is_proxy = |(name, _): &(String, String)| PROXY_ARGS.contains(&name.to_lowercase().as_str());
        let proxies = self.file.args.clone().into_iter().filter(is_proxy);
        let mut run = Run {
            variables: proxies.chain(self.stage.variables.clone()).collect(),
            user: self.stage.settings["User"].text().to_owned(),
            workdir: self.stage.absolute("."),
            ..Run::default()
        };
        let written = instruction.arguments.concat();
        let text = match &instruction.documents[..] {
            [only]
                if written.starts_with("<<")
                    && words::split(written.trim_start_matches(['<', '-']), '\\').len() == 1 =>
            {
                let content = only.content();
                if content.starts_with("#!") {
                    run.script = Some(("/dev/pipes/script".to_owned(), content));
                    "/dev/pipes/script".to_owned()
                } else {
                    content
                }
            }
            _ => instruction.with_documents(&written),
        };
        ensure!(instruction.is_exec || !written.is_empty(), "RUN needs a command");
        run.command = self.stage.command(instruction, Some(text));
        for (flag, value) in &instruction.flags {
            match (flag.as_str(), value.as_str()) {
                ("mount", _) => {
                    let mut from = String::new();
                    let mut mount = Mount::parse(value, self.scope(), |written| {
                        from = written.to_owned();
                        self.find(written)
                    })?;
                    self.note(&mount.from, instruction, "from=", &from);
                    if !mount.target.is_empty() {
                        mount.target = self.stage.absolute(&mount.target).display().to_string();
                    }
                    run.mounts.push(mount);
                }
                ("network", "none") => run.is_offline = true,
                ("network", "default" | "host") | ("security", "sandbox") => {}
                _ => self.unsupported(instruction, format!("RUN --{flag}={value}")),
            }
        }
        self.push(instruction, Action::Run(run));
        Ok(())
    }

    fn copy(&mut self, instruction: &Instruction) -> Result<()> {
        let (keyword, scope) = (instruction.keyword.as_str(), self.scope());
        let paths = instruction.arguments.iter().filter(|word| *word != "<<").map(|word| scope.expand(word));
        let mut sources = paths.collect::<Result<Vec<_>>>()?;
        let written = sources.pop().context("its destination is missing")?;
        let mut destination = self.stage.absolute(&written).display().to_string();
        if matches!(written.rsplit('/').next(), Some("" | "." | "..")) && destination != "/" {
            destination.push('/');
        }
        let mut documents = Vec::new();
        for it in &instruction.documents {
            let content = if it.expands { scope.expand_document(&it.content())? } else { it.content() };
            documents.push((it.name.clone(), content));
        }
        let has_url = sources.iter().any(|source| is_url(source));
        ensure!(keyword == "ADD" || !has_url, "COPY takes no URL; use ADD");
        let mut transfer = Transfer {
            from: Supplier::Context,
            sources,
            documents,
            destination,
            owner: String::new(),
            mode: String::new(),
            checksum: String::new(),
            excludes: Vec::new(),
            keeps_parents: false,
            unpacks: keyword == "ADD",
        };
        for (flag, value) in &instruction.flags {
            match (keyword, flag.as_str()) {
                (_, "chown") => transfer.owner = self.scope().expand(value)?,
                (_, "chmod") => transfer.mode = self.scope().expand(value)?,
                (_, "exclude") => transfer.excludes.push(value.clone()),
                // It changes only how Docker caches the step.
                (_, "link") => {}
                ("COPY", "parents") => transfer.keeps_parents = boolean("--parents", value)?,
                ("COPY", "from") => {
                    transfer.from = self.find(value)?;
                    self.note(&transfer.from, instruction, "--from=", value);
                }
                ("ADD", "checksum") => transfer.checksum = self.scope().expand(value)?,
                ("ADD", "unpack") if !has_url => transfer.unpacks = boolean("--unpack", value)?,
                ("ADD", "unpack" | "keep-git-dir") if !has_url || !boolean(flag, value)? => {}
                _ => self.unsupported(instruction, format!("{keyword} --{flag}")),
            }
        }
        if let Some(url) = transfer.sources.iter().find(|it| is_url(it) && !it.starts_with("http")) {
            self.unsupported(instruction, format!("ADD from {url}, which is no HTTP or HTTPS address,"));
        }
        self.push(instruction, Action::Copy(transfer));
        Ok(())
    }
}

fn health_check(instruction: &Instruction) -> Result<Value> {
    let form = match instruction.is_exec {
        _ if instruction.arguments.is_empty() => "NONE",
        true => "CMD",
        false => "CMD-SHELL",
    };
    let test = [&[form.to_owned()], &instruction.arguments[..]].concat();
    let mut check = json!({"Test": test});
    for (flag, value) in &instruction.flags {
        let key = match flag.as_str() {
            "interval" => "Interval",
            "timeout" => "Timeout",
            "start-period" => "StartPeriod",
            "start-interval" => "StartInterval",
            "retries" => "Retries",
            _ => bail!("HEALTHCHECK has no flag --{flag}"),
        };
        let number = match key {
            "Retries" => value.parse().ok(),
            _ => humantime::parse_duration(value).ok().and_then(|it| i64::try_from(it.as_nanos()).ok()),
        };
        check[key] = number.with_context(|| format!("{value:?} is no value for --{flag}"))?.into();
    }
    Ok(check)
}
