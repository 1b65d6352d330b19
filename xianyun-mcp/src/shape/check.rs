//! The checks that span types and crates, which run in a constant and so under `cargo check`.
//!
//! They report only what is certain. Where clap alone knows a name, the same check at start-up decides.

use super::message::Message;
use super::{Case, Class, Id, Marks, Need, Shape, Spelling, is_same};
use crate::catalog::MAX_NAME;

/// Runs `$body` for each item of a slice, since `for` cannot run in a constant.
macro_rules! each {
    ($item:pat in $slice:expr => $body:block) => {{
        let mut remaining = $slice;
        while let [$item, rest @ ..] = remaining {
            remaining = rest;
            $body
        }
    }};
}

/// A command, with the way back to the root.
#[derive(Clone, Copy)]
struct Place<'a> {
    shape: &'static Shape,
    /// Its name on the command line, unless only clap knows it.
    word: Option<&'static str>,
    above: Option<&'a Place<'a>>,
}

struct Name {
    bytes: [u8; MAX_NAME],
    length: usize,
    hash: u64,
}

struct Check<const SLOTS: usize> {
    /// A hash table of the tool names so far, each with its command.
    names: [Option<(u64, &'static Shape)>; SLOTS],
    message: Message,
}

/// The size of the table that [`check_root`] needs.
pub const fn slots(shape: &Shape) -> usize {
    let mut total = 2 + if let Some(marks) = &shape.marks { 2 * marks.also.len() } else { 0 };
    each!(nested in shape.nested => { total += slots(nested) });
    each!(variant in shape.variants => { total += 2 * variant.marks.also.len() + slots(&variant.shape) });
    total
}

pub const fn check_root<const SLOTS: usize>(root: &'static Shape) -> Message {
    let mut check = Check::<SLOTS> { names: [None; SLOTS], message: Message::new() };
    let place = Place { shape: root, word: None, above: None };
    match &root.marks {
        Some(Marks { class: Class::Exclude, .. }) => return check.message,
        Some(marks) => check.command(&place, marks, root.rename_all),
        None if root.variants.is_empty() && !holds_subcommands(root) && !root.has_unseen_arguments => {
            check
                .message
                .about(root)
                .say(&[" has no subcommands, so it needs a class; add `expose` or `gated`"]);
        }
        None => {}
    }
    if root.has_subcommand(root.server_command()) {
        check.message.about(root).say(&[
            " already has the subcommand `",
            root.server_command(),
            "`; move the server with `#[mcp(command = \"...\")]`",
        ]);
    }
    check.contents(root, &place, None);
    check.message
}

/// One handler for a whole group would be a dispatcher written by hand, in which a review can be lost.
pub const fn check_handlers(shape: &'static Shape) -> Message {
    let mut message = Message::new();
    each!(variant in shape.variants => {
        if !variant.shape.forwards && holds_subcommands(&variant.shape) {
            message.about(&variant.shape).say(&[
                " holds a type with subcommands; add `handlers` to the `#[mcp(...)]` of both, so that each subcommand gets its own handler",
            ]);
        }
    });
    if !shape.forwards && shape.variants.is_empty() && holds_subcommands(shape) {
        message.about(shape).say(&[
            " flattens a type with subcommands; add `#[mcp(handlers)]` to that field and to its type",
        ]);
    }
    message
}

impl<const SLOTS: usize> Check<SLOTS> {
    /// Checks all that `shape` adds to the command at `place`.
    const fn contents(&mut self, shape: &'static Shape, place: &Place<'_>, case: Option<Case>) {
        let case = if shape.rename_all.is_some() { shape.rename_all } else { case };
        each!(nested in shape.nested => {
            if nested.marks.is_some() {
                self.message.about(nested).say(&[" is not the root, so its class has no effect; move it to the variant"]);
            }
            if nested.command.is_some() {
                self.message.about(nested).say(&[" is not the root, so `command` has no effect; move it to the root type"]);
            }
            self.contents(nested, place, case);
        });
        each!(variant in shape.variants => {
            let (shape, marks) = (&variant.shape, &variant.marks);
            let word = match variant.spelling {
                _ if matches!(marks.class, Class::Exclude) => continue,
                Spelling::Flattened => {
                    self.ids(place, shape, marks);
                    self.contents(shape, place, case);
                    continue;
                }
                Spelling::Derived(word) if !shape.is_respelt => Some(word),
                Spelling::Literal(word) => Some(word),
                _ => None,
            };
            let below = Place { shape, word, above: Some(place) };
            self.command(&below, marks, case);
            if !shape.nested.is_empty() {
                self.contents(shape, &below, case);
            }
        });
    }

    const fn command(&mut self, place: &Place<'_>, marks: &Marks, case: Option<Case>) {
        self.ids(place, place.shape, marks);
        match need(place.shape) {
            Need::Nothing => {
                self.tool(place, marks.name, case);
                each!(further in marks.also => {
                    self.ids(place, place.shape, further);
                    self.tool(place, further.name, case);
                });
            }
            Need::Subcommand => {
                if let Some(option) = tool_option(marks) {
                    self.message.about(place.shape).say(&[
                        " only groups subcommands, so `",
                        option,
                        "` has no effect; put it on each one that it applies to",
                    ]);
                }
            }
            Need::Unknown => {}
        }
    }

    const fn tool(&mut self, place: &Place<'_>, given: Option<&str>, case: Option<Case>) {
        let mut name = Name { bytes: [0; MAX_NAME], length: 0, hash: 0xcbf2_9ce4_8422_2325 };
        let is_known = match given {
            Some(given) => name.push(given.as_bytes(), None),
            None => name.push_path(place, case),
        };
        if !is_known {
            return;
        }
        let mut slot = (name.hash % SLOTS as u64) as usize;
        while let Some((hash, first)) = self.names[slot] {
            if hash == name.hash {
                let message = self.message.about(first).say(&[" and "]).name(place.shape);
                message.say(&[" are both the tool `"]).bytes(name.bytes.split_at(name.length).0);
                message.say(&["`; rename one with `#[mcp(name = \"...\")]`"]);
                return;
            }
            slot = (slot + 1) % SLOTS;
        }
        self.names[slot] = Some((name.hash, place.shape));
    }

    const fn ids(&mut self, place: &Place<'_>, owner: &Shape, marks: &Marks) {
        each!((id, _) in marks.fixed => { self.id(place, owner, "fixed", id) });
        each!(id in marks.without => { self.id(place, owner, "without", id) });
        if let Some(only) = marks.only {
            each!(id in only => { self.id(place, owner, "only", id) });
        }
    }

    const fn id(&mut self, place: &Place<'_>, owner: &Shape, key: &str, id: &str) {
        let mut above = Some(place);
        while let Some(command) = above {
            if may_declare(command.shape, id, false) {
                return;
            }
            above = command.above;
        }
        if !may_declare(owner, id, true) {
            self.message.about(owner).say(&[
                " has no argument `",
                id,
                "`; in `",
                key,
                "(...)`, write a field's name, or its `id` if it has one",
            ]);
        }
    }
}

impl Name {
    /// The path joined by `_`. False if only clap knows it.
    const fn push_path(&mut self, place: &Place<'_>, case: Option<Case>) -> bool {
        let (Some(word), Some(above)) = (place.word, place.above) else { return false };
        (above.above.is_none() || (self.push_path(above, case) && self.push(b"_", case)))
            && self.push(word.as_bytes(), case)
    }

    /// False for a name that is too long, or whose words cannot be told by `-` and `_` alone.
    const fn push(&mut self, text: &[u8], case: Option<Case>) -> bool {
        each!(byte in text => {
            let follows_gap = self.length < MAX_NAME && self.bytes[self.length] == b'_';
            let byte = match (case, *byte) {
                _ if self.length == MAX_NAME => return false,
                (None, byte) => byte,
                (Some(Case::Snake | Case::ScreamingSnake), b'-' | b'_') => b'_',
                (Some(Case::Kebab), b'-' | b'_') => b'-',
                (Some(_), b'-' | b'_') => {
                    // Noted past the end, for the letter that takes its place.
                    self.bytes[self.length] = b'_';
                    continue;
                }
                (Some(Case::ScreamingSnake), byte @ b'a'..=b'z') => byte.to_ascii_uppercase(),
                (Some(Case::Pascal), byte @ b'a'..=b'z') if self.length == 0 => byte.to_ascii_uppercase(),
                (Some(_), byte @ b'a'..=b'z') if follows_gap => byte.to_ascii_uppercase(),
                (Some(_), byte @ (b'a'..=b'z' | b'0'..=b'9')) => byte,
                (Some(_), _) => return false,
            };
            self.bytes[self.length] = byte;
            self.length += 1;
            self.hash = ((self.hash ^ byte as u64) as u128 * 0x100_0000_01b3) as u64;
        });
        true
    }
}

const fn holds_subcommands(shape: &Shape) -> bool {
    each!(nested in shape.nested => {
        if !nested.variants.is_empty() || holds_subcommands(nested) {
            return true;
        }
    });
    false
}

const fn need(shape: &Shape) -> Need {
    let mut most = shape.needs;
    each!(nested in shape.nested => {
        let own = need(nested);
        if own as u8 > most as u8 {
            most = own;
        }
    });
    most
}

/// An option that describes one tool.
const fn tool_option(marks: &Marks) -> Option<&'static str> {
    let options = [
        ("read_only", marks.read_only),
        ("idempotent", marks.idempotent),
        ("destructive", marks.destructive),
        ("open_world", marks.open_world),
        ("stdin", marks.stdin),
        ("produces", marks.produces.is_some()),
        ("output", marks.output.is_some()),
        ("name", marks.name.is_some()),
        ("description", marks.description.is_some()),
        ("also", !marks.also.is_empty()),
    ];
    each!((option, is_set) in options.as_slice() => {
        if *is_set {
            return Some(option);
        }
    });
    None
}

/// Whether `id` is, or for all that can be seen may be, an argument of this command.
const fn may_declare(shape: &Shape, id: &str, or_subcommands: bool) -> bool {
    each!(field in shape.fields => {
        match field.id {
            Id::Known(known) if !is_same(known, id) => {}
            _ => return true,
        }
    });
    each!(flattened in shape.flattened => {
        match flattened.shape {
            Some(shape) if !may_declare(shape, id, false) => {}
            _ => return true,
        }
    });
    each!(nested in shape.nested => {
        if may_declare(nested, id, or_subcommands) {
            return true;
        }
    });
    if or_subcommands {
        each!(variant in shape.variants => {
            if may_declare(&variant.shape, id, true) {
                return true;
            }
        });
    }
    shape.has_unseen_arguments
}
