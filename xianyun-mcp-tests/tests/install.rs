//! `mcp install` and `mcp uninstall`, under a temporary home.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Client, Era};

const WORKSHOP: &str = env!("CARGO_BIN_EXE_workshop");

const APPS: &str = match (cfg!(target_os = "macos"), cfg!(windows)) {
    (true, _) => "Library/Application Support",
    (_, true) => "AppData/Roaming",
    _ => ".config",
};

struct Home {
    _folder: TempDir,
    root: PathBuf,
}

impl Home {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = if cfg!(unix) { folder.path().canonicalize().unwrap() } else { folder.path().into() };
        fs::create_dir(root.join("shop")).unwrap();
        Self { _folder: folder, root }
    }

    fn path(&self, name: &str) -> String {
        self.root.join(name).to_str().unwrap().into()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.root.join(name).parent().unwrap()).unwrap();
        fs::write(self.root.join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        self.read(name).parse().unwrap()
    }

    /// `workshop mcp ...` in the project `shop`.
    fn mcp(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(WORKSHOP);
        testbed::isolate(&mut command, &self.root).current_dir(self.root.join("shop"));
        for variable in ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "PATH"] {
            command.env_remove(variable);
        }
        command.arg("mcp").args(arguments);
        command
    }

    #[track_caller]
    fn ok(&self, arguments: &[&str]) -> String {
        succeed(&mut self.mcp(arguments))
    }

    #[track_caller]
    fn refusal(&self, arguments: &[&str]) -> String {
        let output = self.mcp(arguments).output().unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn arguments(&self, project: &str) -> Value {
        json!(["mcp", "start", "--cwd", self.path(project)])
    }

    /// The variables that every entry gets.
    fn variables(&self) -> Value {
        let state = self.path(".local/state");
        if cfg!(windows) {
            let (data, system) = (self.path("ProgramData"), std::env::var("SYSTEMROOT").unwrap());
            json!({"USERPROFILE": self.root, "LOCALAPPDATA": state, "PROGRAMDATA": data, "SYSTEMROOT": system})
        } else {
            json!({"HOME": self.root, "XDG_STATE_HOME": state})
        }
    }
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_json_client_gets_its_own_format_in_its_own_file() {
    let home = Home::new();
    let plain =
        json!({"workshop": {"command": WORKSHOP, "args": home.arguments("shop"), "env": home.variables()}});
    let mut patient = plain.clone();
    patient["workshop"]["timeout"] = json!(600);
    let mut typed = plain.clone();
    typed["workshop"]["type"] = json!("stdio");
    let mut with_tools = typed.clone();
    with_tools["workshop"]["tools"] = json!(["*"]);
    with_tools["workshop"]["timeout"] = json!(900_000);
    let mut in_milliseconds = plain.clone();
    in_milliseconds["workshop"]["timeout"] = json!(900_000);
    let command = [WORKSHOP, "mcp", "start", "--cwd", &home.path("shop")];
    let one_list = json!({"workshop": {"type": "local", "command": command, "timeout": 900_000, "environment": home.variables()}});
    let project = home.path("shop").replace('\\', "/");
    let zed = if cfg!(windows) { "AppData/Roaming/Zed/settings.json" } else { ".config/zed/settings.json" };

    for (client, file, expected) in [
        ("claude-code", ".claude.json", json!({"projects": {project: {"mcpServers": typed}}})),
        (
            "claude-desktop",
            &format!("{APPS}/Claude/claude_desktop_config.json"),
            json!({"mcpServers": plain}),
        ),
        ("Cursor", ".cursor/mcp.json", json!({"mcpServers": typed})),
        ("vscode", ".copilot/mcp-config.json", json!({"mcpServers": with_tools})),
        ("vscode-legacy", &format!("{APPS}/Code/User/mcp.json"), json!({"servers": typed})),
        ("gemini-cli", ".gemini/settings.json", json!({"mcpServers": in_milliseconds})),
        ("opencode", ".config/opencode/opencode.json", json!({"mcp": one_list})),
        ("windsurf", ".codeium/windsurf/mcp_config.json", json!({"mcpServers": plain})),
        ("zed", zed, json!({"context_servers": patient})),
    ] {
        assert_eq!(home.ok(&["install", client, "--print"]).parse::<Value>().unwrap(), expected);
        assert!(home.ok(&["uninstall", client]).contains("has no entry"));
        assert!(!home.root.join(file).exists(), "{client}");

        let said = home.ok(&["install", client]);
        assert_eq!(home.json(file), expected);
        assert_eq!(
            said.contains("`workshop mcp approve`"),
            matches!(client, "claude-desktop" | "gemini-cli" | "opencode" | "windsurf" | "zed")
        );

        let written = home.read(file);
        assert!(home.ok(&["install", client]).contains("up to date"));
        assert_eq!(home.read(file), written);
        assert!(home.ok(&["uninstall", client]).contains("Removed `workshop`"));
        assert!(!home.read(file).contains("--cwd"), "{client}");
    }
}

#[test]
#[cfg(unix)]
fn codex_gets_a_table() {
    let home = Home::new();
    let expected = format!(
        "[mcp_servers.workshop]\ncommand = {WORKSHOP:?}\nargs = [\"mcp\", \"start\", \"--cwd\", {:?}]\n\
         tool_timeout_sec = 900\nenv = {{ HOME = {:?}, XDG_STATE_HOME = {:?} }}\n",
        home.path("shop"),
        home.root,
        home.path(".local/state")
    );
    assert_eq!(home.ok(&["install", "codex", "--print"]), expected);
    home.ok(&["install", "codex"]);
    assert_eq!(home.read(".codex/config.toml"), expected);
}

#[test]
fn the_entry_serves_the_project_from_any_folder() {
    let home = Home::new();
    let project = if cfg!(unix) { "my \"shop\" \\ 店" } else { "my shop 店" };
    fs::create_dir(home.root.join(project)).unwrap();
    home.ok(&["install", "cursor", "--cwd", &format!("../{project}/")]);

    let entry = &home.json(".cursor/mcp.json")["mcpServers"]["workshop"];
    let mut server = Command::new(entry["command"].as_str().unwrap());
    server.args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    testbed::isolate(&mut server, &home.root).current_dir(&home.root).env_remove("PATH");
    assert_eq!(Client::stdio(server, Era::Modern).call("mark", json!({"text": "here"})).exit_code(), 0);
    assert_eq!(home.read(&format!("{project}/marks")), "here\n");
}

const JSON: &str = r#"// Settings
{
    "theme":   "dark", /* for now */
    "mcpServers": {
        // Notes
        "notes": {"command": "notes", "env": {"LIMIT": 1.50e3}}, // keep
    },
}
"#;

const TOML: &str = r#"# Settings
model =   'small' # for now

[mcp_servers.notes]
command = "notes"
args = [
  "serve", # keep
]

[tui]
# theme = "dark"
"#;

#[test]
fn a_file_comes_back_exactly_as_the_user_saved_it() {
    let inline = "mcp_servers = { notes = { command = \"notes\" } }\n";
    let dotted = "mcp_servers.notes.command = \"notes\"\n";
    for (client, clean) in [("cursor", JSON), ("codex", TOML), ("codex", dotted), ("codex", inline)] {
        let crlf = clean.replace('\n', "\r\n");
        for original in [clean, &crlf, &format!("\u{feff}{crlf}"), &clean.replace("    ", "\t")] {
            let home = Home::new();
            home.write("config", original);
            home.ok(&["install", client, "--file", "../config"]);
            let installed = home.read("config");
            if clean != inline {
                let mut lines = installed.split_inclusive('\n');
                let is_kept = original.split_inclusive('\n').all(|line| lines.any(|kept| kept == line));
                assert!(is_kept, "{installed}");
            }
            let crlf_lines = if original.contains('\r') { installed.lines().count() } else { 0 };
            assert_eq!(installed.matches("\r\n").count(), crlf_lines, "{installed:?}");

            assert!(home.ok(&["install", client, "--file", "../config"]).contains("up to date"));
            assert_eq!(home.read("config"), installed);
            home.ok(&["uninstall", client, "--file", "../config"]);
            assert_eq!(home.read("config"), original);
        }
    }
}

#[test]
fn a_file_without_content_is_filled() {
    for (client, comment) in [("zed", "// mine"), ("codex", "# mine")] {
        for original in ["", "\u{feff}", " \r\n\r\n", comment, &format!("{comment}\n")] {
            let home = Home::new();
            home.write("config", original);
            assert!(home.ok(&["install", client, "--file", "../config"]).contains("Added"));
            assert!(
                home.ok(&["install", client, "--file", "../config"]).contains("up to date"),
                "{original:?}"
            );
            assert!(home.read("config").starts_with(original.trim()), "{original:?}");
        }
    }
}

#[test]
fn a_moved_executable_changes_only_the_command() {
    let home = Home::new();
    let (old, folder) = (json!("/old/place/workshop").to_string(), json!(home.path("shop")));
    let arguments = format!(r#"["mcp", "start", "--read-only", "--cwd", {folder}]"#);
    let mut variables = home.variables();
    variables["KEY"] = "1".into();
    let json = format!(
        r#"{{"mcpServers": {{"renamed": {{
            "command": {old}, // mine
            "args": {arguments}, "env": {variables}
        }}}}}}"#
    );
    let lines: Vec<_> =
        variables.as_object().unwrap().iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
    let toml = format!(
        "[mcp_servers.workshop]\ncommand = {old} # mine\nargs = {arguments}\ntool_timeout_sec = 5000\n\n\
         [mcp_servers.workshop.env]\n{}",
        lines.concat()
    );
    for (client, original) in [("cursor", json), ("codex", toml)] {
        home.write("config", &original);
        assert!(home.ok(&["install", client, "--file", "../config"]).contains("Updated"));
        assert_eq!(home.read("config"), original.replace(&old, &json!(WORKSHOP).to_string()));
        home.ok(&["uninstall", client, "--file", "../config"]);
        assert!(!home.read("config").contains("KEY"));
    }
}

