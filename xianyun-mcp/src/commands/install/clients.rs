//! Where each client keeps its servers, and what it wants in an entry.

use std::path::{Path, PathBuf};
use std::{env, fs};

use clap::ValueEnum;
use clap::builder::PossibleValue;
use etcetera::BaseStrategy;
use serde_json::{Value, json};

use super::entry::Launch;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub(super) enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    VsCode,
    /// The `mcp.json` of a VS Code profile, which is deprecated but is all that older versions read.
    VsCodeLegacy,
    Zed,
}

impl ValueEnum for Client {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::ClaudeCode,
            Self::ClaudeDesktop,
            Self::Codex,
            Self::Cursor,
            Self::VsCode,
            Self::VsCodeLegacy,
            Self::Zed,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::ClaudeCode => "claude-code",
            Self::ClaudeDesktop => "claude-desktop",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::VsCode => "vscode",
            Self::VsCodeLegacy => "vscode-legacy",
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
            Self::VsCode | Self::VsCodeLegacy => "VS Code",
            Self::Zed => "Zed",
        }
    }

    pub(super) fn can_confirm(self) -> bool {
        !matches!(self, Self::ClaudeDesktop | Self::Zed)
    }

    /// Always one of the user's own files: a project's are shared with others, and the agent can edit them.
    pub(super) fn file(self) -> Result<PathBuf, String> {
        let folders = etcetera::base_strategy::choose_native_strategy().ok();
        let folders = folders.filter(|folders| folders.home_dir().is_absolute());
        let folders = folders.ok_or("cannot find the home folder; name the client's file with --file")?;
        let home = folders.home_dir();
        let on_macos = cfg!(target_os = "macos");
        let apps = if on_macos { folders.data_dir() } else { folders.config_dir() };
        Ok(match self {
            Self::ClaudeCode => folder_in("CLAUDE_CONFIG_DIR").unwrap_or(home.into()).join(".claude.json"),
            Self::ClaudeDesktop => {
                packaged_claude().unwrap_or(apps.join("Claude")).join("claude_desktop_config.json")
            }
            Self::Codex => folder_in("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml"),
            Self::Cursor => home.join(".cursor").join("mcp.json"),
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
            Self::ClaudeCode | Self::ClaudeDesktop | Self::Cursor | Self::VsCode => "mcpServers",
            Self::Codex => "mcp_servers",
            Self::VsCodeLegacy => "servers",
            Self::Zed => "context_servers",
        }
    }

    pub(super) fn fields(self, launch: &Launch) -> Vec<(&'static str, Value)> {
        let stdio = ("type", json!("stdio"));
        let (command, args) = (("command", json!(launch.command)), ("args", json!(launch.arguments())));
        match self {
            Self::ClaudeCode | Self::Cursor | Self::VsCodeLegacy => vec![stdio, command, args],
            Self::ClaudeDesktop | Self::Zed => vec![command, args],
            // Codex would otherwise give up on a call long before the server does.
            Self::Codex => {
                vec![command, args, ("tool_timeout_sec", json!(Settings::default().timeout.as_secs()))]
            }
            Self::VsCode => vec![stdio, command, args, ("tools", json!(["*"]))],
        }
    }

    /// Fails if the client would expand part of a path as a variable, and so serve some other folder.
    pub(super) fn check_literal(self, launch: &Launch) -> Result<(), String> {
        let variable = match self {
            Self::ClaudeCode | Self::Cursor | Self::VsCodeLegacy => "${",
            Self::VsCode => "$",
            Self::ClaudeDesktop | Self::Codex | Self::Zed => return Ok(()),
        };
        match [&launch.command, &launch.folder].into_iter().find(|path| path.contains(variable)) {
            Some(path) => Err(format!(
                "{} would take the `{variable}` in {path} for a variable; rename it",
                self.title()
            )),
            None => Ok(()),
        }
    }
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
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
