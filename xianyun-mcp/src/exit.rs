//! What a handler may return.

use std::process::ExitCode;

/// The ways for a [handler](crate::Builder::handler) to give its exit code: `()` for 0, a `u8` or an [`ExitCode`].
#[diagnostic::on_unimplemented(message = "a handler returns `()`, a `u8` or an `ExitCode`, not `{Self}`")]
pub trait Exit: sealed::Sealed {}

impl Exit for () {}
impl Exit for u8 {}
impl Exit for ExitCode {}

pub(crate) mod sealed {
    use super::ExitCode;

    pub trait Sealed {
        fn code(self) -> u8;
    }

    impl Sealed for () {
        fn code(self) -> u8 {
            0
        }
    }

    impl Sealed for u8 {
        fn code(self) -> u8 {
            self
        }
    }

    impl Sealed for ExitCode {
        /// An `ExitCode` can be compared, but not read.
        fn code(self) -> u8 {
            (0..=u8::MAX).find(|code| ExitCode::from(*code) == self).unwrap_or(1)
        }
    }
}