#[test]
fn comments_around_a_removed_entry_stay() {
    let home = Home::new();
    let arguments = home.arguments("shop");
    let toml = format!(
        "[tui]\n# above\n\n[mcp_servers.workshop]\nargs = {arguments}\n\n# below\n[mcp_servers.notes]\n"
    );
    home.write(".codex/config.toml", toml);
    home.ok(&["uninstall", "codex"]);
    assert_eq!(home.read(".codex/config.toml"), "[tui]\n# above\n\n# below\n[mcp_servers.notes]\n");

    let json =
        format!("{{\"mcpServers\": {{\n// above\n\"workshop\": {{\"args\": {arguments}}}\n// below\n}}}}");
    home.write(".cursor/mcp.json", json);
    home.ok(&["uninstall", "cursor"]);
    assert_eq!(home.read(".cursor/mcp.json"), "{\"mcpServers\": {\n// above\n// below\n}}");
}

#[test]
fn a_broken_file_is_refused_and_left_alone() {
    let deep = "[".repeat(100_000);
    let cases: [(&str, &[u8], &str); 11] = [
        ("cursor", b"{\n\"mcpServers\": {", "line 2"),
        ("cursor", b"{\"a\": \"canary\" \"b\": 2}", "line 1"),
        ("cursor", b"{'a': 1}", "line 1"),
        ("cursor", b"[]", "JSON object"),
        ("cursor", b"{\"mcpServers\": []}", "`mcpServers` is not an object"),
        ("cursor", b"{\"mcpServers\": {}, \"mcpServers\": {}}", "given twice"),
        ("cursor", b"{\"mcpServers\": {\"a\": {}, \"a\": {}}}", "`a` is given twice"),
        ("cursor", b"\xff\xfe{\0}\0", "UTF-8"),
        ("cursor", deep.as_bytes(), "depth"),
        ("codex", b"a = 1\ntoken = \"canary", "line 2"),
        ("codex", b"[[mcp_servers]]", "`mcp_servers` is not a table"),
    ];
    let home = Home::new();
    for (client, original, cause) in cases {
        home.write("config", original);
        for command in ["install", "uninstall"] {
            let refusal = home.refusal(&[command, client, "--file", &home.path("config")]);
            assert!(refusal.contains(cause) && refusal.contains(&home.path("config")), "{refusal}");
            assert!(!refusal.contains("canary"), "{refusal}");
            assert_eq!(fs::read(home.root.join("config")).unwrap(), original);
        }
    }
}

