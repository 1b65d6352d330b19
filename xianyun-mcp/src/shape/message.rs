//! Builds a compile error's text, since `format!` cannot run in a constant.

use super::Shape;

const CAPACITY: usize = 4096;

pub struct Message {
    bytes: [u8; CAPACITY],
    length: usize,
}

impl Message {
    pub(super) const fn new() -> Self {
        Self { bytes: [0; CAPACITY], length: 0 }
    }

    /// `None` if there is no mistake to report.
    pub const fn text(&self) -> Option<&str> {
        match std::str::from_utf8(self.bytes.split_at(self.length).0) {
            _ if self.length == 0 => None,
            Ok(text) => Some(text),
            Err(_) => Some("the marks have a mistake, which `assert_valid` names"),
        }
    }

    /// Starts the line of another mistake with the type or variant that it is about.
    pub(super) const fn about(&mut self, shape: &Shape) -> &mut Self {
        if self.length > 0 {
            self.say(&["\n"]);
        }
        self.name(shape)
    }

    pub(super) const fn name(&mut self, shape: &Shape) -> &mut Self {
        self.say(&["`", shape.name, "` (", shape.place, ")"])
    }

    pub(super) const fn say(&mut self, mut parts: &[&str]) -> &mut Self {
        while let [part, rest @ ..] = parts {
            self.bytes(part.as_bytes());
            parts = rest;
        }
        self
    }

    /// What does not fit is left out whole, so no character is cut.
    pub(super) const fn bytes(&mut self, part: &[u8]) -> &mut Self {
        if self.length + part.len() <= CAPACITY {
            self.bytes.split_at_mut(self.length).1.split_at_mut(part.len()).0.copy_from_slice(part);
            self.length += part.len();
        }
        self
    }
}
