//! `iptables-restore` for any number of rules.
//!
//! In a user namespace it cannot enlarge its socket's buffer, which a few hundred rules fill. More than
//! that go in several transactions. A chain comes after those that it jumps to, and whole if it fits in one.

use std::collections::BTreeMap;
use std::io::{Seek, Write};

use anyhow::Result;

use crate::sys::spawn;

/// The buffer has 208 KiB, and kube-proxy's largest rules take about 1 KiB.
const LINES_AT_ONCE: usize = 128;
/// The kernel allows no longer series of jumps.
const MAX_DEPTH: usize = 16;

/// Gives what the program prints.
pub async fn restore(arguments: &[&str], rules: &str) -> Result<Vec<u8>> {
    let run = async |rules: &str| {
        let mut input = tempfile::tempfile_in("/run")?;
        input.write_all(rules.as_bytes())?;
        input.rewind()?;
        spawn::output(spawn::command("iptables-restore").args(arguments).stdin(input)).await
    };
    match run(rules).await {
        Err(error) if error.to_string().contains("Message too long") && arguments.contains(&"--noflush") => {
            for part in transactions(rules) {
                run(&part).await?;
            }
            Ok(Vec::new())
        }
        whole => whole,
    }
}

fn transactions(rules: &str) -> Vec<String> {
    let mut all = Vec::new();
    for section in rules.split("\nCOMMIT") {
        let mut lines = section.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let Some(table) = lines.next() else { continue };
        let mut parts: Vec<Vec<&str>> = Vec::new();
        for group in in_order(lines) {
            match parts.last_mut() {
                Some(last) if last.len() + group.len() <= LINES_AT_ONCE => last.extend(group),
                _ => parts.extend(group.chunks(LINES_AT_ONCE).map(<[_]>::to_vec)),
            }
        }
        all.extend(parts.iter().map(|lines| format!("{table}\n{}\nCOMMIT\n", lines.join("\n"))));
    }
    all
}

/// Each chain's lines, and then each deletion. A chain that is deleted is emptied once none leads to it.
fn in_order<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
    let (mut chains, mut deletions) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for line in lines {
        let mut words = line.split_whitespace();
        let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        match first {
            "-X" => drop(deletions.insert(second, line)),
            _ => chains.entry(first.strip_prefix(':').unwrap_or(second)).or_default().push(line),
        }
    }
    let target = |line: &'a str| {
        let words = Vec::from_iter(line.split_whitespace());
        words.windows(2).rfind(|pair| matches!(pair[0], "-j" | "-g")).map(|pair| pair[1])
    };
    let mut depths = BTreeMap::from_iter(chains.keys().map(|&name| (name, 0)));
    for _ in 0..MAX_DEPTH {
        for (name, lines) in &chains {
            let below = lines.iter().filter_map(|line| depths.get(target(line)?)).max();
            depths.insert(name, below.map_or(0, |depth| depth + 1));
        }
    }
    let mut chains = Vec::from_iter(chains);
    chains.sort_by_key(|(name, _)| (deletions.contains_key(name), depths[name]));
    chains.into_iter().map(|(_, lines)| lines).chain(deletions.into_values().map(|line| vec![line])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_comes_whole_after_those_that_it_jumps_to_and_deletions_come_last() {
        let many = "-A LEAF -j DROP\n".repeat(LINES_AT_ONCE - 2);
        let rules = format!(
            "*filter\n:A - [0:0]\n:GONE - [0:0]\n:LEAF - [0:0]\n:MIDDLE - [0:0]\n-X GONE\n\
             -A A -m comment --comment \"a -j b\" -j MIDDLE\n-A MIDDLE -g LEAF\n{many}COMMIT\n*nat\n:N - [0:0]\nCOMMIT\n"
        );
        assert_eq!(
            transactions(&rules),
            [
                &format!("*filter\n:LEAF - [0:0]\n{many}COMMIT\n"),
                "*filter\n:MIDDLE - [0:0]\n-A MIDDLE -g LEAF\n:A - [0:0]\n\
                 -A A -m comment --comment \"a -j b\" -j MIDDLE\n:GONE - [0:0]\n-X GONE\nCOMMIT\n",
                "*nat\n:N - [0:0]\nCOMMIT\n",
            ]
        );
    }
}
