//! Statistics, and tables in Markdown.

use std::time::Duration;

/// One measurement, taken many times.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn push_ms(&mut self, time: Duration) {
        self.push(time.as_secs_f64() * 1000.0);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// The median with its unit and quartiles, or a dash where nothing was measured.
    pub fn cell(&self, decimals: usize, unit: &str) -> String {
        if self.0.is_empty() {
            return "-".into();
        }
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| self.quantile(share));
        format!("{median:.decimals$}{unit} ({low:.decimals$}-{high:.decimals$})")
    }

    fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }
}

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    println!();
    for row in rows {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}

pub fn ratios<'a>(ratios: impl IntoIterator<Item = (&'a str, f64, Target)>) {
    let rows = ratios.into_iter().map(|(name, ratio, target)| {
        let (target, is_met) = match target {
            Target::AtMost(bound) => (format!("at most {bound}"), ratio <= bound),
            Target::AtLeast(bound) => (format!("at least {bound}"), ratio >= bound),
        };
        [name.into(), format!("{ratio:.3}"), target, if is_met { "met" } else { "missed" }.into()]
    });
    table(["ratio", "measured", "target", "verdict"], rows);
}
