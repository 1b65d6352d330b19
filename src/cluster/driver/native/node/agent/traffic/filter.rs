//! The BPF program by which the kernel picks the few packets that tell how an attempt went.
//!
//! Each is taken on the caller's own link, where a Service's address is not yet, or no longer, translated.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH,
    BPF_RET, BPF_W, sock_filter,
};

use super::packet::{ACK, DNS_PORT, ICMP, RST, SYN, TCP, UDP};
use crate::cluster::driver::native::addresses::{NODE_IP, POD_NETWORK};

/// Enough for an ICMP error and the headers that it quotes.
const HEADER_BYTES: u32 = 56;

#[derive(Clone, Copy, PartialEq)]
enum To {
    Next,
    SentTcp,
    Received,
    ReceivedTcp,
    Headers,
    Whole,
    Ignore,
}

enum Line {
    Label(To),
    Do(u32, u32),
    /// A test, its operand, and where to go on if it holds and if it does not.
    If(u32, u32, To, To),
}

pub fn program() -> Vec<sock_filter> {
    use Line::{Do, If, Label};
    use To::*;
    let about_packet = |what: i32| Do(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + what) as u32);
    let is = |value: u32, yes, no| If(BPF_JEQ, value, yes, no);
    let only = |bits: u32| Do(BPF_ALU | BPF_AND, bits);
    let port = |offset| Do(BPF_LD | BPF_H | BPF_IND, offset);
    let tcp_flags = || Do(BPF_LD | BPF_B | BPF_IND, 13);
    let protocol_if_pod = |address_offset| {
        [
            Do(BPF_LD | BPF_W | BPF_ABS, address_offset),
            is(NODE_IP.to_bits(), Ignore, Next),
            only(POD_NETWORK.netmask().to_bits()),
            is(POD_NETWORK.network().to_bits(), Next, Ignore),
            Do(BPF_LD | BPF_B | BPF_ABS, 9),
        ]
    };
    let mut lines = vec![
        about_packet(libc::SKF_AD_PROTOCOL),
        is(libc::ETH_P_IP as u32, Next, Ignore),
        // A later fragment has no ports.
        Do(BPF_LD | BPF_H | BPF_ABS, 6),
        If(BPF_JSET, 0x1fff, Ignore, Next),
        Do(BPF_LDX | BPF_B | BPF_MSH, 0),
        about_packet(libc::SKF_AD_PKTTYPE),
        is(libc::PACKET_OUTGOING.into(), Received, Next),
    ];
    lines.extend(protocol_if_pod(12));
    lines.extend([
        is(TCP.into(), SentTcp, Next),
        is(UDP.into(), Next, Ignore),
        port(2),
        is(DNS_PORT.into(), Whole, Ignore),
        Label(SentTcp),
        tcp_flags(),
        only((SYN | ACK | RST).into()),
        is(SYN.into(), Headers, Ignore),
        Label(Received),
    ]);
    lines.extend(protocol_if_pod(16));
    lines.extend([
        is(TCP.into(), ReceivedTcp, Next),
        is(ICMP.into(), Headers, Next),
        is(UDP.into(), Next, Ignore),
        port(0),
        is(DNS_PORT.into(), Whole, Ignore),
        Label(ReceivedTcp),
        tcp_flags(),
        If(BPF_JSET, RST.into(), Headers, Next),
        only((SYN | ACK).into()),
        is((SYN | ACK).into(), Headers, Ignore),
    ]);
    for (label, bytes) in [(Headers, HEADER_BYTES), (Whole, u32::MAX), (Ignore, 0)] {
        lines.extend([Label(label), Do(BPF_RET, bytes)]);
    }
    assemble(&lines)
}

fn assemble(lines: &[Line]) -> Vec<sock_filter> {
    let instruction = |(index, line): (usize, &Line)| {
        let distance = |to: To| {
            let skipped = lines[index + 1..]
                .iter()
                .take_while(|it| to != To::Next && !matches!(it, Line::Label(at) if *at == to));
            skipped.filter(|it| !matches!(it, Line::Label(_))).count() as u8
        };
        match *line {
            Line::Label(_) => None,
            Line::Do(code, k) => Some(sock_filter { code: code as u16, jt: 0, jf: 0, k }),
            Line::If(test, k, yes, no) => {
                Some(sock_filter { code: (BPF_JMP | test) as u16, jt: distance(yes), jf: distance(no), k })
            }
        }
    };
    lines.iter().enumerate().filter_map(instruction).collect()
}
