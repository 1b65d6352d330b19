//! The root package's folders are layers: each imports only from those below it.

use std::fs;
use std::path::Path;

/// From the top down.
const LAYERS: [&str; 10] =
    ["commands", "verdict", "deploy", "images", "cluster", "k8s", "programs", "session", "project", "sys"];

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

#[test]
fn no_folder_imports_from_one_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in walkdir::WalkDir::new(&src).into_iter().map(Result::unwrap) {
        let file = entry.path().strip_prefix(&src).unwrap();
        if file.extension().is_some_and(|it| it == "rs") && file != "lib.rs" && !file.starts_with("bin") {
            let above = upward_imports(file, &fs::read_to_string(entry.path()).unwrap());
            assert!(above.is_empty(), "{} imports from {above:?}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_seen_in_each_spelling() {
    for text in ["use crate::deploy::Target;", "use crate::{sys, deploy};", "super::super::deploy::f()"] {
        assert_eq!(upward_imports(Path::new("k8s/api.rs"), text), ["deploy"], "{text}");
    }
    assert!(upward_imports(Path::new("k8s/api.rs"), "use crate::sys::files; // deploy").is_empty());
}
