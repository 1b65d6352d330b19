//! A symbolic `--chmod`, such as `u=rwX,go=rX`. There is no umask.

use anyhow::{Context, Result};

/// The mode that a file has afterwards.
pub fn apply(symbolic: &str, mode: u32, is_folder: bool) -> Result<u32> {
    let changed = symbolic.split(',').try_fold(mode, |mode, clause| apply_clause(clause, mode, is_folder));
    changed.with_context(|| format!("{symbolic:?} is no mode; write one such as 755 or u=rwX,go=rX"))
}

fn apply_clause(clause: &str, mut mode: u32, is_folder: bool) -> Option<u32> {
    const SIGNS: [char; 3] = ['+', '-', '='];
    let (who, actions) = clause.split_at(clause.find(SIGNS)?);
    let mut mask = if who.is_empty() { 0o7777 } else { 0 };
    for letter in who.chars() {
        mask |= [0o4700, 0o2070, 0o1007, 0o7777]["ugoa".find(letter)?];
    }
    for (sign, letters) in actions.matches(SIGNS).zip(actions.split(SIGNS).skip(1)) {
        let mut bits = 0;
        for letter in letters.chars() {
            bits |= match letter {
                'r' => 0o444,
                'w' => 0o222,
                'X' if !is_folder && mode & 0o111 == 0 => 0,
                'x' | 'X' => 0o111,
                's' => 0o6000,
                't' => 0o1000,
                other => ((mode >> (3 * "ogu".find(other)?)) & 0o7) * 0o111,
            };
        }
        mode = match sign {
            "+" => mode | (bits & mask),
            "-" => mode & !(bits & mask),
            _ => (mode & !mask) | (bits & mask),
        };
    }
    Some(mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbolic_mode_does_what_chmod_does() {
        for (symbolic, before, is_folder, after) in [
            ("+x", 0o644, false, 0o755),
            ("u=rwX,go=rX", 0o600, false, 0o644),
            ("u=rwX,go=rX", 0o700, false, 0o755),
            ("a=rX", 0o600, true, 0o555),
            ("g=u,o-r+w", 0o704, false, 0o772),
            ("go=,g+s,+t", 0o777, true, 0o3700),
        ] {
            assert_eq!(apply(symbolic, before, is_folder).unwrap(), after, "{symbolic}");
        }
        assert!(["x", "q+x", "u+q", "u+x,"].iter().all(|bad| apply(bad, 0, false).is_err()));
    }
}
