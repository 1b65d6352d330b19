//! A kubeconfig's credential plugin. kube would run it three times for each client, on the
//! server's own input, and never renew a certificate.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use crate::sys::{files, spawn};

/// Long enough for a login in a browser.
const TIMEOUT: Duration = Duration::from_secs(180);

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    expiration_timestamp: Option<String>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Credentials {
    /// Runs the plugin. At a terminal it may ask the person there.
    pub async fn from_plugin(plugin: &ExecConfig) -> Result<Self> {
        let name = plugin.command.as_deref().context("the credential plugin has no command")?;
        let is_interactive =
            io::stdin().is_terminal() && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
        ensure!(
            is_interactive || plugin.interactive_mode != Some(ExecInteractiveMode::Always),
            "the credential plugin {name} needs a terminal, and there is none"
        );
        let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if plugin.provide_cluster_info {
            request["spec"]["cluster"] = serde_json::to_value(&plugin.cluster)?;
        }
        let variables = plugin.env.iter().flatten();
        let mut command = spawn::command(name);
        command
            .args(plugin.args.iter().flatten())
            .envs(std::env::var_os("KUBECONFIG").map(|value| ("KUBECONFIG", value)))
            .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdout(Stdio::piped())
            .stderr(if is_interactive || io::stderr().is_terminal() {
                Stdio::inherit()
            } else {
                Stdio::piped()
            });
        spawn::share_terminal(&mut command);
        if is_interactive {
            command.stdin(Stdio::inherit()).process_group(rustix::process::getpgrp().as_raw_nonzero().get());
        }
        let child = command.spawn().map_err(|error| {
            let hint = plugin.install_hint.as_deref().unwrap_or("it must be on xianyun's PATH");
            anyhow!("cannot run the credential plugin {name}: {error}; {hint}")
        })?;
        let output = tokio::time::timeout(TIMEOUT, child.wait_with_output()).await.map_err(|_| {
            anyhow!("the credential plugin {name} gave no answer in {} s", TIMEOUT.as_secs())
        })??;
        ensure!(
            output.status.success(),
            "the credential plugin {name} failed ({}): {}",
            output.status,
            files::last_lines(&output.stderr, 10)
        );
        Self::parse(&output.stdout)
            .with_context(|| format!("the credential plugin {name} gave no credentials"))
    }

    /// It has no error, which could quote a token.
    fn parse(output: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct ExecCredential {
            status: Credentials,
        }
        let ExecCredential { status } = serde_saphyr::from_slice(output).ok()?;
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let status = Self {
            token: given(status.token),
            client_certificate_data: given(status.client_certificate_data),
            ..status
        };
        (status.token.is_some() || status.client_certificate_data.is_some()).then_some(status)
    }

    pub fn expiry(&self) -> Result<Option<Timestamp>> {
        let parsed = self.expiration_timestamp.as_deref().map(str::parse).transpose();
        parsed.context("the credential plugin's expirationTimestamp is not a time")
    }

    /// Puts these in the plugin's place.
    pub fn apply(self, user: &mut AuthInfo) {
        user.exec = None;
        user.token = self.token.map(Into::into);
        if let Some(certificate) = self.client_certificate_data {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = self.client_key_data.map(|key| BASE64_STANDARD.encode(key).into());
        }
    }
}
