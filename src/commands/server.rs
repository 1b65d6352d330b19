//! xianyun as an MCP server.

use xianyun_cli_def::Cli;
use xianyun_mcp::Builder;

use crate::project::locate;
use crate::session::Session;
use crate::sys::spawn;

const INSTRUCTIONS: &str = "\
Checks your changes on this project's local Kubernetes cluster, which xianyun.yaml describes \
(`init` writes one from the repository, `config_schema` explains it).
The loop: `up` once; then edit source or manifests, and call `deploy` with verify true. That one call \
builds what changed, deploys it and gives the verdict. A failure names the cause, with the file, the \
line, a hint and the last log lines: fix that and call it again. You are done when it passes; its \
not_checked says what was not proven.
`diff` previews a deploy, and `verify` judges without deploying. `request`, `get`, `events` and `logs` look closer.
Each git worktree has its own cluster. If you move to one, name it as worktree in every call. A result's source says what was judged.
A call that changes something gives the id of a checkpoint of the state before it; `checkpoint_restore` brings that back, data included.
If a call is cut off, `status` tells what happened, and the same call again carries on.
A person must approve whatever stops or deletes things, runs a hook, or first uses the network. If they decline, do not \
look for another way.";

/// What `mcp install` copies into a client's entry: where programs, state and clusters are, and how to
/// reach the network.
const INSTALLED_VARIABLES: &str = "\
PATH XIANYUN_HOME XIANYUN_CACHE XDG_DATA_HOME XDG_CACHE_HOME XIANYUN_REGISTRY_MIRROR XIANYUN_CHECKPOINT_LIMIT \
DOCKER_HOST DOCKER_CONFIG KIND_EXPERIMENTAL_PROVIDER KUBECONFIG \
HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy SSL_CERT_FILE";

pub fn builder() -> Builder<Cli> {
    Builder::<Cli>::new()
        .instructions(INSTRUCTIONS)
        .install_env(INSTALLED_VARIABLES.split(' '))
        .default_setting("max_unconfirmed_changes", 100)
        .directory(locate::directory_for_client)
        .handlers(|cli, call| {
            spawn::tie_children();
            Ok(Session::in_process(cli, call))
        })
}
