//! From a source edit to running pods on examples/notes, against a hook that builds and saves an archive.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::Options;
use crate::build::output;
use crate::client::Client;
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const API_BUILD: &str = "  api: {image: notes/api, context: api}\n";

pub fn run(options: &Options, xianyun: &Path, test_images: &Path) -> Result<()> {
    let bench = Bench::start(xianyun, test_images)?;
    let mut server = bench.xianyun();
    let mut client =
        Client::start(server.args(["mcp", "start", "--max-unconfirmed-changes=off"]), options.protocol)?
            .client;

    let [mut ours, mut ours_call, mut hooked, mut hooked_call, mut unchanged, mut buildah]: [Samples; 6] =
        Default::default();
    // The first round fills the caches.
    for round in 0..=options.rounds {
        for with_hook in [round % 2 == 0, round % 2 != 0] {
            bench.configure(with_hook)?;
            let (served, call) = bench.edit(&mut client, &format!("round {round} {with_hook}"))?;
            let mut times = vec![];
            if with_hook {
                let start = Instant::now();
                output(Command::new("sh").args(["hook.sh", "build"]).current_dir(bench.project.path()))?;
                times.extend([
                    (served, &mut hooked),
                    (call, &mut hooked_call),
                    (start.elapsed(), &mut buildah),
                ]);
            } else {
                times.extend([
                    (served, &mut ours),
                    (call, &mut ours_call),
                    (deploy(&mut client)?, &mut unchanged),
                ]);
            }
            times.into_iter().filter(|_| round > 0).for_each(|(time, samples)| samples.push_ms(time));
        }
    }
    let row = |name: &str, a: &Samples, b: &Samples| [name.to_owned(), a.cell(0, " ms"), b.cell(0, " ms")];
    report::table(
        ["", "`builds`", "a hook and an archive"],
        [
            row("from the edit until a pod serves it", &ours, &hooked),
            row("until `deploy` returns", &ours_call, &hooked_call),
            row("unchanged: `deploy`, and `buildah build`", &unchanged, &buildah),
        ],
    );
    report::ratios([
        ("edit to running pods / the same with a hook", ours.median() / hooked.median(), AtMost(0.5)),
        (
            "unchanged `deploy` / unchanged `buildah build`",
            unchanged.median() / buildah.median(),
            AtMost(0.3),
        ),
    ]);
    bench.memory()
}

fn deploy(client: &mut Client) -> Result<Duration> {
    Ok(client.call("deploy", json!({}))?.0)
}

/// examples/notes, deployed, with a registry of stand-in images.
pub struct Bench {
    pub project: Project,
    config: String,
    ingress: u16,
    registry: Registry,
}

