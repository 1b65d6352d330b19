//! A Dockerfile means here what it means to Docker. Each test ends with a step that prints and fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::builds::{builder, state_after_build};
use super::*;
use crate::support::images;

/// The lines that `script` prints after these steps.
#[track_caller]
fn printed(agent: &mut Agent, steps: &str, script: &str) -> Vec<String> {
    let dockerfile = format!("FROM localhost/busybox:1 AS Base\n{steps}\nRUN {script}; exit 42\n");
    agent.project.write("web/Dockerfile", dockerfile);
    let failure = agent.failure("build", json!({}));
    assert_failure(&failure, "build_failed", &["exit status 42"]);
    serde_json::from_value(failure["logs"].clone()).unwrap_or_default()
}

#[test]
fn a_bind_mount_shows_the_present_files_that_are_not_ignored() {
    let Some(mut agent) = builder("mounted", "") else { return };
    agent.project.write("web/.dockerignore", ".*\nDockerfile");
    agent.project.write("web/.env", "MODE=local");
    let steps = "RUN --mount=target=/src,rw --mount=src=index.html,dst=page cp -r /src /out && cp page /out && touch /src/new";
    for text in ["one", "two"] {
        agent.project.write("web/index.html", text);
        assert_eq!(
            printed(&mut agent, steps, "ls -A /out; cat /out/*"),
            ["index.html", "page", &text.repeat(2)]
        );
    }
}

#[test]
fn copy_takes_symbolic_modes_excludes_and_parents_from_the_context_and_from_a_stage() {
    let Some(mut agent) = builder("flags", "") else { return };
    for file in ["src/run", "src/notes.md", "src/in/kept.md"] {
        agent.project.write(format!("web/{file}"), "");
        fs::set_permissions(agent.project.root().join("web").join(file), PermissionsExt::from_mode(0o600))
            .unwrap();
    }
    let copies = |from: &str, to: &str| {
        format!(
            "COPY {from} --link --chmod=u+x,go=rx --chown=5:6 --exclude=*.md src {to}/a\n\
             COPY {from} --parents src/./in/*.md {to}/b/\nCOPY {from} missing* {to}/c/\n"
        )
    };
    let steps = format!("COPY src /src\nFROM base\n{}{}", copies("", "/1"), copies("--from=BASE", "/2"));
    let script = "for top in 1 2; do cd /$top; find . -type f | sort | xargs stat -c '%n %a %u:%g'; done";
    let expected = ["./a/in/kept.md 755 5:6", "./a/run 755 5:6", "./b/in/kept.md 600 0:0"];
    assert_eq!(printed(&mut agent, &steps, script), [expected, expected].concat());
}

#[test]
fn here_documents_and_variables_reach_the_image_as_docker_writes_them() {
    let Some(mut agent) = builder("documents", "") else { return };
    agent.configure("builds: {documents: {image: documents, context: web, args: {LINES: \"a\\nb'\"}}}");
    let steps = r#"ARG PORT=8000.1 LINES
ENV PATH="/it's here:$PATH"
WORKDIR /my ${PORT%.*}
COPY <<EOF site.conf
listen ${PORT%.*}; try_files \$uri 'it's';
EOF
RUN cat << EOF >second
$LINES
EOF
RUN <<EOF
#!/bin/sh -e
echo "${PATH%%:*}" >third
EOF"#;
    let expected = ["/my 8000", "listen 8000; try_files $uri 'it's';", "a", "b'", "/it's here"];
    assert_eq!(printed(&mut agent, steps, "pwd; cat site.conf second third"), expected);
}

#[test]
fn add_unpacks_an_archive_and_a_workdir_belongs_to_the_user() {
    let Some(mut agent) = builder("added", "") else { return };
    agent.project.write("web/a.tgz", images::gzip(&images::tar(&[("inside", b"x")])));
    let steps = "USER 7\nWORKDIR /w\nUSER 0\nADD a.tgz index.html ./\nADD --unpack=false a.tgz whole";
    assert_eq!(printed(&mut agent, steps, "stat -c %u .; ls"), ["7", "index.html", "inside", "whole"]);
}

#[test]
fn add_gives_its_owner_to_what_it_unpacks() {
    let Some(mut agent) = builder("owned", "") else { return };
    agent.project.write("web/a.tar", images::tar(&[("inside", b"x")]));
    let steps = "WORKDIR /w\nADD --chown=5:6 a.tar index.html ./\nADD --chown=7 index.html renamed";
    let expected = ["index.html 5:6", "inside 5:6", "renamed 7:7"];
    assert_eq!(printed(&mut agent, steps, "stat -c '%n %u:%g' *"), expected);
}

#[test]
fn a_base_s_onbuild_steps_run_once_and_what_they_copy_counts() {
    let Some(mut agent) = builder("upper", "FROM lower\n") else { return };
    let lower = "FROM localhost/busybox:1\nENV PAGE=index.html\nONBUILD COPY $PAGE /\nONBUILD RUN cat /index.html >>/all\n";
    agent.project.write("lower/Dockerfile", lower);
    agent
        .configure("builds: {an-upper: {image: upper, context: web}, lower: {image: lower, context: lower}}");
    assert_eq!(state_after_build(&mut agent), "built");
    agent.project.write("web/index.html", "edited");
    assert_eq!(state_after_build(&mut agent), "built");
    assert_eq!(printed(&mut agent, "FROM lower", "cat /all"), ["edited"]);
}

