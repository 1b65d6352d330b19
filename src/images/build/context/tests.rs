use std::os::unix::fs::symlink;

use super::listing::{Fingerprint, Form, Listings, Selection};
use super::*;

struct Folder(tempfile::TempDir);

impl Folder {
    /// A project whose context is `app`. A file may be `PATH=TEXT`, or a link `PATH>TARGET`.
    fn with(entries: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = "version: 1\nname: shop\nbuilds: {app: {image: app, context: app, secrets: {a: {file: 'app/[my] key'}}}}";
        files::write_below(folder.path(), "xianyun.yaml", config).unwrap();
        let app = folder.path().join("app");
        files::write_below(&app, "Dockerfile", "FROM scratch").unwrap();
        for entry in entries {
            match (entry.split_once('>'), entry.split_once('=').unwrap_or((entry, ""))) {
                (Some((path, target)), _) => symlink(target, app.join(path)).unwrap(),
                (None, (path, text)) => files::write_below(&app, path, text).unwrap(),
            }
        }
        Self(folder)
    }

    fn context(&self) -> Context {
        let project = Project::load(&self.0.path().join("xianyun.yaml")).unwrap();
        Context::read(&project, &project.config.builds["app"]).unwrap()
    }

    fn listings(&self) -> std::sync::Arc<Listings> {
        Listings::new(self.0.path().join("digests"), true)
    }

    /// What a step with these words would get, without the Dockerfile and the ignore file.
    fn listed(&self, form: Form, words: &str) -> Result<String> {
        let (excludes, sources): (Vec<_>, Vec<_>) =
            words.split(' ').map(str::to_owned).partition(|it| it.starts_with('-'));
        let excludes = excludes.iter().map(|it| it[1..].to_owned()).collect();
        let listing = self.listings().get(&self.context(), &Selection { form, sources, excludes })?;
        let paths =
            listing.content()?.files.iter().filter_map(|file| file.path().to_str()?.strip_prefix("0/"));
        Ok(Vec::from_iter(paths.filter(|path| !path.to_lowercase().contains("docker"))).join(" "))
    }
}

#[test]
fn an_exception_brings_back_files_below_an_ignored_folder() {
    let ignore = ".dockerignore=**\n!**/*.go\n**/*_test.go\n!go.mod";
    let folder = Folder::with(&[ignore, "cmd/a.go", "cmd/a_test.go", "docs/a.md", "go.mod"]);
    assert_eq!(folder.listed(Form::Merged, ".").unwrap(), "cmd cmd/a.go go.mod");
    assert!(format!("{:#}", folder.listed(Form::Merged, "docs").unwrap_err()).contains(".dockerignore"));
}

#[test]
fn an_ignore_file_means_the_same_with_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let ignore = format!(".dockerignore=\u{feff}# notes{end}a{end}{end}b {end}");
        assert_eq!(Folder::with(&[&ignore, "a", "b", "c"]).listed(Form::Merged, ".").unwrap(), "c");
    }
}

#[test]
fn each_form_of_source_selects_what_docker_does() {
    let folder = Folder::with(&["src/a.md", "src/b.js", "src/in/c.md", "x.js", "y.js", "lib>src/in"]);
    for (form, words, files) in [
        (Form::Merged, "src -*.md", "b.js in in/c.md"),
        (Form::Merged, "src -**/*.md -!in/c.md", "b.js in in/c.md"),
        (Form::Merged, "*.js none* -y*", "x.js"),
        (Form::Merged, "/../s?c/*", "a.md b.js c.md"),
        (Form::Merged, "lib", "c.md"),
        (Form::WithParents, "**/*.md", "src src/a.md src/in src/in/c.md"),
        (Form::WithParents, "src/./in x.js", "in in/c.md x.js"),
        (Form::Mounted, "x.js", "file"),
    ] {
        assert_eq!(folder.listed(form, words).unwrap(), files, "{words}");
    }
}

#[test]
fn no_link_leads_out_of_the_context_or_to_a_hidden_file() {
    let entries =
        [".dockerignore=.env", ".env", "[my] key", "a>../xianyun.yaml", "b>/etc", "c>.env", "d>[my] key"];
    let folder = Folder::with(&entries);
    for source in ["a", "b/passwd", "c", "d"] {
        assert!(folder.listed(Form::Merged, source).is_err(), "{source}");
    }
    assert_eq!(folder.listed(Form::Merged, "*").unwrap(), "");
    assert_eq!(folder.listed(Form::Merged, ".").unwrap(), "a b c d");
}

#[test]
fn an_edit_that_keeps_the_size_and_date_is_seen() {
    let folder = Folder::with(&["a=one"]);
    let (context, file) = (folder.context(), folder.0.path().join("app/a"));
    let now = |known: &Fingerprint| {
        folder.listings().fingerprint(&context, &[Selection::everything()], known).unwrap()
    };
    // Once with stamps that are too fresh to trust, and once with old ones.
    for (wait, text) in [(0, "two"), (100, "six")] {
        std::thread::sleep(std::time::Duration::from_millis(wait));
        let (before, date) = (now(&Fingerprint::default()), file.metadata().unwrap().modified().unwrap());
        assert_eq!(now(&before).content, before.content);
        fs::write(&file, text).unwrap();
        fs::File::open(&file).unwrap().set_modified(date).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(wait));
        assert_ne!(now(&before).content, before.content);
    }
}

#[test]
fn a_view_says_when_a_file_changed_after_it_was_listed() {
    let folder = Folder::with(&["a=one"]);
    let listing = folder.listings().get(&folder.context(), &Selection::everything()).unwrap();
    let write = |name| {
        view::update(&folder.0.path().join(name), &Default::default(), &listing.content().unwrap().files)
    };
    assert!(write("first").unwrap());
    fs::write(folder.0.path().join("app/a"), "two").unwrap();
    assert!(!write("second").unwrap());
}