struct Registry {
    address: String,
    process: Child,
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Bench {
    pub fn start(xianyun: &Path, test_images: &Path) -> Result<Self> {
        let project = Project::new(xianyun)?;
        let (folder, ingress) = (project.path(), free_port()?);
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/notes/.");
        output(Command::new("cp").arg("-r").args([example, test_images.join("registry")]).arg(folder))?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let storage = json!({"filesystem": {"rootdirectory": folder.join("registry")}});
        project.write(
            "registry.yml",
            json!({"version": "0.1", "storage": storage, "http": {"addr": address}}),
        )?;
        let mut registry = Command::new("docker-registry");
        registry
            .args(["serve", "registry.yml"])
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let registry = Registry { address, process: registry.spawn().context("cannot run docker-registry")? };
        // The stand-in images must not get into the user's own cache, so only the programs are shared.
        fs::create_dir(folder.join("cache"))?;
        for shared in ["programs", "archives"] {
            fs::create_dir_all(project.cache().join(shared))?;
            std::os::unix::fs::symlink(project.cache().join(shared), folder.join("cache").join(shared))?;
        }

        let config = fs::read_to_string(folder.join("xianyun.yaml"))?.replace("8080", &ingress.to_string());
        let manifest = fs::read_to_string(folder.join("k8s/app/api.yaml"))?;
        project.write("k8s/app/api.yaml", manifest.replace("notes/api", "notes/api:dev"))?;
        let bench = Self { project, config, ingress, registry };
        bench.configure(false)?;
        output(bench.xianyun().args(["up", "--yes"]))?;
        output(bench.xianyun().arg("deploy"))?;
        bench.write_hook()?;
        Ok(bench)
    }

    pub fn registry(&self) -> &str {
        &self.registry.address
    }

    pub fn xianyun(&self) -> Command {
        let mut command = self.project.xianyun();
        command
            .env("XIANYUN_REGISTRY_MIRROR", &self.registry.address)
            .env("XIANYUN_CACHE", self.project.path().join("cache"));
        command
    }

    /// Writes `buildah`: the same as xianyun's, run as a person would. It keeps its base images and its layers.
    fn write_hook(&self) -> Result<()> {
        let packages = fs::read_dir(self.project.cache().join("programs"))?.map(|entry| Ok(entry?.path()));
        let packages = packages.collect::<Result<Vec<PathBuf>>>()?;
        let libraries = std::env::join_paths(packages.iter().map(|package| package.join("lib")))?;
        let program = packages.iter().map(|package| package.join("bin/buildah")).find(|path| path.exists());
        let (folder, mirror) = (self.project.path().display(), &self.registry.address);
        let registries = format!(
            "unqualified-search-registries = ['docker.io']\n[[registry]]\nprefix = 'docker.io'\nlocation = '{mirror}'\ninsecure = true\n"
        );
        self.project.write("registries.conf", registries)?;
        self.project.write(
            "containers.conf",
            format!("[containers]\ndefault_ulimits = []\n[engine]\nhelper_binaries_dir = ['{folder}']\n"),
        )?;
        self.project.write("policy.json", json!({"default": [{"type": "insecureAcceptAnything"}]}))?;
        std::os::unix::fs::symlink("/bin/false", self.project.path().join("netavark"))?;
        let script = format!(
            r#"set -e
# In mounts of its own, so that buildah leaves nothing on the machine.
[ -n "$INSIDE" ] || INSIDE=1 exec unshare --mount sh "$0" "$@"
mount -t tmpfs tmpfs /var/lib
export LD_LIBRARY_PATH={libraries:?} CONTAINERS_CONF={folder}/containers.conf CONTAINERS_REGISTRIES_CONF={folder}/registries.conf
command=$1 flags=
shift
[ $command != build ] || flags='--layers --network=host --cgroup-manager=cgroupfs --ulimit=nofile=1024:1024 --ulimit=nproc=1024:1024'
exec {} --root={folder}/storage --runroot={folder}/run --storage-driver=overlay $command --quiet --signature-policy={folder}/policy.json $flags "$@"
"#,
            program.context("buildah has not been fetched")?.display()
        );
        self.project.write("buildah", script)?;
        let hook = r#"set -e
sh buildah build -t notes/api:dev api
[ "$1" = build ] && exit
rm -f api.tar
sh buildah push notes/api:dev docker-archive:api.tar:docker.io/notes/api:dev
"#;
        self.project.write("hook.sh", hook)
    }

    fn configure(&self, with_hook: bool) -> Result<()> {
        if !with_hook {
            return self.project.write("xianyun.yaml", &self.config);
        }
        ensure!(self.config.contains(API_BUILD), "examples/notes has changed");
        let config =
            self.config.replace(API_BUILD, "").replace("cluster:\n", "cluster:\n  images: [api.tar]\n");
        self.project.write("xianyun.yaml", config + "hooks: {pre_deploy: [sh hook.sh]}\n")?;
        output(self.xianyun().args(["trust", "--hooks", "--yes"])).map(drop)
    }

    /// Changes one line of the API, and gives the times until the ingress serves it and until `deploy` returns.
    fn edit(&self, client: &mut Client, mark: &str) -> Result<(Duration, Duration)> {
        let source =
            fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/notes/api/app.py"))?;
        self.project.write("api/app.py", source.replace(r#"lambda: "ok""#, &format!("lambda: {mark:?}")))?;
        let (start, port) = (Instant::now(), self.ingress);
        let answer = || {
            let mut stream = TcpStream::connect(("127.0.0.1", port))?;
            stream.set_read_timeout(Some(Duration::from_millis(200)))?;
            stream.write_all(b"GET /healthz HTTP/1.0\r\nHost: notes.test\r\n\r\n")?;
            std::io::read_to_string(stream)
        };
        let has_failed = AtomicBool::new(false);
        thread::scope(|scope| {
            let served = scope.spawn(|| {
                while !answer().is_ok_and(|page| page.ends_with(mark)) {
                    ensure!(!has_failed.load(Ordering::Relaxed), "`deploy` failed");
                    ensure!(start.elapsed() < Duration::from_secs(300), "the edit was never served");
                    thread::sleep(Duration::from_millis(50));
                }
                Ok(start.elapsed())
            });
            let call = deploy(client).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            Ok((served.join().ok().context("the poller panicked")??, call))
        })
    }

    /// The peak memory of `deploy`, and of the process that serves pulls, with very large inputs.
    fn memory(&self) -> Result<()> {
        let shell =
            |script: &str| output(Command::new("sh").args(["-ec", script]).current_dir(self.project.path()));
        shell(
            "mkdir large many; head -c 1000000000 /dev/urandom >large/data; cp $(command -v busybox) large/",
        )?;
        for index in 0..50_000 {
            let folder = self.project.path().join(format!("many/{}", index / 100));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(index.to_string()), index.to_string())?;
        }
        shell(
            r#"cp large/busybox many/; printf 'FROM scratch\nCOPY . /\n' | tee large/Dockerfile >many/Dockerfile"#,
        )?;
        shell(&format!(
            r#"tar -C large -cf layer.tar busybox data
            sum() {{ echo sha256:$(sha256sum $1 | cut -c-64); }}
            layer=$(sum layer.tar) url=http://{}/v2/library/pulled type=application/vnd.oci.image
            echo "{{\"os\": \"linux\", \"architecture\": \"amd64\", \"rootfs\": {{\"type\": \"layers\", \"diff_ids\": [\"$layer\"]}}}}" >config.json
            push() {{
                curl -fsS -T $1 "$(curl -fsS -X POST -w '%header{{location}}' $url/blobs/uploads/)&digest=$2"
                echo "{{\"mediaType\": \"$type.$3\", \"digest\": \"$2\", \"size\": $(stat -c %s $1)}}"
            }}
            curl -fsS -X PUT -H "Content-Type: $type.manifest.v1+json" $url/manifests/1 -d "{{\"schemaVersion\": 2,
                \"config\": $(push config.json $(sum config.json) config.v1+json), \"layers\": [$(push layer.tar $layer layer.v1.tar)]}}"
            rm layer.tar"#,
            self.registry.address
        ))?;

        let mut rows = Vec::new();
        for (name, what) in [
            ("pulled", "pulling a 1 GB image"),
            ("large", "building a 1 GB image"),
            ("many", "building from 50,000 files"),
        ] {
            let container =
                json!({"name": name, "image": format!("{name}:1"), "command": ["/busybox", "true"]});
            let spec = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
            self.project.write(
                "job.yaml",
                json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}),
            )?;
            let builds =
                if name == "pulled" { json!({}) } else { json!({name: {"image": name, "context": name}}) };
            let deployers = json!({name: {"manifests": ["job.yaml"], "timeout": "10m"}});
            let config = json!({"version": 1, "name": "notes", "cluster": {"network": true}, "builds": builds, "deployers": deployers});
            self.project.write("xianyun.yaml", config)?;
            let mut deploy = self.xianyun().args(["deploy", "--yes"]).stdout(Stdio::null()).spawn()?;
            let mut peak = 0.0;
            while deploy.try_wait()?.is_none() {
                peak = peak_mib(&deploy.id().to_string()).unwrap_or(peak);
                thread::sleep(Duration::from_millis(20));
            }
            ensure!(deploy.wait()?.success(), "{what} failed");
            rows.push([what.to_owned(), format!("{peak:.1} MiB")]);
        }
        let mirror = fs::read_to_string(self.project.path().join("home/clusters/notes/run/mirror.pid"))?;
        rows.push([
            "serving the pulled image to the node".to_owned(),
            format!("{:.1} MiB", peak_mib(&mirror).context("the mirror is gone")?),
        ]);
        report::table(["", "xianyun's peak memory"], rows);
        Ok(())
    }
}

fn peak_mib(pid: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().trim_end_matches(" kB");
    Some(kib.parse::<f64>().ok()? / 1024.0)
}
