//! What a captured IPv4 packet says. A pod can send anything, so nothing here trusts a length.

use std::net::Ipv4Addr;

use super::dns::Message;
use crate::k8s::traffic::ConnectError;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const DNS_PORT: u16 = 53;

const UNREACHABLE: u8 = 3;
const PORT_UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;

pub enum Packet {
    Tcp(Flow, Step),
    Dns(Message),
}

/// One connection of a pod's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub own_port: u16,
    pub to: u32,
    pub port: u16,
}

#[derive(Clone, Copy)]
pub enum Step {
    /// With its sequence number, which a retransmission repeats.
    Syn(u32),
    Accepted,
    Reset,
    Icmp(ConnectError),
}

/// The pod that sent or receives the packet, and what it means to that pod.
pub fn parse(packet: &[u8]) -> Option<(Ipv4Addr, Packet)> {
    let (protocol, source, destination, body) = split(packet)?;
    let (pod, packet) = match (protocol, body) {
        (TCP, &[a, b, c, d, s0, s1, s2, s3, _, _, _, _, _, flags, ..]) => {
            let (from_port, to_port) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
            if flags & (ACK | RST) == 0 {
                let flow = Flow { own_port: from_port, to: destination, port: to_port };
                (source, Packet::Tcp(flow, Step::Syn(u32::from_be_bytes([s0, s1, s2, s3]))))
            } else {
                let flow = Flow { own_port: to_port, to: source, port: from_port };
                (destination, Packet::Tcp(flow, if flags & RST == 0 { Step::Accepted } else { Step::Reset }))
            }
        }
        (UDP, _) => {
            let message = Message::parse(body.get(8..)?)?;
            (if message.answer.is_some() { destination } else { source }, Packet::Dns(message))
        }
        (ICMP, &[UNREACHABLE, code, ..]) if code != FRAGMENTATION_NEEDED => {
            let (TCP, _, to, &[a, b, c, d, ..]) = split(body.get(8..)?)? else { return None };
            let flow = Flow { own_port: u16::from_be_bytes([a, b]), to, port: u16::from_be_bytes([c, d]) };
            let error =
                if code == PORT_UNREACHABLE { ConnectError::Refused } else { ConnectError::Unreachable };
            (destination, Packet::Tcp(flow, Step::Icmp(error)))
        }
        _ => return None,
    };
    Some((pod.into(), packet))
}

/// The protocol, the source, the destination, and what follows the header.
fn split(packet: &[u8]) -> Option<(u8, u32, u32, &[u8])> {
    let &[first, _, _, _, _, _, _, _, _, protocol, _, _, s0, s1, s2, s3, d0, d1, d2, d3, ..] = packet else {
        return None;
    };
    let body = packet.get(usize::from(first & 0xf) * 4..)?;
    Some((protocol, u32::from_be_bytes([s0, s1, s2, s3]), u32::from_be_bytes([d0, d1, d2, d3]), body))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_bytes_make_it_panic() {
        let mut random = fastrand::Rng::with_seed(18);
        let mut understood = 0;
        for _ in 0..20_000 {
            // Small values, so that lengths and codes often make sense.
            let mut packet =
                Vec::from_iter((0..random.usize(10..120)).map(|_| random.u8(..) >> random.u8(..8)));
            (packet[0], packet[9]) = (0x45, random.choice([super::ICMP, super::TCP, super::UDP]).unwrap());
            understood += usize::from(super::parse(&packet).is_some());
        }
        assert!(understood > 1000);
    }
}
