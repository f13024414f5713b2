//! Medians, and the tables that they are printed in.

use anyhow::Result;
use sketches_ddsketch::DDSketch;

/// The value that `fraction` of `values` do not exceed.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * fraction).ceil() as usize).max(1) - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// The median, with the least and the greatest.
pub fn spread(values: impl IntoIterator<Item = f64>, decimals: usize) -> String {
    let values: Vec<f64> = values.into_iter().collect();
    let [least, middle, greatest] = [0.0, 0.5, 1.0].map(|fraction| quantile(values.iter().copied(), fraction));
    format!("{middle:.decimals$} ({least:.decimals$} to {greatest:.decimals$})")
}

pub fn milliseconds(latencies: &DDSketch, fraction: f64) -> f64 {
    latencies.quantile(fraction).ok().flatten().map_or(f64::NAN, |seconds| seconds * 1e3)
}

/// Prints a table in Markdown, ready for the manual.
pub fn print_table(title: &str, headings: &[&str], rows: &[Vec<String>]) {
    println!("\n{title}\n\n| {} |\n|{}", headings.join(" | "), "---|".repeat(headings.len()));
    rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
}

pub fn print_machine() -> Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("unknown", |(_, name)| name);
    let kernel = rustix::system::uname();
    println!(
        "{} cores of {model}, Linux {}",
        std::thread::available_parallelism()?,
        kernel.release().to_string_lossy()
    );
    Ok(())
}
