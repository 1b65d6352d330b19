//! The root package's folders are layers: each imports only from those below it. Inside a folder,
//! no files import each other in a circle.

mod imports;

use std::fs;
use std::path::{Path, PathBuf};

use self::imports::Crate;

/// From the top down.
const LAYERS: [&str; 13] = [
    "commands",
    "verdict",
    "deploy",
    "images",
    "cluster",
    "checkpoints",
    "rollout",
    "application",
    "k8s",
    "programs",
    "session",
    "project",
    "sys",
];

/// The folders that are checked for circles.
const WITHOUT_CIRCLES: &[&str] = &["cluster", "deploy"];

/// The layers above its own that a file names, through `crate::` or by climbing with `super::`.
fn upward_imports(file: &Path, text: &str) -> Vec<&'static str> {
    let own = LAYERS.iter().position(|layer| file.starts_with(layer)).expect("the file is in no layer");
    let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
    let mut named = Vec::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for rest in text.split(&root).skip(1) {
            let paths = if rest.starts_with('{') {
                rest.split(';').next().unwrap()
            } else {
                rest.split("::").next().unwrap()
            };
            let words =
                paths.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
            named.extend(words.take(if rest.starts_with('{') { usize::MAX } else { 1 }));
        }
    }
    LAYERS[..own].iter().copied().filter(|layer| named.contains(layer)).collect()
}

/// The library's files, by their path from `src/`, with their text.
fn sources() -> Vec<(PathBuf, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&src).into_iter().map(Result::unwrap) {
        let file = entry.path().strip_prefix(&src).unwrap();
        if file.extension().is_some_and(|it| it == "rs") && file != "lib.rs" && !file.starts_with("bin") {
            sources.push((file.to_owned(), fs::read_to_string(entry.path()).unwrap()));
        }
    }
    sources
}

#[test]
fn no_folder_imports_from_one_above_it() {
    for (file, text) in sources() {
        let above = upward_imports(&file, &text);
        assert!(above.is_empty(), "{} imports from {above:?}", file.display());
    }
}

#[test]
fn judging_reaches_no_cluster_no_file_and_no_clock() {
    let is_pure = |file: &Path| file.starts_with("application") || file.starts_with("verdict/judge");
    for (file, text) in
        sources().into_iter().filter(|(file, _)| is_pure(file) && !file.ends_with("recordings.rs"))
    {
        for sign in ["async ", "k8s::api", "Environment", "std::fs", "std::env", "::now()"] {
            assert!(!text.contains(sign), "{} has {sign}", file.display());
        }
    }
}

#[test]
fn observing_sends_no_write() {
    for (file, text) in sources()
        .into_iter()
        .filter(|(file, _)| file.starts_with("verdict/observe") || file.starts_with("rollout"))
    {
        for write in ["apply", "replace", "merge_patch", "delete", "delete_and_wait", "create"] {
            assert!(!text.contains(&format!("api.{write}(")), "{} calls {write}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_seen_in_each_spelling() {
    for text in ["use crate::deploy::Plan;", "use crate::{sys, deploy};", "super::super::deploy::f()"] {
        assert_eq!(upward_imports(Path::new("k8s/api.rs"), text), ["deploy"], "{text}");
    }
    assert!(upward_imports(Path::new("k8s/api.rs"), "use crate::sys::files; // deploy").is_empty());
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    let library = Crate::new(sources());
    for folder in WITHOUT_CIRCLES {
        assert_eq!(library.circle_in(folder), None);
    }
}

/// The drivers' own module is private, which leaves their names in the configuration.
#[test]
fn nothing_outside_cluster_asks_which_driver_it_has() {
    for (file, text) in sources().into_iter().filter(|(file, _)| !file.starts_with("cluster")) {
        for sign in ["Driver::", "Driver as ", "cluster::driver"] {
            assert!(!text.contains(sign), "{} has `{sign}`; ask `Cluster::capabilities`", file.display());
        }
    }
}

/// The circle among `top/mod.rs`, `top/a.rs` and `top/b.rs`, where `b` imports from `a`.
fn circle(parent: &str, a: &str) -> Option<String> {
    let files = [("top/mod.rs", parent), ("top/a.rs", a), ("top/b.rs", "use super::a::A; pub struct B;")];
    Crate::new(files.map(|(file, text)| (file.into(), text.to_owned()))).circle_in("top")
}

#[test]
fn a_circle_is_seen_in_each_spelling() {
    for text in [
        "use super::b::B;",
        "use super::b::*;",
        "use crate::top::{b::{B as C}};",
        "use super::b::{self as c}; fn f() { join!(c::B) }",
        "fn f(x:super::b::B) {}",
        "use super::Exported;",
        "mod inner { use super::super::b::B; }",
    ] {
        let found = circle("mod a; mod b; pub use self::b::B as Exported;", text);
        assert_eq!(found.as_deref(), Some("top::a → top::b → top::a"), "{text}");
    }
}

#[test]
fn a_parent_imports_only_what_its_own_code_names() {
    let child = "use super::LIMIT; // super::b::B\nmod tests { use super::*; }";
    assert_eq!(circle("mod a; mod b; pub use a::A; const LIMIT: u8 = 1;", child), None);
    for parent in ["mod a; fn f() { a::f() }", "mod a; pub use a::A; fn f(_: A) {}"] {
        assert_eq!(circle(parent, child).as_deref(), Some("top → top::a → top"), "{parent}");
    }
}
