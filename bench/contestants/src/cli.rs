//! The CLI that every contestant serves.

/// Defines `Cli`, with a library's own attributes on the type and on each command.
macro_rules! define_cli {
    (on_type { $($on_type:tt)* } on_command { $($on_command:tt)* }) => {
        /// A small CLI
        #[derive(clap::Parser)]
        #[command(name = "small", version = "1.0.0")]
        $($on_type)*
        enum Cli {
            /// Greet somebody
            $($on_command)*
            Greet {
                /// Whom to greet
                #[arg(long)]
                name: String,
                /// The word to use
                #[arg(long)]
                greeting: Option<String>,
            },
            /// Add two numbers
            $($on_command)*
            Add {
                /// The first number
                #[arg(long)]
                left: u32,
                /// The second number
                #[arg(long)]
                right: u32,
            },
            /// Repeat a text
            $($on_command)*
            Repeat {
                /// The text
                #[arg(long)]
                text: String,
                /// How often
                #[arg(long)]
                times: Option<u8>,
            },
            /// Count the words of a text
            $($on_command)*
            Count {
                /// The text
                #[arg(long)]
                text: String,
            },
        }

        fn run(cli: Cli) -> String {
            match cli {
                Cli::Greet { name, greeting } => {
                    format!("{}, {name}!", greeting.as_deref().unwrap_or("Hello"))
                }
                Cli::Add { left, right } => (u64::from(left) + u64::from(right)).to_string(),
                Cli::Repeat { text, times } => text.repeat(times.unwrap_or(2).into()),
                Cli::Count { text } => text.split_whitespace().count().to_string(),
            }
        }
    };
}
