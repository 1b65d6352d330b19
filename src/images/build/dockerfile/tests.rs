use super::step::{Action, MountType, Run};
use super::*;

const STAGES: &str = "\
# syntax=docker/dockerfile:1
ARG GO=1.22 BASE
from --platform=$BUILDPLATFORM golang:${GO} AS golang
RUN --mount=type=bind,from=tools:1,target=/t \\
    # FROM comment
    echo \"a <<b\" <<EOF
FROM heredoc
EOF

FROM node:22 AS docs
FROM ${BASE:-debian}
COPY --from=GOLANG /a /a
COPY --from=nginx:1 /b /b
";

fn plan_of(text: &str, target: Option<&str>, args: &[(&str, &str)]) -> Result<Plan, BuildError> {
    let args = args.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Dockerfile::parse(text, target, &args)?.plan(|_| None)
}

fn bases(plan: Result<Plan, BuildError>) -> Vec<String> {
    plan.unwrap().bases().map(|base| format!("{} {}", base.line(), base.name)).collect()
}

/// The last stage, on an image with these settings.
fn stage_on(settings: Value, steps: &str) -> Stage {
    let file = Dockerfile::parse(&format!("FROM base\n{steps}"), None, &Variables::new()).unwrap();
    file.plan(|_| Some(settings.clone())).unwrap().stages.pop_last().unwrap().1
}

fn last_run(steps: &str) -> Run {
    match stage_on(json!({}), steps).steps.pop().unwrap().action {
        Action::Run(run) => run,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_the_images_that_the_target_needs_are_bases() {
    assert_eq!(bases(plan_of(STAGES, None, &[])), ["3 golang:1.22", "4 tools:1", "11 debian", "13 nginx:1"]);
    assert_eq!(bases(plan_of(STAGES, Some("Docs"), &[])), ["10 node:22"]);
}

#[test]
fn an_argument_overrides_its_default() {
    assert_eq!(bases(plan_of(STAGES, None, &[("BASE", "alpine")]))[2], "11 alpine");
}

#[test]
fn variables_and_letter_case_lead_to_the_right_base() {
    for text in [
        "ARG A\nARG B=team/base:1\nFROM ${A:-$B}",
        "ARG REG=team\nFROM ${REG:+${REG}/}base:1",
        "ARG IMAGE=old/team/base:1.37 V=${IMAGE#old/}\nFROM ${V%.*}",
        "ARG MODE=dev.local\nFROM team/base:1 AS Dev\nFROM other\nFROM ${MODE%.*}",
        "FROM team/base:1 AS one\nFROM scratch\nARG FROM=ONE\nCOPY --from=${FROM} /f /f",
        "FROM team/base:1\nFROM scratch\nRUN --mount=from=0,target=/f true",
        "# escape=`\nFROM `\n  team/base:1\nRUN dir c:\\",
    ] {
        let plan = plan_of(text, None, &[]).unwrap();
        assert_eq!(Vec::from_iter(plan.bases().map(|base| base.name.as_str())), ["team/base:1"], "{text}");
    }
}

#[test]
fn docker_gets_the_text_with_other_names_for_the_bases() {
    let file = Dockerfile::parse(STAGES, None, &Variables::new()).unwrap();
    let plan = file.plan(|_| None).unwrap();
    let text = file.with_bases(&Vec::from_iter(plan.bases().zip(["a", "b", "c", "d"].map(str::to_owned))));
    assert_eq!(bases(plan_of(&text, None, &[])), ["3 a", "4 b", "11 c", "13 d"]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, line, words) in [
        ("FROM a\n\nRUNN x", Some(3), "did you mean RUN?"),
        ("COPY a b\nFROM a", Some(1), "before any FROM"),
        ("FROM a\nRUN <<EOF\nx", Some(2), "no line EOF"),
        ("FROM a\nRUN cat << EOF\nx", Some(2), "no line EOF"),
        ("FROM a\nRUN <<EOF\nx\nEOF\nCOPY a", Some(5), "two arguments"),
        ("FROM a\nCOPY\u{a0}Dockerfile .", Some(2), "no-break space (U+00A0)"),
        ("FROM a\nCOPY Dockerfile\u{200b}.", Some(2), "U+200B"),
        ("FROM a\nCOPY --from=b / /\nFROM a AS b\nFROM a\nCOPY --from=0 / /", Some(2), "must come before"),
        ("FROM a\nRUN --mount=type=cash,target=/a true", Some(2), "\"cash\""),
        ("FROM a\nRUN <<EOF\nx\nEOF ", Some(2), "spaces around it"),
        ("FROM a AS b # note", Some(1), "at most `AS NAME`"),
        ("ARG A\nFROM $A", Some(2), "$A is empty"),
        ("# nothing", None, "no FROM"),
    ] {
        let fault = plan_of(text, None, &[]).unwrap_err();
        assert!(fault.line == line && fault.message.contains(words), "{fault:?}");
    }
}

#[test]
fn a_here_document_may_stand_anywhere_in_a_command() {
    for (steps, script) in [
        ("RUN <<-EOF\n\ta $B\n\tEOF", "a $B\n"),
        ("RUN << 'EOF'\n# a\n\nEOF", "# a\n\n"),
        ("RUN cat << EOF >/a\nb\nEOF", "cat << EOF >/a\nb\nEOF"),
        ("RUN <<A cat && <<B cat\na\nA\nb\nB", "<<A cat && <<B cat\na\nA\nb\nB"),
        ("RUN echo $((1 << 2)) '<<A' <<<b", "echo $((1 << 2)) '<<A' <<<b"),
    ] {
        assert_eq!(last_run(steps).command, ["/bin/sh", "-c", script]);
    }
}

#[test]
fn a_mount_with_no_type_binds_the_context() {
    let mount = last_run("WORKDIR /src\nRUN --mount=Target=\"a b\" true").mounts.remove(0);
    assert_eq!((mount.kind, mount.from, &*mount.target), (MountType::Bind, Supplier::Context, "/src/a b"));
    assert!(mount.is_read_only);
}

#[test]
fn the_settings_follow_the_base_and_the_instructions() {
    let base = json!({"Env": ["PATH=/bin", "A=old"], "Cmd": ["sh"], "WorkingDir": "/srv"});
    let steps = "ARG ONLY=arg\nENV A=new B=\"$A $ONLY\"\nENV PATH /opt:$PATH\nWORKDIR app\nUSER ${U:-7}\n\
                 SHELL [\"bash\", \"-c\"]\nENTRYPOINT run $A\nEXPOSE 80 53/UDP\nLABEL \"a b\"=c";
    let expected = json!({
        "Env": ["PATH=/opt:/bin", "A=new", "B=old arg"], "Cmd": null, "WorkingDir": "/srv/app", "User": "7",
        "Shell": ["bash", "-c"], "Entrypoint": ["bash", "-c", "run $A"],
        "ExposedPorts": {"80/tcp": {}, "53/udp": {}}, "Labels": {"a b": "c"},
    });
    assert_eq!(stage_on(base, steps).settings, expected);
    assert_eq!(stage_on(json!({"Entrypoint": ["a"]}), "ENTRYPOINT []").settings["Entrypoint"], json!([]));
}

#[test]
fn a_base_s_onbuild_steps_come_first_and_are_not_passed_on() {
    let stage = stage_on(json!({"OnBuild": ["COPY $DIR /app"], "Env": ["DIR=src"]}), "RUN true");
    assert_eq!((stage.steps[0].line, &stage.transfers().next().unwrap().sources[0]), (1, &"src".to_owned()));
    assert!(stage.settings["OnBuild"].is_null());
}
