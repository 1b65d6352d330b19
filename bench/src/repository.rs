//! Builds in a repository whose context has as many files as a real `node_modules` gives it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::build::output;
use crate::builds::Bench;
use crate::client::{Client, isolated};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

/// The first is the one that is edited.
const SERVICES: [&str; 3] = ["web", "cart", "stock"];
const SOURCE: &str = "repo/services/web/server.js";

pub fn run(options: &Options, xianyun: &Path, test_images: &Path, tilt: Option<&Path>) -> Result<()> {
    let bench = Bench::start(xianyun, test_images)?;
    let (project, mut server) = (&bench.project, bench.xianyun());
    server.args(["mcp", "start", "--max-unconfirmed-changes=off"]);
    let client = &mut Client::start(&mut server, options.protocol)?.client;
    let [mut notes, mut edited, mut unchanged, mut git, mut tilted]: [Samples; 5] = Default::default();

    let source = fs::read_to_string(project.path().join("api/app.py"))?;
    deploy_and_verify(client)?;
    for round in 0..options.rounds {
        project.write("api/app.py", format!("{source}# {round}\n"))?;
        notes.push_ms(deploy_and_verify(client)?);
    }
    output(bench.xianyun().args(["undeploy", "--yes", "app", "migrate", "db"]))?;

    write_repository(&bench)?;
    edit(&bench, "first")?;
    let in_git = |args: &str| {
        let mut git = isolated(Path::new("git"), &project.path().join("repo"));
        output(git.env("PATH", std::env::var_os("PATH").unwrap_or_default()).args(args.split(' ')))
    };
    for args in
        ["init", "add .", "-c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm all"]
    {
        in_git(args)?;
    }
    deploy_and_verify(client)?;
    for round in 0..options.rounds {
        edit(&bench, &format!("round {round}"))?;
        edited.push_ms(deploy_and_verify(client)?);
    }
    // Old pods have gone by then.
    std::thread::sleep(Duration::from_secs(3));
    for _ in 0..options.rounds * 4 {
        let (time, result) = client.call("build", json!({}))?;
        ensure!(
            result["structuredContent"].to_string().matches("\"unchanged\"").count() == 3,
            "`build` gave {result}"
        );
        unchanged.push_ms(time);
        git.push_ms(timed(|| in_git("status"))?);
    }
    let file = project.path().join(SOURCE);
    let date = file.metadata()?.modified()?;
    edit(&bench, &format!("ROUND {}", options.rounds - 1))?;
    fs::File::open(&file)?.set_modified(date)?;
    deploy_and_verify(client)?;

    let mut ratios = vec![
        ("an edit / an edit of examples/notes", edited.median() / notes.median(), AtMost(1.5)),
        ("no edit / `git status`", unchanged.median() / git.median(), AtMost(2.0)),
    ];
    if let Some(tilt) = tilt {
        for round in 0..=options.rounds.min(2) {
            let time = with_tilt(&bench, &tilt.canonicalize()?, &format!("tilt {round}"))?;
            if round > 0 {
                tilted.push_ms(time);
            }
        }
        ratios.push(("an edit / `tilt ci`", edited.median() / tilted.median(), AtMost(0.5)));
    }
    let times = [
        ("an edit among 30,000 files", &edited),
        ("the same with `tilt ci`", &tilted),
        ("an edit of examples/notes", &notes),
        ("no edit: `build`", &unchanged),
        ("`git status`", &git),
    ];
    report::table(["", "measured"], times.map(|(name, samples)| [name.to_owned(), samples.cell(0, " ms")]));
    report::ratios(ratios);
    Ok(())
}

pub fn first_build(options: &Options, xianyun: &Path, test_images: &Path) -> Result<()> {
    let bench = Bench::start(xianyun, test_images)?;
    let project = &bench.project;
    output(bench.xianyun().args(["undeploy", "--yes", "app", "migrate", "db"]))?;
    write_packages(&project.path().join("many/node_modules"), 50_000)?;
    project.write("many/server.js", "require('package-0')")?;
    configure(&bench, json!({"builds": {"many": {"image": "many", "context": "many"}}}))?;
    let [mut ours, mut bare]: [Samples; 2] = Default::default();
    for round in 0..options.rounds {
        project.write("many/Dockerfile", format!("FROM scratch\nCOPY . /round-{round}\n"))?;
        fs::remove_dir_all(project.path().join("home/clusters/notes/contexts"))?;
        for is_ours in [round % 2 == 0, round % 2 != 0] {
            let mut buildah = Command::new("sh");
            buildah.args(["buildah", "build", "many"]).current_dir(project.path());
            output(&mut Command::new("sync"))?;
            match is_ours {
                true => ours.push_ms(timed(|| output(bench.xianyun().arg("build")))?),
                false => bare.push_ms(timed(|| output(&mut buildah))?),
            }
        }
    }
    let times = [("`xianyun build`", &ours), ("`buildah build --layers`", &bare)];
    report::table(["", "measured"], times.map(|(name, samples)| [name.to_owned(), samples.cell(0, " ms")]));
    report::ratios([("a first build / bare buildah", ours.median() / bare.median(), AtMost(1.2))]);
    Ok(())
}

fn timed(work: impl FnOnce() -> Result<String>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|_| start.elapsed())
}

fn deploy_and_verify(client: &mut Client) -> Result<Duration> {
    let (time, result) = client.call("deploy", json!({"verify": true}))?;
    ensure!(result["structuredContent"]["data"]["verify"]["passed"] == true, "`deploy` gave {result}");
    Ok(time)
}

