//! What ties the handlers that the derive asks for to the application that supplies them.

use std::pin::Pin;

use crate::{BoxError, Review};

/// The work of one handler or review, not yet awaited.
pub type Pending<'a, T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'a>>;

/// The type that a CLI's handlers are implemented on. One is made for each run, and for each review.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has handlers, but has not named their error type",
    label = "write `impl xianyun_mcp::Application for {Self} {{ type Error = xianyun_mcp::BoxError; }}`"
)]
pub trait Application: Send + Sync {
    /// What a handler or a review fails with, such as [`BoxError`] or `anyhow::Error`.
    type Error: Into<BoxError> + Send + 'static;
}

/// How an [`Application`] prints a handler's result. One generic impl can serve every command.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how to print `{T}`",
    label = "write `impl xianyun_mcp::Report<{T}> for {Self}`, or one generic impl for all results"
)]
pub trait Report<T>: Application {
    /// Prints `report`, as JSON if the command runs as a tool, and gives the exit code.
    ///
    /// # Errors
    ///
    /// As a handler does.
    fn report(&self, report: T) -> Result<u8, Self::Error>;
}

/// A parsed command that can find its handler. `#[mcp(handlers)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no handlers",
    label = "add `#[mcp(handlers = Name)]` to it, or `#[mcp(handlers)]` if it only holds a subcommand"
)]
pub trait Dispatch<A: Application> {
    /// Calls the command's handler, [reports](Report) its result, and gives the exit code.
    fn run<'a>(self, app: &'a A) -> Pending<'a, u8, A::Error>
    where
        Self: 'a;

    /// Calls the command's review, or else that of the nearest group above it. `None` if there is none.
    fn review<'a>(&'a self, app: &'a A) -> Option<Pending<'a, Review, A::Error>>;
}

#[diagnostic::do_not_recommend]
impl<A: Application, T: Dispatch<A>> Dispatch<A> for Box<T> {
    fn run<'a>(self, app: &'a A) -> Pending<'a, u8, A::Error>
    where
        Self: 'a,
    {
        T::run(*self, app)
    }

    fn review<'a>(&'a self, app: &'a A) -> Option<Pending<'a, Review, A::Error>> {
        T::review(self, app)
    }
}

/// For the derive's code.
#[allow(missing_docs)]
pub(crate) mod private {
    use super::{Pending, Report, Review};

    #[diagnostic::on_unimplemented(
        message = "this review would never be called, because its command is not marked `review`",
        label = "add `review` to the command's `#[mcp(...)]`, or remove this method"
    )]
    pub trait Unreviewed {}

    #[diagnostic::do_not_recommend]
    impl Unreviewed for () {}

    pub fn reported<'a, A: Report<T>, T>(
        app: &'a A,
        handler: impl Future<Output = Result<T, A::Error>> + Send + 'a,
    ) -> Pending<'a, u8, A::Error> {
        Box::pin(async move { handler.await.and_then(|report| app.report(report)) })
    }

    pub fn unreported<'a, E>(handler: impl Future<Output = Result<(), E>> + Send + 'a) -> Pending<'a, u8, E> {
        Box::pin(async move { handler.await.map(|()| 0) })
    }

    pub fn reviewed<'a, E>(
        review: impl Future<Output = Result<Review, E>> + Send + 'a,
    ) -> Option<Pending<'a, Review, E>> {
        Some(Box::pin(review))
    }
}
