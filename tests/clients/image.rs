//! What can be checked of the container image without building it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use testbed::{Client, Era, HttpServer};
use walkdir::WalkDir;

use super::network::{Host, SERVER_ADDRESS};
use super::{CONFIG, TOKEN};

const DOCKERFILE: &str = include_str!("../../Dockerfile");

/// The argument of the last such instruction, which is the final stage's.
fn instruction(name: &str) -> &'static str {
    let mut lines = DOCKERFILE.lines().rev();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap()
}

#[test]
fn the_default_command_serves_another_host_without_root() {
    let Some((host, visitor)) = Host::pair() else {
        return;
    };
    let words = |name| serde_json::from_str::<Vec<String>>(instruction(name)).unwrap();
    assert_eq!(words("ENTRYPOINT"), ["xianyun-mcp"]);
    let (user, group) = instruction("USER").split_once(':').unwrap();
    let (user, group): (u32, u32) = (user.parse().unwrap(), group.parse().unwrap());
    assert_ne!(user, 0);

    // That user may have no way into the folder where the executable was built.
    let root = TempDir::new().unwrap();
    let [program, home, project] = ["xianyun-mcp", "home", "project"].map(|name| root.path().join(name));
    fs::set_permissions(root.path(), Permissions::from_mode(0o755)).unwrap();
    // Copied by another process: a file that this one has open for writing cannot be run.
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_xianyun-mcp")).arg(&program).status();
    assert!(copied.unwrap().success());
    for folder in [&home, &project] {
        fs::create_dir(folder).unwrap();
        chown(folder, Some(user), Some(group)).unwrap();
    }
    fs::write(project.join("xianyun.yaml"), CONFIG).unwrap();
    let hosts = home.join("hosts");
    fs::write(&hosts, "").unwrap();
    chown(&hosts, Some(user), Some(group)).unwrap();
    let container = || {
        let mut command = Command::new(&program);
        command.args(words("CMD")).uid(user).gid(group).current_dir(&project);
        command.env_clear().env("HOME", &home).env("XIANYUN_MCP_TOKEN", TOKEN);
        command.env("XIANYUN_HOSTS_FILE", &hosts);
        command
    };

    host.run(|| {
        let unconfigured = container().output().unwrap();
        assert!(!unconfigured.status.success());
        assert!(String::from_utf8_lossy(&unconfigured.stderr).contains("allowed_hosts"));

        let mut command = container();
        command.env("XIANYUN_MCP_ALLOWED_HOSTS", format!(r#"["{SERVER_ADDRESS}"]"#));
        let _server = HttpServer::start(command);
        let url = format!("http://{SERVER_ADDRESS}:{}/mcp", instruction("EXPOSE"));
        visitor.run(|| {
            let mut client = Client::http(&url, Some(TOKEN), Era::Modern);
            assert_eq!(client.call("status", json!({})).exit_code(), 0);
            let declined = client.call_answering("update-etc-hosts", json!({}), |_| testbed::decline());
            assert_eq!(declined.exit_code(), 1);
        });
    });
    let audit = fs::read_to_string(home.join(".local/state/xianyun/audit.jsonl")).unwrap();
    assert!(audit.contains("declined"));
}

/// Copies what `.dockerignore` admits, and returns the copied files.
fn copy_build_context(to: &Path) -> Vec<PathBuf> {
    let from = Path::new(env!("CARGO_MANIFEST_DIR"));
    let rules = include_str!("../../.dockerignore").lines();
    let mut rules = rules.filter(|line| !line.is_empty() && !line.starts_with('#'));
    assert_eq!(rules.next(), Some("*"));
    let mut files = Vec::new();
    for rule in rules {
        let path = rule.strip_prefix('!').expect("the rest only admits paths");
        for entry in WalkDir::new(from.join(path)).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                let copy = to.join(entry.path().strip_prefix(from).unwrap());
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::copy(entry.path(), &copy).unwrap();
                files.push(copy);
            }
        }
    }
    files
}

#[test]
fn the_build_context_holds_what_cargo_needs() {
    let context = TempDir::new().unwrap();
    let files = copy_build_context(context.path());

    let build = DOCKERFILE.lines().find_map(|line| line.split_once("cargo build --release "));
    let options = build.unwrap().1.split(' ').take_while(|word| *word != "\\");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--edges=no-dev", "--depth=0"]).args(options);
    let output = cargo.current_dir(context.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    for source in files.iter().filter(|file| file.extension() == Some("rs".as_ref())) {
        let text = fs::read_to_string(source).unwrap();
        for start in ["include_str!(\"", "include_bytes!(\""] {
            for name in text.split(start).skip(1).filter_map(|rest| rest.split('"').next()) {
                let admitted = source.parent().unwrap().join(name).exists();
                assert!(admitted, "{} includes {name}, which .dockerignore leaves out", source.display());
            }
        }
    }
}
