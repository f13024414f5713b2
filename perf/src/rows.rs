//! Measures filtered questions about the rows of the embedded stats, and the disk that those rows take.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Options;
use crate::carom::Control;
use crate::links::{Links, bytes_in};
use crate::report::{print_table, spread};
use crate::traffic::Traffic;

const LINK_CLICKS: f64 = 1000.0;

/// Staged rows have gone into a file after this long.
const SETTLING: Duration = Duration::from_secs(12);

pub fn run(options: &Options) -> Result<()> {
    let links = Arc::new(Links::prepare(options, options.links)?);
    let (data, mut fleet, mut table) = (links.scratch()?.join("control"), Traffic::fleet(&links), Vec::new());
    let (mut control, mut rows) = (Control::start(options, &data, "")?, 0);
    for wanted in [options.rows / 10, options.rows] {
        let is_over = || control.clicks_counted().is_ok_and(|counted| rows + counted >= wanted);
        rows += Traffic::send(&mut fleet, &control, false, is_over)?.0;
        std::thread::sleep(SETTLING);
        // A new process shows the memory that the questions take.
        drop(control);
        control = Control::start(options, &data, "")?;
        control.server.await_rest()?;
        let all = ask(&control, "/v1/stats?via=link")?;
        ensure!(all.clicks == rows, "the rows hold {} of {rows} clicks", all.clicks);

        // By Zipf's law, the link of this rank has about that many clicks.
        let rank = rows as f64 / LINK_CLICKS / ((links.all.len() as f64).ln() + 0.58);
        let link = format!("/v1/links/{}/stats", links.all[rank as usize].0);
        for (name, path) in [
            ("One link, a filter that takes all", format!("{link}?via=link")),
            ("One link, a country and a device", format!("{link}?country=AA&device=mobile")),
            ("All links, a country and a referrer", "/v1/stats?country=AA&referrer=site-0.example".into()),
            ("All links, a device", "/v1/stats?device=mobile".into()),
            ("All links, a filter that takes all", "/v1/stats?via=link".into()),
        ] {
            let answers = (0..options.rounds).map(|_| ask(&control, &path)).collect::<Result<Vec<_>>>()?;
            table.push(vec![
                format!("{}M", rows / 1_000_000),
                name.into(),
                answers[0].clicks.to_string(),
                spread(answers.iter().map(|answer| answer.milliseconds), 0),
            ]);
        }
        println!(
            "\n{rows} rows take {:.1} bytes each. The control plane has had at most {:.0} MB since its start.",
            bytes_in(&data.join("control/clicks"))? / rows as f64,
            control.server.peak_bytes()? / 1e6
        );
    }
    print_table("Filtered questions", &["Rows", "Question", "Clicks and bots that match", "ms"], &table);
    Ok(())
}

struct Answer {
    clicks: u64,
    milliseconds: f64,
}

fn ask(control: &Control, path: &str) -> Result<Answer> {
    let began = Instant::now();
    let stats = control.call("GET", path, &Value::Null)?.into_body();
    let clicks = ["clicks", "bots"].iter().filter_map(|name| stats[name].as_u64()).sum();
    Ok(Answer { clicks, milliseconds: began.elapsed().as_secs_f64() * 1e3 })
}
