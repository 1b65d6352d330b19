//! Taking builds and deployers from the literal calls of a Tiltfile.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};

use super::contents::{last_name, without_tag};
use super::deployers::name_for;
use super::draft::Draft;
use super::reader::{MAX_FILES, Reader, build};
use super::repository::{read_text, text_of};
use super::starlark::{self, Call, Term};
use crate::deploy::source::manifests::is_manifest;
use crate::project::Project;

const NOT_LITERAL: &str = "only running the file would tell its arguments";
/// Those that are read, and one that changes no image.
const BUILD_ARGUMENTS: [&str; 6] = ["ref", "context", "dockerfile", "target", "build_args", "live_update"];

pub fn read(project: &Project, draft: &mut Draft) {
    let mut pending =
        Vec::from_iter(project.root.join("Tiltfile").exists().then(|| PathBuf::from("Tiltfile")));
    let mut seen: BTreeSet<PathBuf> = pending.iter().cloned().collect();
    while let Some(file) = pending.pop() {
        let text = project.resolve(&file).and_then(|path| read_text(&path).context("it cannot be read"));
        let calls = text.and_then(|text| starlark::calls(&text)).unwrap_or_else(|error| {
            draft.leave_out(file.display(), format_args!("{error:#}"));
            Vec::new()
        });
        let mut reader = Reader { project, draft, file: &file };
        let (mut manifests, mut others) = (Vec::new(), BTreeSet::new());
        for call in &calls {
            let read = match &*call.function {
                "docker_build" | "docker_build_with_restart" | "k8s_yaml" | "include" if call.is_nested => {
                    reader.leave_out(&place(call), "it stands in a function, a loop or a branch");
                    continue;
                }
                "docker_build" | "docker_build_with_restart" => docker_build(&mut reader, call),
                "k8s_yaml" => {
                    call.argument("yaml", Some(0)).and_then(|it| k8s_yaml(&mut reader, it, &mut manifests))
                }
                "include" => call.argument("path", Some(0)).and_then(Term::text).map(|path| {
                    let path = reader.path(path);
                    pending.extend((seen.len() < MAX_FILES && seen.insert(path.clone())).then_some(path));
                }),
                "load" | "print" | "fail" => continue,
                function => {
                    others.extend(Some(function).filter(|function| !function.contains('.')));
                    continue;
                }
            };
            if read.is_none() {
                reader.leave_out(&place(call), NOT_LITERAL);
            }
        }
        let manifests = reader.paths(&[&manifests.into()]);
        reader.add_manifests(&manifests, None);
        if !others.is_empty() {
            let what = format!("the calls of {}", Vec::from_iter(others).join(", "));
            reader
                .leave_out(&what, "only builds and YAML are read; see `checks`, `hooks` and `cluster.ports`");
        }
    }
}

fn place(call: &Call) -> String {
    format!("{} at line {}", call.function, call.line)
}

/// An argument that may be left out, but must be a known text if it is given.
fn optional<'a>(call: &'a Call, name: &str, place: Option<usize>) -> Option<&'a str> {
    call.argument(name, place).map_or(Some(""), Term::text)
}

fn docker_build(reader: &mut Reader<'_>, call: &Call) -> Option<()> {
    let image = without_tag(call.argument("ref", Some(0))?.text()?);
    let context = reader.path(call.argument("context", Some(1))?.text()?);
    // The wrapper of that name has other arguments in these places.
    let place = |place| (call.function == "docker_build").then_some(place);
    if call.argument("dockerfile_contents", place(4)).is_some() {
        reader.leave_out(&format!("the image {image}"), "put its `dockerfile_contents` in a file");
        return Some(());
    }
    let dockerfile = match optional(call, "dockerfile", place(3))? {
        "" => context.join("Dockerfile"),
        path => reader.path(path),
    };
    let mut config = build(image, &context, &dockerfile, optional(call, "target", None)?);
    match call.argument("build_args", place(2)) {
        Some(Term::Map(arguments)) => {
            for (name, value) in arguments {
                match value {
                    Value::Null => {
                        reader.leave_out(&format!("the build argument {name}"), "it is not a plain text")
                    }
                    text => config["args"][name] = text.clone(),
                }
            }
        }
        Some(_) => reader.leave_out(&format!("the build arguments of {image}"), "they are not written out"),
        None => {}
    }
    let unread = Vec::from_iter(call.names().filter(|name| !BUILD_ARGUMENTS.contains(name)));
    if !unread.is_empty() {
        let what = format!("{} of {}", unread.join(", "), self::place(call));
        reader.leave_out(&what, "see the Dockerfile, `.dockerignore` and the build's `secrets`");
    }
    if reader.finds(&dockerfile, image) {
        reader.draft.add_build(last_name(image), config);
    }
    Some(())
}