#[test]
fn projects_stand_side_by_side() {
    let home = Home::new();
    let projects = [("shop", "workshop"), ("a/my app", "workshop-my-app"), ("b/my app", "workshop-my-app-2")];
    for (project, _) in projects {
        home.write(&format!("{project}/file"), "");
        home.ok(&["install", "cursor", "--cwd", &home.path(project)]);
    }
    let servers = || home.json(".cursor/mcp.json")["mcpServers"].as_object().unwrap().clone();
    for (project, name) in projects {
        let folder = servers()[name]["args"][3].clone();
        assert_eq!(Path::new(folder.as_str().unwrap()), home.root.join(project));
    }

    home.ok(&["uninstall", "cursor"]);
    assert!(home.ok(&["install", "cursor", "--cwd", "../b/my app"]).contains("`workshop-my-app-2`"));
    fs::remove_dir_all(home.root.join("a")).unwrap();
    home.ok(&["uninstall", "cursor", "--cwd", &home.path("a/my app")]);
    assert_eq!(servers().keys().collect::<Vec<_>>(), ["workshop-my-app-2"]);
    home.ok(&["uninstall", "cursor", "--name", "workshop-my-app-2"]);
    assert!(servers().is_empty());
}

#[test]
fn other_servers_are_never_replaced_or_removed() {
    let home = Home::new();
    let others = json!({"mcpServers": {
        "workshop": {"url": "https://workshop.example/mcp"},
        "workshop-pro": {"command": "/bin/workshop-pro", "args": home.arguments("shop")},
    }});
    home.write(".cursor/mcp.json", others.to_string());
    assert!(home.refusal(&["install", "cursor", "--name", "workshop"]).contains("is taken"));
    assert!(home.refusal(&["uninstall", "cursor", "--name", "workshop"]).contains("left alone"));
    assert!(home.ok(&["install", "cursor"]).contains("Added `workshop-shop`"));
    assert!(home.ok(&["install", "cursor", "--name", "mine"]).contains("Added `mine`"));
    home.ok(&["uninstall", "cursor"]);
    assert_eq!(home.json(".cursor/mcp.json"), others);
}

