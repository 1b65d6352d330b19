//! The little of a DNS message that tells a lookup's outcome. The capture may have cut off its end.

use std::net::Ipv4Addr;

const A: u16 = 1;
const AAAA: u16 = 28;
const NO_SUCH_NAME: u16 = 3;
const IS_ANSWER: u16 = 0x8000;
const IS_TRUNCATED: u16 = 0x0200;
const MAX_NAME_BYTES: usize = 255;
const MAX_ADDRESSES: usize = 16;

/// A question for addresses, or its answer.
pub struct Message {
    pub id: u16,
    /// In lower case, with no dot at its end.
    pub name: String,
    pub is_for_ipv4: bool,
    pub answer: Option<Answer>,
}

#[derive(Clone, PartialEq)]
pub enum Answer {
    /// Empty if they are IPv6 addresses, or too many for a datagram.
    Found(Vec<Ipv4Addr>),
    NotFound,
    /// The server failed or refused, and the resolver may ask again.
    Failed,
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut rest = Reader(bytes);
        let (id, flags, questions, records) =
            (rest.number()?, rest.number()?, rest.number()?, rest.number()?);
        rest.take(4)?;
        let (name, kind, _class) = (rest.name()?, rest.number()?, rest.number()?);
        if questions != 1 || !matches!(kind, A | AAAA) {
            return None;
        }
        let answer = (flags & IS_ANSWER != 0).then(|| {
            let records = Vec::from_iter((0..records).map_while(|_| rest.record()).filter(|it| it.0 == kind));
            match flags & 0xf {
                0 if !records.is_empty() || flags & IS_TRUNCATED != 0 => {
                    let addresses = records.iter().filter_map(|(_, data)| <[u8; 4]>::try_from(*data).ok());
                    Answer::Found(addresses.map(Ipv4Addr::from).take(MAX_ADDRESSES).collect())
                }
                0 | NO_SUCH_NAME => Answer::NotFound,
                _ => Answer::Failed,
            }
        });
        Some(Self { id, name, is_for_ipv4: kind == A, answer })
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    /// As far as a pointer to an earlier name, which a question never has.
    fn name(&mut self) -> Option<String> {
        let mut name = Vec::new();
        while name.len() <= MAX_NAME_BYTES {
            match self.take(1)?[0] {
                length @ 1..64 => name.extend([self.take(length.into())?, b"."].concat()),
                end => {
                    self.take(usize::from(end != 0))?;
                    name.pop();
                    return Some(name.to_ascii_lowercase().escape_ascii().to_string());
                }
            }
        }
        None
    }

    /// Its type and its data.
    fn record(&mut self) -> Option<(u16, &'a [u8])> {
        let (_name, kind, _class_and_lifetime) = (self.name()?, self.number()?, self.take(6)?);
        let length = self.number()?;
        Some((kind, self.take(length.into())?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Db.x` is an alias of `y`, which has two addresses.
    const ANSWER: &[u8] = b"\0\x07\x81\x80\0\x01\0\x03\0\0\0\0\x02Db\x01x\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01\0\0\0\x05\0\x03\x01y\0\
        \x01y\0\0\x01\0\x01\0\0\0\x05\0\x04\x0a\0\0\x01\
        \xc0\x22\0\x01\0\x01\0\0\0\x05\0\x04\x0a\0\0\x02";

    #[test]
    fn an_answer_gives_the_addresses_behind_an_alias_as_far_as_it_was_captured() {
        let addresses = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];
        for (cut, count) in [(0, 2), (1, 1)] {
            let message = Message::parse(&ANSWER[..ANSWER.len() - cut]).unwrap();
            assert_eq!((message.id, &*message.name), (7, "db.x"));
            assert!(message.answer == Some(Answer::Found(addresses[..count].to_vec())));
        }
    }
}