#[test]
fn a_secret_reaches_its_step_and_no_layer_log_or_reply() {
    const TOKEN: &str = "tok'en-4711-canary";
    let Some(mut agent) = builder("secret", "") else { return };
    agent.configure("builds: {secret: {image: secret, context: web, secrets: {token: {file: web/token}}}}");
    let steps = "COPY . /app\n\
        RUN --mount=type=secret,id=token --mount=type=secret,id=token,env=TOKEN --mount=type=secret,id=none,env=NONE \
        echo $(wc -c </run/secrets/token) ${#TOKEN} ${NONE-unset} >/seen";
    let script =
        "--mount=type=secret,id=token,target=/t cat /seen /t; echo; ls /app /run/secrets/token 2>/dev/null";
    for token in [TOKEN.to_owned(), format!("{TOKEN}-2")] {
        agent.project.write("web/token", &token);
        let seen = format!("{0} {0} unset", token.len());
        assert_eq!(
            printed(&mut agent, steps, script),
            [&seen, "(hidden)", "/app:", "Dockerfile", "index.html"]
        );
    }
    assert!(!agent.project.run(&["build", "--verbose"]).stderr.contains("4711-canary"));
    let state = agent.project.sandbox.state();
    let files = [state.join("build-caches"), state.join("clusters/shop/contexts")]
        .into_iter()
        .flat_map(walkdir::WalkDir::new);
    for file in
        files.flatten().filter(|it| it.file_type().is_file() && it.metadata().unwrap().len() < 100_000)
    {
        let content = fs::read(file.path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains("4711-canary"), "{}", file.path().display());
    }
}

#[test]
fn what_cannot_be_done_is_named_at_its_line() {
    let Some(mut agent) = builder("refused", "") else { return };
    for (step, words) in [
        ("RUN --security=insecure true", "--security=insecure is not supported"),
        ("RUN --mount=type=ssh,required true", "SSH mount"),
        ("RUN --mount=type=secret,id=npm,required true", "secrets: {npm: {file: PATH}}"),
        ("FROM --platform=linux/s390x localhost/busybox:1", "linux/s390x"),
        ("COPY --chmod=rwx index.html /", "is no mode"),
        ("RUN echo No space left on device; exit 3", "exit status 3"),
        ("COPY nothing /", "nothing is not in the context"),
        ("COPY --from=localhost/busybox:1 /nothing /", "no such file"),
        ("WORKDIR /bin/busybox/below\nRUN true", "WORKDIR"),
    ] {
        agent.project.write("web/Dockerfile", format!("FROM localhost/busybox:1\n\n{step}\n"));
        assert_failure(&agent.failure("build", json!({})), "build_failed", &["web/Dockerfile:3: ", words]);
    }
}

#[test]
fn the_last_file_that_a_pattern_matches_gets_the_one_name_unless_that_is_a_folder() {
    let Some(mut agent) = builder("jars", "") else { return };
    agent.project.write("web/libs/app-1.0-plain.jar", "plain\n");
    agent.project.write("web/libs/app-1.0.jar", "whole\n");
    let steps = "COPY libs/*.jar copied.jar\nADD libs/*.jar added.jar\nWORKDIR /all\nCOPY libs/*.jar /all";
    assert_eq!(
        printed(&mut agent, steps, "cat /copied.jar /added.jar; ls /all"),
        ["whole", "whole", "app-1.0-plain.jar", "app-1.0.jar"]
    );
}

#[test]
fn a_file_that_is_changed_back_in_a_large_copy_has_its_new_date() {
    let Some(mut agent) = builder("reverted", "") else { return };
    (0..1000).for_each(|index| agent.project.write(format!("web/src/{index}"), ""));
    for (date, text, other) in [(1000, "first", "a"), (2000, "edited", "a"), (3000, "first", "b")] {
        agent.project.write("web/src/lib", text);
        agent.project.write("web/src/other", other);
        let file = fs::File::open(agent.project.root().join("web/src/lib")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(date)).unwrap();
        assert_eq!(printed(&mut agent, "COPY src /src", "stat -c %Y /src/lib"), [date.to_string()]);
    }
}

#[test]
fn an_octal_mode_reaches_the_folders_that_a_copy_makes_and_no_others() {
    let Some(mut agent) = builder("moded", "") else { return };
    agent.project.write("web/storage/file", "");
    let steps = "FROM scratch AS bare
COPY --chmod=750 index.html /opt/page
FROM base
COPY --from=bare / /bare
RUN mkdir /old; echo app:x:7:8::/:/bin/sh >>/etc/passwd
COPY --chmod=777 --chown=app storage /old/new/storage
COPY --chmod=644 --chown=5 index.html /conf/page
COPY --chmod=700 storage /old";
    assert_eq!(
        printed(
            &mut agent,
            steps,
            "stat -c '%a %u:%g' /old /old/new /old/new/storage /conf /conf/page /bare/opt"
        ),
        ["755 0:0", "777 7:8", "777 7:8", "644 5:5", "644 5:5", "750 0:0"]
    );
}

#[test]
fn a_cache_mount_has_its_mode_and_can_be_locked_twice_by_one_step() {
    let Some(mut agent) = builder("caching", "") else { return };
    let mount = |target| format!("--mount=type=cache,id=both,target={target},sharing=locked,mode=0777");
    let steps = format!("USER 1000\nRUN {} {} echo kept >/one/file", mount("/one"), mount("/two"));
    assert_eq!(printed(&mut agent, &steps, &format!("{} cat /two/file", mount("/two"))), ["kept"]);
}
