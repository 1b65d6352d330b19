//! `version`.

use xianyun_cli_def::reports::{ProgramVersion, VersionReport};

use crate::programs;
use crate::session::output::{self, Report};

pub fn command() -> VersionReport {
    let programs = programs::all()
        .map(|program| ProgramVersion {
            name: program.name.to_owned(),
            version: program.version().to_owned(),
        })
        .collect();
    VersionReport { version: env!("CARGO_PKG_VERSION").to_owned(), programs }
}

impl Report for VersionReport {
    fn render(&self) -> String {
        let programs = self.programs.iter().map(|program| [program.name.as_str(), &program.version]);
        output::table([["xianyun", self.version.as_str()]].into_iter().chain(programs))
    }
}
