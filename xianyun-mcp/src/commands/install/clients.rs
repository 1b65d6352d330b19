//! Where each client keeps its servers, and what it wants in an entry.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde_json::{Value, json};

use super::Error;
use super::entry::Launch;
use super::setup::{Origin, Setup};
use crate::{environment, files};

/// Zed takes any longer timeout as this.
const ZED_MAX_SECONDS: u64 = 600;

#[derive(Clone, Copy)]
pub(super) enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    Opencode,
    VsCode,
    /// The `mcp.json` of a VS Code profile, which is deprecated but is all that older versions read.
    VsCodeLegacy,
    Windsurf,
    Zed,
}

impl ValueEnum for Client {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::ClaudeCode,
            Self::ClaudeDesktop,
            Self::Codex,
            Self::Cursor,
            Self::Gemini,
            Self::Opencode,
            Self::VsCode,
            Self::VsCodeLegacy,
            Self::Windsurf,
            Self::Zed,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::ClaudeCode => "claude-code",
            Self::ClaudeDesktop => "claude-desktop",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::Gemini => return Some(PossibleValue::new("gemini-cli").alias("gemini")),
            Self::Opencode => "opencode",
            Self::VsCode => "vscode",
            Self::VsCodeLegacy => "vscode-legacy",
            Self::Windsurf => "windsurf",
            Self::Zed => "zed",
        }))
    }
}

