//! Errors of the operating system, by name and as the C libraries and Go spell them. One in a log only
//! shows which of the failing pod's own settings to look at.

#[derive(Clone, Copy)]
pub struct Errno(&'static [&'static str]);

pub const EACCES: Errno = Errno(&["eacces", "permission denied", "eperm", "operation not permitted"]);
pub const EADDRINUSE: Errno = Errno(&["eaddrinuse", "address already in use", "address in use"]);
pub const ECONNREFUSED: Errno = Errno(&["econnrefused", "connection refused"]);
pub const EROFS: Errno = Errno(&["erofs", "read-only file system"]);

impl Errno {
    pub fn last_in(self, logs: &[String]) -> Option<&str> {
        let holds = |line: &&String| self.0.iter().any(|spelling| line.to_lowercase().contains(spelling));
        logs.iter().rfind(holds).map(String::as_str)
    }
}