/// Plain files are gathered in `manifests`, to be one deployer.
fn k8s_yaml(reader: &mut Reader<'_>, yaml: &Term, manifests: &mut Vec<String>) -> Option<()> {
    match yaml {
        Term::Mixed(items) => {
            let read: Vec<_> = items.iter().map(|item| k8s_yaml(reader, item, manifests)).collect();
            return read.into_iter().collect();
        }
        Term::Call(call) if call.function == "kustomize" => {
            let folder = reader.path(call.argument("paths", Some(0))?.text()?);
            reader.add(&name_for(reader.project, &folder), json!({"kustomize": text_of(&folder)}), None);
        }
        Term::Call(call) if call.function == "helm" => helm(reader, call)?,
        Term::Call(call) if call.function == "listdir" => manifests.extend(listdir(reader, call)?),
        files => manifests.extend(files.texts()?),
    }
    Some(())
}

/// Tilt looks into the folders below only if it is asked to.
fn listdir(reader: &Reader<'_>, call: &Call) -> Option<Vec<String>> {
    let folder = call.argument("dir", Some(0)).or(call.argument("directory", None))?.text()?;
    if call.argument("recursive", Some(1)).is_some_and(|it| !matches!(it, Term::False)) {
        return Some(vec![folder.to_owned()]);
    }
    let files =
        reader.project.resolve(reader.path(folder)).ok()?.read_dir().ok()?.flatten().map(|it| it.path());
    let pattern = |file: PathBuf| Some(format!("{folder}/*.{}", file.extension()?.to_str()?));
    Some(Vec::from_iter(BTreeSet::from_iter(files.filter(|it| is_manifest(it)).filter_map(pattern))))
}

fn helm(reader: &mut Reader<'_>, call: &Call) -> Option<()> {
    let chart = reader.path(call.argument("paths", Some(0))?.text()?);
    let list = |name, place| call.argument(name, Some(place)).map_or(Some(Vec::new()), Term::texts);
    let (name, namespace) = (optional(call, "name", Some(1))?, optional(call, "namespace", Some(2))?);
    // The objects' names depend on the release's, and this is Tilt's default.
    let mut helm = json!({"chart": text_of(&chart), "release": if name.is_empty() { "chart" } else { name }});
    let values = reader.paths(&[&list("values", 3)?.into()]);
    if !values.is_empty() {
        helm["values"] = values.into();
    }
    for setting in list("set", 4)? {
        match setting.split_once('=').filter(|(_, value)| !value.contains([',', '{', '\\'])) {
            // As helm types the value of `--set`.
            Some((key, value)) => {
                let typed =
                    value.parse().ok().filter(|it: &Value| it.is_boolean() || it.is_i64() || it.is_null());
                helm["set"][key] = typed.unwrap_or_else(|| value.into());
            }
            None => reader.leave_out(
                &format!("a `set` of {}", place(call)),
                "it holds several values; add them to `set`",
            ),
        }
    }
    let name = if name.is_empty() { name_for(reader.project, &chart) } else { name.to_owned() };
    reader.add(&name, json!({"helm": helm}), Some(&namespace.into()));
    Some(())
}