fn configure(bench: &Bench, mut config: Value) -> Result<()> {
    (config["version"], config["name"], config["cluster"]) =
        (1.into(), "notes".into(), json!({"network": true}));
    bench.project.write("xianyun.yaml", config)
}

/// Packages of 50 files in five folders. Most files are small, and a few are not.
fn write_packages(folder: &Path, files: usize) -> Result<()> {
    for index in 0..files {
        let inside = ["", "lib", "lib/util", "dist", "dist/esm"][index / 10 % 5];
        let folder = folder.join(format!("package-{}", index / 50)).join(inside);
        fs::create_dir_all(&folder)?;
        let lines = [5, 10, 15, 20, 25, 30, 40, 60, 100, 700][index % 10];
        let text: String = (0..lines)
            .map(|line| format!("exports.value{line} = () => {:016};\n", index * 7919 + line))
            .collect();
        fs::write(
            folder.join(if index % 10 == 0 { "index.js".to_owned() } else { format!("part-{index}.js") }),
            text,
        )?;
    }
    Ok(())
}

fn server(page: &str) -> String {
    format!(
        "require('package-0')\nprocess.on('SIGTERM', () => process.exit())\n\
         require('http').createServer((_, reply) => reply.end({page:?})).listen(8080)\n"
    )
}

fn write_repository(bench: &Bench) -> Result<()> {
    let project = &bench.project;
    write_packages(&project.path().join("repo/node_modules"), 30_000)?;
    project.write("repo/.dockerignore", ".git\n*.md\n**/*.log\n")?;
    for name in SERVICES {
        fs::create_dir_all(project.path().join("repo/services").join(name))?;
        let copies = match name {
            "web" => "COPY . .".to_owned(),
            _ => format!("COPY node_modules node_modules\nCOPY services/{name} services/{name}"),
        };
        let dockerfile = format!(
            "FROM node:22-slim\nWORKDIR /app\n{copies}\nCMD [\"node\", \"services/{name}/server.js\"]\n"
        );
        project.write(&format!("repo/services/{name}/Dockerfile"), dockerfile)?;
        project.write(&format!("repo/services/{name}/server.js"), server(name))?;
    }
    for namespace in ["ours", "tilt"] {
        let objects = SERVICES.into_iter().flat_map(|name| objects(namespace, name));
        project.write(
            &format!("{namespace}.yaml"),
            objects.map(|it| format!("---\n{it:#}\n")).collect::<String>(),
        )?;
    }
    Ok(())
}

fn objects(namespace: &str, name: &str) -> [Value; 2] {
    let (metadata, labels) = (json!({"name": name, "namespace": namespace}), json!({"app": name}));
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1});
    let container = json!({"name": name, "image": format!("{namespace}/{name}"), "readinessProbe": probe});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let deployment = json!({"selector": {"matchLabels": labels}, "template": template});
    let service = json!({"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]});
    [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
    ]
}

/// Changes one line of the first service, and makes the check want that.
fn edit(bench: &Bench, page: &str) -> Result<()> {
    bench.project.write(SOURCE, server(page))?;
    let builds = SERVICES.map(|name| {
        let dockerfile = format!("repo/services/{name}/Dockerfile");
        (
            name.to_owned(),
            json!({"image": format!("ours/{name}"), "context": "repo", "dockerfile": dockerfile}),
        )
    });
    configure(
        bench,
        json!({
            "builds": serde_json::Map::from_iter(builds),
            "deployers": {"shop": {"manifests": ["ours.yaml"], "namespace": "ours", "timeout": "5m"}},
            "checks": {"home": {"http": {"service": "web", "contains": page}, "namespace": "ours"}},
        }),
    )
}

fn with_tilt(bench: &Bench, tilt: &Path, page: &str) -> Result<Duration> {
    let project = &bench.project;
    project.write(SOURCE, server(page))?;
    let kubectl = project.kubectl()?;
    let program = Path::new(kubectl.get_program()).display();
    let check = format!(
        "until '{program}' get --raw /api/v1/namespaces/tilt/services/web:80/proxy/ | grep '{page}'; do :; done"
    );
    // The node pulls from the registry that stands in for Docker Hub. An image's id is its tag, so only changed pods restart.
    let tiltfile = format!(
        r#"analytics_settings(False)
version_settings(check_updates=False)
allow_k8s_contexts(k8s_context())
k8s_yaml([blob('{{"apiVersion": "v1", "kind": "Namespace", "metadata": {{"name": "tilt"}}}}'), 'tilt.yaml'])
for name in {SERVICES:?}:
    script = 'id=$(sh buildah build -f repo/services/NAME/Dockerfile repo) && sh buildah push --tls-verify=false $id docker://{registry}/tilt/NAME:$id && echo tilt/NAME:$id >NAME.ref'
    custom_build('tilt/' + name, script.replace('NAME', name), ['repo'], skips_local_docker=True, outputs_image_ref_to=name + '.ref')
local_resource('home', {check:?}, resource_deps=['web'])
"#,
        registry = bench.registry()
    );
    project.write("Tiltfile", tiltfile)?;
    let mut command = isolated(tilt, project.path());
    command.envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["ci", "--port=0", "--timeout=20m"]).env("PATH", "/usr/sbin:/usr/bin:/bin");
    timed(|| {
        let ended = command.env("TILT_DISABLE_ANALYTICS", "1").output()?;
        let printed = String::from_utf8([ended.stdout, ended.stderr].concat())?;
        ensure!(ended.status.success() && printed.contains("SUCCESS"), "`tilt ci` printed {printed}");
        Ok(printed)
    })
}
