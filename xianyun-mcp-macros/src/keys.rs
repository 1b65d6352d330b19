//! Which `#[mcp(...)]` keys stand where, and what to say about one that does not.

pub(crate) const CLASSES: &[&str] = &["expose", "gated", "exclude"];
const OPTIONS: &[&str] = &[
    "read_only",
    "idempotent",
    "destructive",
    "open_world",
    "review",
    "in_process",
    "name",
    "description",
    "consequence",
    "timeout",
    "output",
    "produces",
    "stdin",
    "fixed",
    "without",
    "only",
];
/// Keys about a whole type, which say nothing of its class.
pub(crate) const TYPE_KEYS: &[&str] = &["command", "rename_all", "root", "handlers"];
const ARGUMENT_KEYS: &[&str] =
    &["exclude", "fixed", "secret", "unlogged", "unlogged_after", "description", "foreign", "handlers"];

/// What an attribute stands on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Struct,
    Enum,
    Variant,
    /// The inside of `also(...)`.
    Also,
    Argument,
    TupleField,
}

impl Place {
    pub(crate) fn keys(self) -> Vec<&'static str> {
        match self {
            Self::Struct => [CLASSES, OPTIONS, &["also"], TYPE_KEYS].concat(),
            Self::Enum => TYPE_KEYS.to_vec(),
            Self::Variant => [CLASSES, OPTIONS, &["also", "handlers"]].concat(),
            Self::Also => [&["expose", "gated"], OPTIONS].concat(),
            Self::Argument => ARGUMENT_KEYS.to_vec(),
            Self::TupleField => vec!["foreign"],
        }
    }

    /// Why `key` cannot stand here, and where it can.
    pub(crate) fn refuse(self, key: &str) -> String {
        let marks_a_command = Self::Variant.keys().contains(&key);
        match self {
            Self::TupleField => {
                format!("`{key}` goes on the variant, or on the fields of the type that it holds")
            }
            Self::Enum if marks_a_command => {
                format!(
                    "`{key}` goes on each variant, not on the enum, so that a new one cannot go unreviewed"
                )
            }
            Self::Also if key == "exclude" => {
                "`also` makes a tool, so it takes `expose` or `gated`".to_owned()
            }
            Self::Also if key == "also" => {
                "`also` does not nest; write the next one beside this one".to_owned()
            }
            _ if key == "command" => {
                "`command` names the server's subcommand; move it to the root type".to_owned()
            }
            _ if key == "root" => "`root` goes on the type that `main` parses; move it there".to_owned(),
            _ if key == "handlers" => "`handlers` goes on a struct or an enum; move it there".to_owned(),
            _ if key == "rename_all" => "`rename_all` goes on a struct or an enum; move it there".to_owned(),
            Self::Argument if marks_a_command => format!(
                "`{key}` marks a command; move it to the variant (an argument takes {})",
                list(ARGUMENT_KEYS)
            ),
            _ if ARGUMENT_KEYS.contains(&key) => {
                format!("`{key}` marks an argument; move it to one of this command's fields")
            }
            _ => unknown(key, &self.keys()),
        }
    }
}

fn unknown(key: &str, known: &[&str]) -> String {
    let lowercase = key.to_lowercase();
    match known.iter().map(|known| (strsim::damerau_levenshtein(&lowercase, known), known)).min() {
        Some((distance, known)) if distance <= known.len().div_ceil(3) => {
            format!("unknown key `{key}`; did you mean `{known}`?")
        }
        _ => format!("unknown key `{key}`; expected one of {}", list(known)),
    }
}

pub(crate) fn list(keys: &[&str]) -> String {
    format!("`{}`", keys.join("`, `"))
}
