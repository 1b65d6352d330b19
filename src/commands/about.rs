//! `version` and `completions`.

use anyhow::Result;
use clap_complete::Shell;
use xianyun_cli_def::reports::{ProgramVersion, VersionReport};

use crate::output::{self, Report};
use crate::session::Session;
use crate::{programs, server};

pub fn version(session: &Session) -> Result<()> {
    let programs = programs::all()
        .map(|program| ProgramVersion {
            name: program.name.to_owned(),
            version: program.version().to_owned(),
        })
        .collect();
    session.report(&VersionReport { version: env!("CARGO_PKG_VERSION").to_owned(), programs })
}

impl Report for VersionReport {
    fn render(&self) -> String {
        let programs = self.programs.iter().map(|program| [program.name.as_str(), &program.version]);
        output::table([["xianyun", self.version.as_str()]].into_iter().chain(programs))
    }
}

pub fn completions(session: &Session, shell: Shell) -> Result<()> {
    // Written in one piece, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut server::builder().command(), "xianyun", &mut script);
    session.print(&script)
}
