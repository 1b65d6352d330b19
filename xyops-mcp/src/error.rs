/// Why a command failed, in words that say what to do next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("{0}; nothing was changed")]
    Input(String),
    #[error("xyOps refused ({code}): {description}{advice}")]
    Refused { code: String, description: String, advice: String },
    #[error("{0}")]
    NoAnswer(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}. The outcome is uncertain: see whether the change was made before you repeat it")]
    Uncertain(String),
    #[error("cannot print the result: {0}")]
    Print(std::io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Refuses the input with `problem` unless `holds`.
pub fn require(holds: bool, problem: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Input(problem.into())) }
}
