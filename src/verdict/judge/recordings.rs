//! The rules, on recordings of real nginx, Node, Go, Java and Python programs. CONTRIBUTING.md says how
//! they are made.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use super::scene::place;
use super::{Findings, Observation, Symptom, judge};
use crate::session::output::word;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings")
}

fn recordings() -> Vec<(String, Observation)> {
    let mut all = Vec::new();
    for path in fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path()) {
        if let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".json.gz") {
            let text = std::io::read_to_string(GzDecoder::new(fs::File::open(&path).unwrap())).unwrap();
            all.push((name.to_owned(), serde_json::from_str(&text).unwrap()));
        }
    }
    all.sort_by(|one, other| one.0.cmp(&other.0));
    assert!(!all.is_empty());
    all
}

fn spell(Findings { failures, notes, .. }: &Findings) -> String {
    let mut text = String::new();
    for finding in failures {
        let _ = writeln!(text, "  {} in {}", word(&finding.problem.reason), finding.id.short());
        if let Some(cause) = &finding.cause {
            let certainty = if cause.certain { "certain" } else { "likely" };
            let _ = writeln!(
                text,
                "    {certainty}: {} {}",
                cause.object.kind,
                place(&cause.object, &cause.spot)
            );
            text.extend((!cause.hint.is_empty()).then(|| format!("    {}\n", cause.hint)));
        }
    }
    for note in notes {
        let _ = writeln!(text, "  note: {}", note.text);
        text.extend(note.about.iter().map(|(object, spot)| format!("    {}\n", place(object, spot))));
    }
    text
}

#[test]
fn each_recording_gives_its_findings() {
    let found =
        String::from_iter(recordings().iter().map(|(name, it)| format!("{name}\n{}", spell(&judge(it)))));
    let path = folder().join("findings.txt");
    if std::env::var_os("XIANYUN_TEST_RECORD").is_some() {
        fs::write(&path, &found).unwrap();
    }
    let expected = fs::read_to_string(path).unwrap();
    assert!(found == expected, "{}", similar::TextDiff::from_lines(&expected, &found).unified_diff());
}

#[test]
fn what_is_certain_does_not_depend_on_any_log() {
    let certain = |observation: &Observation| {
        Vec::from_iter(
            judge(observation).failures.into_iter().filter_map(|it| it.cause.filter(|cause| cause.certain)),
        )
    };
    let misleading =
        ["FATAL: password authentication failed", "cannot connect to stock: refused", "upstream 503 error"];
    for (name, mut observation) in recordings() {
        let expected = certain(&observation);
        for lines in [Vec::new(), misleading.map(str::to_owned).to_vec()] {
            match &mut observation.symptom {
                Symptom::Unavailable(all) => {
                    all.iter_mut().for_each(|each| each.evidence.logs.clone_from(&lines))
                }
                Symptom::Request(exchange) => {
                    exchange.logs.values_mut().for_each(|log| log.clone_from(&lines))
                }
                Symptom::None | Symptom::Logs(_) => {}
            }
            assert_eq!(certain(&observation), expected, "{name}");
        }
    }
}
