//! How the processor time of a deploy grows with the number of objects.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::Options;
use crate::build::{output, processor_ms_of_children};
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const SIZES: [(&str, usize); 2] = [("small", 1_000), ("large", 10_000)];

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
            let before = processor_ms_of_children()?;
            output(project.xianyun().args(["deploy", name]))?;
            if round > 0 {
                samples.push(processor_ms_of_children()? - before);
            }
        }
    }
    let rows = SIZES.iter().zip(&times).map(|((_, count), time)| [count.to_string(), time.cell(0, " ms")]);
    report::table(["objects", "processor time"], rows);
    report::ratios([("10,000 / 1,000", times[1].median() / times[0].median(), AtMost(12.0))]);
    Ok(())
}
