//! How the processor time of a deploy grows with the number of objects.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::Options;
use crate::build::output;
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const SIZES: [(&str, usize); 2] = [("small", 1_000), ("large", 10_000)];
/// Linux counts processor time for programs in hundredths of a second.
const TICK_MS: f64 = 10.0;

pub fn run(options: &Options, xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    let mut config = json!({"cluster": {"pods": "never"}});
    for (name, _) in SIZES {
        config["deployers"][name] = json!({"manifests": [format!("{name}.yaml")], "namespace": name});
    }
    project.configure(config)?;
    project.up()?;

    let mut times = SIZES.map(|_| Samples::default());
    // The first round creates the objects.
    for round in 0..=options.rounds {
        for ((name, count), samples) in SIZES.into_iter().zip(&mut times) {
            let object = |index| {
                format!(
                    "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{index}}}\ndata: {{round: r{round}}}\n"
                )
            };
            project.write(&format!("{name}.yaml"), (0..count).map(object).collect::<String>())?;
            let before = ticks_of_children()?;
            output(project.xianyun().args(["deploy", name]))?;
            if round > 0 {
                samples.push((ticks_of_children()? - before) * TICK_MS);
            }
        }
    }
    let rows = SIZES.iter().zip(&times).map(|((_, count), time)| [count.to_string(), time.cell(0, " ms")]);
    report::table(["objects", "processor time"], rows);
    report::ratios([("10,000 / 1,000", times[1].median() / times[0].median(), AtMost(12.0))]);
    Ok(())
}

/// `cutime` and `cstime` of proc_pid_stat(5).
fn ticks_of_children() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("/proc/self/stat has no name")?.1.split_whitespace();
    Ok(fields.skip(13).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?)
}
