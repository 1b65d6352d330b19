//! The layer cache: that it changes no image, is shared, and stays small.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::builds::{builder, state_after_build};
use super::*;
use crate::support::{Run, disk_use, write};

/// Each kind of `COPY` and mount, each to a folder of its own.
const EVERY_KIND: &str = "\
FROM localhost/busybox:1 AS first
COPY a /a
FROM localhost/busybox:1
COPY . /out/all
COPY --exclude=**/x --chmod=g+w a b* /out/merged/
COPY --parents */y /out/parents/
COPY --from=first /a /out/staged
RUN --mount=source=b,target=/b --mount=from=first,source=/a,target=/a cp -a /a /b /out/
";
/// Prints a digest of the names, types, modes and contents in each of those folders.
const SHOW: &str = "FROM random\nRUN cd /out; for top in *; do \
    echo $top $({ find $top | sort | xargs stat -c '%N %f'; find $top -type f | sort | xargs md5sum; } | md5sum); done; exit 42";

fn cache_of(agent: &Agent) -> PathBuf {
    agent.project.sandbox.state().join("build-caches")
}

/// Does this as if nothing had ever been built.
fn from_nothing<T>(agent: &mut Agent, work: impl FnOnce(&mut Agent) -> T) -> T {
    let cluster = agent.project.sandbox.cluster_dir("shop");
    let folders = [cache_of(agent), cluster.join("builds"), cluster.join("contexts")];
    let folders = Vec::from_iter(folders.into_iter().filter(|folder| folder.exists()));
    folders.iter().for_each(|folder| fs::rename(folder, folder.with_extension("aside")).unwrap());
    let result = work(agent);
    for folder in folders {
        // Only root could delete all of it. It goes with the sandbox.
        let _ = fs::rename(&folder, folder.with_extension(format!("used{}", fastrand::u64(..))));
        fs::rename(folder.with_extension("aside"), folder).unwrap();
    }
    result
}

