//! The environment that the process was started with, whatever `main` has done to it since.
//!
//! A CLI may load `.env` from the project, which an agent can edit. Those variables must not become the
//! server's settings, and a child that inherited them would never see a later edit.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::OnceLock;

static AT_START: OnceLock<Vec<(OsString, OsString)>> = OnceLock::new();

pub(crate) fn variables() -> &'static [(OsString, OsString)] {
    AT_START.get_or_init(read)
}

/// An empty variable counts as unset.
pub(crate) fn variable(name: impl AsRef<OsStr>) -> Option<&'static OsStr> {
    let found = variables().iter().find(|(other, _)| is_same_name(other, name.as_ref()));
    found.map(|(_, value)| value.as_os_str()).filter(|value| !value.is_empty())
}

pub(crate) fn is_same_name(one: &OsStr, other: &OsStr) -> bool {
    if cfg!(windows) { one.eq_ignore_ascii_case(other) } else { one == other }
}

pub(crate) const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

pub(crate) fn home() -> Option<PathBuf> {
    // Without the variable, std asks the system for the user's entry. One that was set later would hide that.
    let of_the_user =
        || std::env::home_dir().filter(|_| std::env::var_os(HOME).is_none_or(|home| home.is_empty()));
    variable(HOME).map(PathBuf::from).or_else(of_the_user)
}

/// The kernel keeps the block that it gave the process, and `setenv` never writes to it.
#[cfg(target_os = "linux")]
fn read() -> Vec<(OsString, OsString)> {
    use std::io::Write;
    use std::os::unix::ffi::OsStrExt;

    let pair = |entry: &[u8]| {
        let equals = 1 + entry.iter().skip(1).position(|byte| *byte == b'=')?;
        Some((OsStr::from_bytes(&entry[..equals]).into(), OsStr::from_bytes(&entry[equals + 1..]).into()))
    };
    match std::fs::read("/proc/self/environ") {
        Ok(block) => block.split(|byte| *byte == 0).filter_map(pair).collect(),
        // As in an executable with file capabilities.
        Err(error) => {
            let warning = "the environment is taken as it is now, since /proc/self/environ cannot be read";
            let _ = writeln!(std::io::stderr(), "warning: {warning}: {error}");
            std::env::vars_os().collect()
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn read() -> Vec<(OsString, OsString)> {
    std::env::vars_os().collect()
}

/// Other systems keep no such block, so the loader is asked to take a copy before `main`.
#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code, reason = "`link_section` is how a function comes to run before `main`")]
mod before_main {
    // SAFETY: each section is its system's list of `extern "C" fn()` to call at start. The function only
    // allocates and reads the environment, both of which the C runtime has set up by then.
    #[used]
    #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
    #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
    #[cfg_attr(not(any(target_vendor = "apple", windows)), unsafe(link_section = ".init_array"))]
    static COPY: extern "C" fn() = copy;

    extern "C" fn copy() {
        super::variables();
    }
}