#[test]
fn what_a_client_would_misread_is_refused() {
    let home = Home::new();
    home.write("${HOME}/file", "");
    assert!(home.refusal(&["install", "cursor", "--cwd", "../${HOME}"]).contains("for a variable"));
    assert!(home.refusal(&["install", "cursor", "--cwd", "missing"]).contains("not a folder"));
    assert!(home.refusal(&["install", "cursor", "--cwd", "a\nb"]).contains("cannot hold the path"));
    assert!(home.refusal(&["install", "cursor", "--name", "a.b"]).contains("only letters"));
    assert!(home.refusal(&["install", "cursor", "--file", "."]).contains("not a regular file"));
    assert!(!home.root.join(".cursor").exists());
}

#[test]
fn a_clients_own_variable_moves_its_file() {
    let home = Home::new();
    for (client, variable, file) in [
        ("claude-code", "CLAUDE_CONFIG_DIR", "moved/.claude.json"),
        ("codex", "CODEX_HOME", "moved/config.toml"),
        ("vscode", "COPILOT_HOME", "moved/mcp-config.json"),
    ] {
        succeed(home.mcp(&["install", client]).env(variable, home.path("moved")));
        assert!(home.read(file).contains("--cwd"));
    }
}

#[test]
fn claude_code_files_a_project_under_its_main_repository() {
    let home = Home::new();
    home.write("shop/.git/worktrees/fix/HEAD", "");
    home.write("shop/web/file", "");
    home.write("fix/.git", format!("gitdir: {}\n", home.path("shop/.git/worktrees/fix")));
    home.ok(&["install", "claude-code", "--cwd", "web"]);
    home.ok(&["install", "claude-code", "--cwd", "../fix"]);
    let projects = &home.json(".claude.json")["projects"];
    let servers = projects[home.path("shop").replace('\\', "/")]["mcpServers"].as_object().unwrap();
    assert_eq!(servers.keys().collect::<Vec<_>>(), ["workshop", "workshop-fix"]);
}

#[test]
#[cfg(unix)]
fn links_and_permissions_are_kept() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    let home = Home::new();
    let (link, real) = (home.root.join(".cursor/mcp.json"), home.root.join("dotfiles/cursor.json"));
    let set_mode = |mode| fs::set_permissions(&real, fs::Permissions::from_mode(mode)).unwrap();
    fs::create_dir(home.root.join(".cursor")).unwrap();
    symlink("../dotfiles/cursor.json", &link).unwrap();
    home.ok(&["install", "cursor"]);
    let first = fs::metadata(&real).unwrap();
    assert_eq!(first.mode() & 0o777, 0o600);

    set_mode(0o444);
    assert!(home.refusal(&["uninstall", "cursor"]).contains("read-only"));
    set_mode(0o640);
    home.ok(&["uninstall", "cursor"]);
    let second = fs::metadata(&real).unwrap();
    assert_eq!(second.mode() & 0o777, 0o640);
    assert_ne!(second.ino(), first.ino(), "the file is replaced, never written in place");
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(home.root.join("dotfiles")).unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn a_link_on_the_path_is_preferred_to_its_target() {
    let home = Home::new();
    home.write("other/workshop", "");
    std::os::unix::fs::symlink(WORKSHOP, home.root.join("workshop")).unwrap();
    let path = format!("{}:{}", home.path("other"), home.root.display());
    succeed(home.mcp(&["install", "cursor"]).env("PATH", path));
    assert_eq!(home.json(".cursor/mcp.json")["mcpServers"]["workshop"]["command"], home.path("workshop"));
}