/// Makes one edit, revert, rename, deletion, link or change of mode among a few names.
fn edit(context: &Path, random: &mut fastrand::Rng) -> String {
    let mut pick = || {
        let folder = random.choice(["a", "b", "a/in", "b/in", "node_modules/0"]).unwrap();
        context.join(folder).join(random.choice(["x", "y", "z"]).unwrap())
    };
    let (path, other) = (pick(), pick());
    let (kind, text) = (random.u8(..8), random.choice(["one", "two"]).unwrap());
    let remove = |path: &Path| drop(fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    match kind {
        0 => remove(&path),
        1 => drop(fs::rename(&other, &path)),
        2 => drop(fs::set_permissions(&path, PermissionsExt::from_mode(0o700 | random.u32(..0o100)))),
        3 => {
            remove(&path);
            symlink(text, &path).unwrap();
        }
        4 => {
            remove(&path);
            write(&path.join("below"), text);
        }
        // These keep the size and the date.
        _ => {
            if !path.is_file() {
                remove(&path);
            }
            write(&path, text);
            fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
    }
    format!("{kind} {text} {}", path.strip_prefix(context).unwrap().display())
}

/// `XIANYUN_TEST_SEED` and `XIANYUN_TEST_ROUNDS` choose another or a longer run.
#[test]
fn a_cached_build_equals_a_clean_one() {
    let Some(mut agent) = builder("random", EVERY_KIND) else { return };
    let number = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (mut random, context) =
        (fastrand::Rng::with_seed(number("XIANYUN_TEST_SEED", 20)), agent.project.root().join("web"));
    // Enough for a copy to be split into several layers.
    for index in 0..1000 {
        write(&context.join(format!("node_modules/{}/{index}", index % 10)), "");
    }
    for file in ["a/x", "a/y", "a/in/y", "b/x", "b/y", "b/in/z"] {
        write(&context.join(file), "one");
    }
    agent.project.write("show/Dockerfile", SHOW);
    agent.configure("builds: {random: {image: random, context: web}, show: {image: show, context: show}}");
    let files = |agent: &mut Agent| {
        let failure = agent.failure("build", json!({}));
        assert_failure(&failure, "build_failed", &["exit status 42"]);
        failure["logs"].clone()
    };
    let (mut edits, mut last) = (Vec::new(), files(&mut agent));
    for _ in 0..number("XIANYUN_TEST_ROUNDS", 3) {
        edits.extend((0..4).map(|_| edit(&context, &mut random)));
        agent.ok("build", json!({"builds": ["random"]}));
        edits.extend((0..4).map(|_| edit(&context, &mut random)));
        let cached = files(&mut agent);
        assert_eq!(cached, from_nothing(&mut agent, files), "after {edits:#?}");
        assert_ne!(cached, std::mem::replace(&mut last, cached.clone()));
    }
}

#[test]
fn a_stage_that_gives_the_same_files_again_changes_no_image() {
    let dockerfile = "FROM localhost/busybox:1 AS plan\nCOPY index.html /\nRUN wc -c </index.html >/size\n\
                      FROM localhost/busybox:1\nCOPY --from=plan /size /\nRUN cat /proc/sys/kernel/random/uuid >/slow\n";
    let Some(mut agent) = builder("planned", dockerfile) else { return };
    let images = ["one", "two", "three"].map(|page| {
        agent.project.write("web/index.html", page);
        agent.ok("build", json!({}))["builds"][0]["image"].clone()
    });
    assert!(images[0] == images[1] && images[1] != images[2], "{images:?}");
}

#[test]
fn a_file_that_is_saved_during_a_build_is_not_taken_for_what_it_held_before() {
    let dockerfile = |pause| format!("FROM localhost/busybox:1\nRUN sleep {pause}\nCOPY index.html /\n");
    let Some(mut agent) = builder("raced", &dockerfile(0)) else { return };
    agent.ok("build", json!({}));
    agent.project.write("web/Dockerfile", dockerfile(3));
    agent.project.write("web/index.html", "listed");
    let mut build = agent.project.command(&["build"]);
    let mut build = build.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    // By its first line it has read the file, and it copies it after the pause.
    let mut progress = BufReader::new(build.stderr.take().unwrap()).lines();
    assert_eq!(progress.next().unwrap().unwrap(), "building raced");
    agent.project.write("web/index.html", "copied");
    assert!(build.wait().unwrap().success());

    agent.project.write("web/index.html", "listed");
    assert_eq!(agent.ok("build", json!({}))["builds"][0]["state"], "built");
    agent.project.write("web/Dockerfile", dockerfile(3) + "RUN grep listed /index.html\n");
    agent.ok("build", json!({}));
}

#[test]
fn the_cache_stops_growing_as_edits_go_on() {
    let Some(mut agent) = builder("growing", "FROM scratch\nCOPY index.html /\n") else { return };
    let sizes = from_nothing(&mut agent, |agent| {
        Vec::from_iter((0..9).map(|edit| {
            agent.project.write("web/index.html", vec![edit; 1 << 20]);
            assert_eq!(state_after_build(agent), "built");
            disk_use(&cache_of(agent))
        }))
    });
    assert!(sizes[8] < sizes[2] + (1 << 19), "{sizes:?}");
}

#[test]
fn worktrees_share_a_cache_that_goes_with_their_last_cluster() {
    let sandbox = Sandbox::new();
    if !sandbox.project("shop", "").can_run_pods() {
        return;
    }
    let main = sandbox.project("shop", "cluster: {pods: never}\nbuilds: {app: {image: app}}");
    main.write(
        "Dockerfile",
        "FROM localhost/busybox:1\nRUN sleep 1; cat /proc/sys/kernel/random/uuid >/once\n",
    );
    let linked = sandbox.folder("linked");
    let add = format!("worktree add {}", linked.root().display());
    for args in ["init", "add .", "-c user.name=a -c user.email=a@localhost commit -m all", &add] {
        Run::of(main.program("git").args(args.split(' '))).ok();
    }
    let [first, second] = std::thread::scope(|scope| {
        let both = |command| {
            [&main, &linked]
                .map(|project| scope.spawn(move || project.json(&[command])))
                .map(|it| it.join().unwrap())
        };
        both("up");
        both("build")
    });
    assert_eq!(first["builds"], second["builds"]);

    // A compiler that goes by dates would take the other worktree's results for its own.
    for (project, name, expected) in
        [(&main, "main", "main"), (&linked, "linked", "linked"), (&main, "again", "again main")]
    {
        let step = format!(
            "RUN --mount=type=cache,target=/cache touch /cache/{name}; echo has $(ls /cache).; false"
        );
        project.write("Dockerfile", format!("FROM localhost/busybox:1\n{step}\n"));
        assert_has(&project.run(&["build"]).expect_code(1).stdout, &[&format!("has {expected}.")]);
        project.git("checkout --quiet Dockerfile");
    }

    for (project, word) in [(&main, "main"), (&linked, "linked")] {
        let steps = ["touch /store/fetched", &format!("echo {word}; [ -e /store/fetched ]")];
        let steps = steps.map(|step| format!("RUN --mount=type=cache,target=/store {step}\n")).concat();
        project.write("Dockerfile", format!("FROM localhost/busybox:1\n{steps}"));
        project.ok(&["build"]);
        project.git("checkout --quiet Dockerfile");
        project.ok(&["build"]);
    }

    main.ok(&["destroy", "--yes"]);
    assert_eq!(linked.json(&["build"])["builds"][0]["state"], "unchanged");
    linked.ok(&["destroy", "--yes"]);
    assert!(
        fs::read_dir(sandbox.state().join("build-caches")).unwrap().all(|it| it.unwrap().path().is_file())
    );
}

#[test]
fn a_full_disk_is_named_and_no_step_is_blamed() {
    let Some(agent) = builder("full", "") else { return };
    if !rustix::process::geteuid().is_root() {
        return testbed::skip("mounting a small disk needs root");
    }
    fs::create_dir_all(cache_of(&agent)).unwrap();
    agent.project.write("web/large", vec![1; 6 << 20]);
    // It fills up while xianyun copies, while buildah commits, and while the step writes.
    for (megabytes, step) in
        [(8, "COPY large /"), (22, "COPY large /"), (16, "RUN head -c 20m /dev/zero >/large")]
    {
        agent.project.write("web/Dockerfile", format!("FROM localhost/busybox:1\n{step}\n"));
        let script =
            format!("mount -t tmpfs -o size={megabytes}m tmpfs \"$0\" && exec \"$1\" build --output=json");
        let mut command = agent.project.program("unshare");
        command.args(["--mount", "sh", "-c", &script]).arg(cache_of(&agent)).arg(crate::support::XIANYUN);
        let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
        let (failure, state) = (&report["failures"][0], agent.project.sandbox.state());
        assert_failure(failure, "build_failed", &["the disk is full", state.to_str().unwrap()]);
        assert!(failure["line"].is_null(), "{failure}");
    }
}
