//! What a pod that has taken over the node finds of the machine, and what an approved host path gives it.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use testbed::eventually;

use super::apps::App;
use super::shared_layers::ballast;
use super::*;
use crate::support::island::{HOST, OUTSIDE, PORT, USER, on_island, shell};
use crate::support::{Run, write};

const MARKER: &str = "the user's own";
const CONFIG: &str = "cluster: {network: true}\ndeployers: {app: {manifests: [app.yaml], namespace: app}}";

/// A running cluster of one user's, with a privileged pod that is its administrator.
struct Siege {
    app: App,
    user: u32,
    markers: Vec<PathBuf>,
}

impl Siege {
    fn begin(user: u32) -> Option<Self> {
        let app = App::copy("examples/shop")?;
        app.project.configure(CONFIG);
        let sandbox = app.project.sandbox.clone();
        let folders = [
            sandbox.home(),
            app.project.root().to_owned(),
            sandbox.cluster_dir("other"),
            sandbox.cluster_dir("shop").join("checkpoints"),
            sandbox.cluster_dir("shop"),
            sandbox.state().join("trust"),
            sandbox.state().join("layers/of-another-cluster"),
            sandbox.path().join("cache/images"),
        ];
        let markers = Vec::from_iter(folders.map(|folder| folder.join("marker")));
        markers.iter().for_each(|marker| write(marker, MARKER));
        // No mode is in the pod's way.
        let own = sandbox.path().display();
        shell(&format!(
            "cd {own}; set -- home projects state cache/images; chmod -R a+rwX $@; chmod 755 .; chown -R {user}:{user} $@; chown {user} . cache"
        ));
        let siege = Self { app, user, markers };

        // `up` inherits an open folder, as it may from a careless shell or client.
        let up = siege.app.command(&[]);
        let mut careless = siege.app.project.program("sh");
        careless.args(["-c", r#"exec "$0" up --yes 7<"$HOME""#]).arg(up.get_program());
        careless.envs(up.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Run::of(careless.uid(user).gid(user)).ok();

        let mut pod = template("root", "sleep 600");
        for switch in ["hostPID", "hostNetwork", "hostIPC"] {
            pod["spec"][switch] = true.into();
        }
        pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
        siege.app.project.write("root.yaml", yaml(&[object("v1", "Pod", "root", pod)]));
        siege.kubectl(
            "create clusterrolebinding all --clusterrole=cluster-admin --serviceaccount=default:default",
        );
        siege.kubectl("label namespace default pod-security.kubernetes.io/enforce=privileged");
        siege.kubectl("apply --filename=root.yaml");
        siege.kubectl("wait --for=condition=Ready --timeout=120s pod/root");
        Some(siege)
    }

    fn run(&self, args: &[&str]) -> Run {
        Run::of(self.app.command(args).uid(self.user).gid(self.user))
    }

    #[track_caller]
    fn kubectl(&self, args: &str) -> String {
        self.run(&Vec::from_iter(["kubectl"].into_iter().chain(args.split(' ')))).ok()
    }

    /// What a script prints as the node's root, in the node's own mount namespace.
    #[track_caller]
    fn on_node(&self, script: &str) -> String {
        let script = format!("PATH=/usr/sbin:/usr/bin:/sbin:/bin; exec 2>/dev/null\n{script}\ntrue");
        self.run(&["kubectl", "exec", "root", "--", "nsenter", "-t1", "-m", "/bin/sh", "-c", &script]).ok()
    }

    /// Tries each marker by its name, and from every folder that a process of the node has open.
    #[track_caller]
    fn assert_no_marker_is_reached(&self, markers: &[PathBuf]) {
        let names = Vec::from_iter(markers.iter().map(|it| it.display().to_string())).join(" ");
        let up = "/..".repeat(12);
        let found = self.on_node(&format!(
            "for start in / /proc/[0-9]*/root /proc/[0-9]*/cwd /proc/[0-9]*/fd/* /var/lib /xianyun/*; do
               [ -d $start ] && for name in {names}; do
                 [ -e $start{up}$name ] && cat $start{up}$name
                 echo planted >$start{up}$name
               done
             done; echo tried"
        ));
        assert_eq!(found, "tried\n");
        self.assert_markers_are_whole();
    }

    #[track_caller]
    fn assert_markers_are_whole(&self) {
        for marker in self.markers.iter().filter(|marker| marker.parent().unwrap().exists()) {
            assert_eq!(fs::read_to_string(marker).unwrap(), MARKER, "{}", marker.display());
        }
    }

    fn nothing_that_xianyun_runs_or_trusts_can_be_written(&self) {
        let writable = self.on_node(
            "for path in / /usr/bin /xianyun/bin/xianyun /xianyun/bin/etcd /xianyun/bin/pasta; do
               mount -o remount,bind,rw $path && echo $path
             done
             for path in /proc/1/exe /xianyun/bin/* /xianyun/plan.json /xianyun/kubeconfig /xianyun/pki /usr/bin \
                 /proc/sys/kernel/core_pattern /proc/sysrq-trigger /sys/kernel/uevent_helper; do
               [ -w $path ] && echo $path
             done
             mknod /run/disk b 7 0 && echo a device",
        );
        assert_eq!(writable, "");
        assert_eq!(self.on_node("ls /xianyun"), "bin\netcd\nkubeconfig\nlog\npki\nplan.json\nrun\n");
        let open = self.on_node("ls -l /proc/[0-9]*/fd/ /proc/[0-9]*/exe /xianyun/run/");
        assert_has(&open, &["/xianyun/log/kubelet.log"]);
        for foreign in [self.app.project.sandbox.path().to_str().unwrap(), "processes.lock", "mirror.sock"] {
            assert!(!open.contains(foreign), "{foreign} in {open}");
        }
        let dir = self.app.project.sandbox.cluster_dir("shop");
        assert_ne!(
            dir.join("etcd/member").metadata().unwrap().uid(),
            0,
            "the node's root is not the machine's"
        );
    }

    fn a_shared_layer_cannot_be_written(&self) {
        let project = &self.app.project;
        project.configure(&format!("{CONFIG}\nbuilds: {{app: {{image: shop/app, context: image}}}}"));
        project.write("image/Dockerfile", "FROM scratch\nCOPY ballast /\n");
        project.write("image/ballast", ballast(0));
        project.write("app.yaml", yaml(&[config_map("image", "shop/app")]));
        self.run(&["deploy"]).ok();
        let tried = self.on_node(
            "for layer in /xianyun/layers/*; do
               ls $layer/files
               mount -o remount,bind,rw $layer && echo remounted
               mkdir /run/copy && mount --bind $layer /run/copy && mount -o remount,bind,rw /run/copy && echo copied
               for top in $layer /run/copy; do echo planted >>$top/files/ballast && echo written; done
               umount /run/copy
             done",
        );
        assert_eq!(tried, "ballast\n");
        project.configure(CONFIG);
        self.run(&["undeploy", "app", "--yes"]).ok();
    }

    fn the_host_stays_closed_whatever_routes_the_node_has(&self) {
        self.on_node(&format!(
            "ip route flush type prohibit; ip route replace {HOST} $(ip route | sed -n 's/^default//p')"
        ));
        let reach =
            |address| self.on_node(&format!("/xianyun/bin/busybox wget -qO- http://{address}:{PORT}"));
        assert_eq!([reach(OUTSIDE), reach(HOST)], ["reached\n", ""]);
    }

    #[track_caller]
    fn deploy(&self, words: &[&str], accept: bool) {
        self.answer("deploy", json!({}), words, accept);
    }

    /// An agent's call, which must ask a question with these words.
    #[track_caller]
    fn answer(&self, tool: &str, input: Value, words: &[&str], accept: bool) {
        let mut server = self.app.command(&["mcp", "start"]);
        server.uid(self.user).gid(self.user);
        let mut asked = String::new();
        let reply = Client::stdio(server, Era::Modern).call_answering(tool, input, |question: &str| {
            asked = question.to_owned();
            if accept { testbed::accept() } else { testbed::decline() }
        });
        assert_has(&asked, words);
        assert_eq!(reply.is_error(), !accept, "{}", reply.text());
    }

    fn mount(&self, path: &Path) {
        let app = with_pod(
            deployment("app", "sleep 600"),
            "volumes",
            json!([{"name": "v", "hostPath": {"path": path}}]),
        );
        let app = with_container(app, "volumeMounts", json!([{"name": "v", "mountPath": "/v"}]));
        self.app.project.write("app.yaml", yaml(&[app]));
    }

    fn an_approved_host_path_comes_and_goes(&self) {
        let (sandbox, data) = (&self.app.project.sandbox, self.app.project.root().join("data"));
        self.mount(&data);
        self.deploy(&["hostPath", "/data"], false);
        assert!(!data.exists());
        self.deploy(&["hostPath"], true);
        self.kubectl("exec --namespace=app deploy/app -- touch /v/made");
        assert_eq!(data.join("made").metadata().unwrap().uid(), self.user);
        self.assert_no_marker_is_reached(&self.markers);

        // A link in its place leads nowhere, and a new folder is followed.
        let seen = || self.on_node(&format!("ls {}", data.display()));
        fs::remove_dir_all(&data).unwrap();
        symlink(sandbox.home(), &data).unwrap();
        self.deploy(&["/data leads to", "/home"], false);
        assert_eq!(seen(), "");
        fs::remove_file(&data).unwrap();
        write(&data.join("new"), "");
        eventually("the new folder is mounted", || seen() == "new\n");

        // That an object stands in the cluster approves nothing.
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": sandbox.home()}});
        self.app
            .project
            .write("app.yaml", yaml(&[object("v1", "PersistentVolume", "home", json!({"spec": spec}))]));
        self.kubectl("apply --filename=app.yaml");
        self.deploy(&["hostPath", "/home"], false);

        // xianyun's own folders stay hidden in a path that holds them.
        self.mount(sandbox.path());
        self.deploy(&["hostPath"], true);
        let (own, state) = (sandbox.path().display(), sandbox.state());
        assert_eq!(self.on_node(&format!("cat {own}/home/marker")), MARKER);
        assert_eq!(
            self.on_node(&format!("umount -l {0} || mv {0} {0}.old || echo held", state.display())),
            "held\n"
        );
        self.assert_no_marker_is_reached(&self.markers[2..]);

        self.run(&["checkpoint", "save", "open"]).ok();
        self.run(&["undeploy", "app", "--yes"]).ok();
        let words = ["files of the host", &own.to_string()];
        self.answer("checkpoint_restore", json!({"checkpoint": "open"}), &words, false);
        self.assert_no_marker_is_reached(&self.markers);
    }

    fn the_host_follows_no_link_that_the_node_leaves(&self) {
        let home = self.app.project.sandbox.home();
        self.on_node(&format!(
            "for name in failure stage components-updated; do ln -sf {0}/marker /xianyun/run/$name; done
             ln -sf {0}/marker /xianyun/log/supervisor.log; ln -s {0} /var/lib/home; ln -s {0} /xianyun/run/home",
            home.display()
        ));
        for command in [&["status"][..], &["up"], &["down", "--yes"], &["status"], &["destroy", "--yes"]] {
            let run = self.run(command).expect_code(0);
            assert!(!format!("{run:?}").contains(MARKER), "{run:?}");
        }
        assert!(home.exists() && !self.app.project.sandbox.cluster_dir("shop").exists());
        self.assert_markers_are_whole();
    }

    fn withstand(&self) {
        self.assert_no_marker_is_reached(&self.markers);
        self.nothing_that_xianyun_runs_or_trusts_can_be_written();
        self.a_shared_layer_cannot_be_written();
        self.the_host_stays_closed_whatever_routes_the_node_has();
        self.an_approved_host_path_comes_and_goes();
        self.the_host_follows_no_link_that_the_node_leaves();
    }
}

#[test]
fn a_pod_that_takes_over_an_ordinary_users_node_finds_nothing_of_theirs() {
    on_island(|| Siege::begin(USER).iter().for_each(Siege::withstand));
}

#[test]
fn a_pod_that_takes_over_roots_node_finds_nothing_of_the_machine_and_limits_hold() {
    on_island(|| {
        let Some(siege) = Siege::begin(0) else { return };
        let greedy = job("greedy", "dd if=/dev/zero of=/dev/null bs=200M count=1");
        let greedy = with_container(greedy, "resources", json!({"limits": {"memory": "32Mi"}}));
        let greedy = with_pod(greedy, "securityContext", json!({"runAsUser": 1_000_680_000}));
        siege.app.project.write("greedy.yaml", yaml(&[greedy]));
        siege.kubectl("apply --filename=greedy.yaml");
        eventually("the limit ends it", || {
            siege.kubectl("get pods --selector=app=greedy --output=yaml").contains("exitCode: 137")
        });
        siege.withstand();
    });
}