impl Client {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::VsCode | Self::VsCodeLegacy => "VS Code",
            Self::Windsurf => "Windsurf",
            Self::Zed => "Zed",
        }
    }

    pub(super) fn can_confirm(self) -> bool {
        !matches!(self, Self::ClaudeDesktop | Self::Gemini | Self::Opencode | Self::Windsurf | Self::Zed)
    }

    /// Always one of the user's own files: a project's are shared with others, and the agent can edit them.
    pub(super) fn file(self) -> Result<PathBuf, Error> {
        let home = &environment::home().filter(|home| home.is_absolute()).ok_or(Error::NoHome)?;
        let on_macos = cfg!(target_os = "macos");
        let apps = match (on_macos, cfg!(windows)) {
            (true, _) => Some(home.join("Library/Application Support")),
            (_, true) => files::user_folder(("APPDATA", "AppData/Roaming")),
            _ => files::user_folder(("XDG_CONFIG_HOME", ".config")),
        };
        let apps = apps.ok_or(Error::NoHome)?;
        Ok(match self {
            Self::ClaudeCode => folder_in("CLAUDE_CONFIG_DIR").unwrap_or(home.into()).join(".claude.json"),
            Self::ClaudeDesktop => {
                packaged_claude().unwrap_or(apps.join("Claude")).join("claude_desktop_config.json")
            }
            Self::Codex => folder_in("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml"),
            Self::Cursor => home.join(".cursor").join("mcp.json"),
            Self::Gemini => {
                folder_in("GEMINI_CLI_HOME").unwrap_or(home.into()).join(".gemini").join("settings.json")
            }
            Self::Opencode => {
                let folder =
                    files::user_folder(("XDG_CONFIG_HOME", ".config")).ok_or(Error::NoHome)?.join("opencode");
                Some(folder.join("opencode.jsonc"))
                    .filter(|file| file.exists())
                    .unwrap_or(folder.join("opencode.json"))
            }
            Self::Windsurf => home.join(".codeium").join("windsurf").join("mcp_config.json"),
            Self::VsCode => {
                folder_in("COPILOT_HOME").unwrap_or(home.join(".copilot")).join("mcp-config.json")
            }
            Self::VsCodeLegacy => apps.join("Code").join("User").join("mcp.json"),
            Self::Zed if on_macos => home.join(".config/zed/settings.json"),
            Self::Zed => apps.join(if cfg!(windows) { "Zed" } else { "zed" }).join("settings.json"),
        })
    }

    /// The keys of the part of [`Self::file`] that applies to this project alone, if it has one.
    pub(super) fn project_keys(self, folder: &Path) -> Vec<String> {
        let Self::ClaudeCode = self else { return Vec::new() };
        let project = repository(folder).unwrap_or(folder.into());
        vec!["projects".into(), project.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")]
    }

    pub(super) fn servers_key(self) -> &'static str {
        match self {
            Self::ClaudeCode
            | Self::ClaudeDesktop
            | Self::Cursor
            | Self::Gemini
            | Self::VsCode
            | Self::Windsurf => "mcpServers",
            // The form of opencode 1, which opencode 2 reads too.
            Self::Opencode => "mcp",
            Self::Codex => "mcp_servers",
            Self::VsCodeLegacy => "servers",
            Self::Zed => "context_servers",
        }
    }

    pub(super) fn variables_key(self) -> &'static str {
        if let Self::Opencode = self { "environment" } else { "env" }
    }

    pub(super) fn command_fields(self, command: &str, arguments: &[String]) -> Vec<(&'static str, Value)> {
        match self {
            Self::Opencode => vec![("command", json!([&[command.to_owned()], arguments].concat()))],
            _ => vec![("command", json!(command)), ("args", json!(arguments))],
        }
    }

    pub(super) fn fields(self, launch: &Launch, setup: &Setup) -> Vec<(&'static str, Value)> {
        let mut fields = Vec::new();
        if matches!(self, Self::ClaudeCode | Self::Cursor | Self::VsCode | Self::VsCodeLegacy) {
            fields.push(("type", json!("stdio")));
        } else if let Self::Opencode = self {
            fields.push(("type", json!("local")));
        }
        fields.extend(self.command_fields(&launch.command, &launch.arguments(&setup.settings)));
        if let Self::VsCode = self {
            fields.push(("tools", json!(["*"])));
        }
        fields.extend(self.timeout(setup.longest_call).map(|(key, limit)| (key, limit.into())));
        if !setup.variables.is_empty() {
            fields.push((
                self.variables_key(),
                setup.variables.iter().map(|each| (&*each.name, &*each.value)).collect(),
            ));
        }
        fields
    }

    /// The key and the value that keep a client from giving up on a call before the server does.
    pub(super) fn timeout(self, longest_call: Duration) -> Option<(&'static str, u64)> {
        let seconds = longest_call.as_secs_f64().ceil() as u64;
        match self {
            Self::Codex => Some(("tool_timeout_sec", seconds)),
            // Milliseconds, which a JavaScript timer holds in 31 bits.
            Self::Gemini | Self::Opencode | Self::VsCode => {
                Some(("timeout", seconds.saturating_mul(1000).min(i32::MAX as u64)))
            }
            Self::Zed => Some(("timeout", seconds.min(ZED_MAX_SECONDS))),
            // Claude Code waits for more than a day. The others have no such key.
            Self::ClaudeCode | Self::ClaudeDesktop | Self::Cursor | Self::VsCodeLegacy | Self::Windsurf => {
                None
            }
        }
    }

    /// Fails if the client would expand part of the entry as a variable, and so start something else.
    pub(super) fn check_literal(self, launch: &Launch, setup: &Setup) -> Result<(), Error> {
        let markers: &[_] = match self {
            Self::ClaudeCode | Self::Cursor | Self::VsCodeLegacy | Self::Windsurf => &["${"],
            Self::Gemini | Self::VsCode => &["$"],
            Self::Opencode => &["{env:", "{file:"],
            Self::ClaudeDesktop | Self::Codex | Self::Zed => &[],
        };
        markers.iter().try_for_each(|marker| self.check_free_of(marker, launch, setup))
    }

    fn check_free_of(self, marker: &'static str, launch: &Launch, setup: &Setup) -> Result<(), Error> {
        let path = [&launch.command, &launch.folder].into_iter().find(|path| path.contains(marker)).cloned();
        let setting =
            setup.settings.iter().any(|word| word.contains(marker)).then(|| "the settings".to_owned());
        // In `--env NAME=VALUE` it is the user's way to keep a secret out of the file.
        let mut copied = setup.variables.iter().filter(|variable| variable.origin != Origin::Given);
        let variable = copied.find(|variable| variable.value.contains(marker));
        match path.or(setting).or(variable.map(|variable| format!("the value of `{}`", variable.name))) {
            Some(place) => Err(Error::WouldExpand { client: self.title(), marker, place }),
            None => Ok(()),
        }
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    environment::variable(variable).map(PathBuf::from)
}

/// Windows redirects the files of a packaged (MSIX) app, which then ignores those in `%APPDATA%`.
fn packaged_claude() -> Option<PathBuf> {
    let local = folder_in("LOCALAPPDATA").filter(|_| cfg!(windows))?;
    Some(local.join(r"Packages\Claude_pzs8sxrjxfjjc\LocalCache\Roaming\Claude"))
        .filter(|folder| folder.is_dir())
}

/// Claude Code files a project under its git repository, and a linked worktree under the main one.
fn repository(folder: &Path) -> Option<PathBuf> {
    let root = folder.ancestors().find(|folder| folder.join(".git").exists())?;
    let main_worktree = || {
        let link = fs::read_to_string(root.join(".git")).ok()?;
        let git_folder = root.join(link.strip_prefix("gitdir:")?.trim());
        let common = git_folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        let main = if common.ends_with(".git") { common.parent()? } else { common };
        if cfg!(unix) { main.canonicalize().ok() } else { std::path::absolute(main).ok() }
    };
    Some(main_worktree().unwrap_or(root.into()))
}
