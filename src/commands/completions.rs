//! `completions`.

use anyhow::Result;
use clap_complete::Shell;

use super::server;
use crate::session::Session;

pub fn command(session: &Session, shell: Shell) -> Result<()> {
    // Written in one piece, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut server::builder().command(), "xianyun", &mut script);
    session.print(&script)
}
