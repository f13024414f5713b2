//! Draws the contests that `stock`, `first-visits`, `redirects` and `protocols` have left in the directory.

use anyhow::{Result, ensure};
use plotters::prelude::*;

use crate::Options;
use crate::report::quantile;
use crate::standings::Standings;

const WIDTH: i32 = 760;
const LINE: i32 = 22;

/// Where the bars begin, and the longest one of each contest.
const LEFT: i32 = 140;
const BAR: f64 = 490.0;

/// Parts of the titles of contests that are about latency, or that would only repeat another's picture.
const LEFT_OUT: [&str; 6] = ["fixed rate", "burst", "Return", "a phone", "OpenSSL", "with h2load"];

const OURS: RGBColor = RGBColor(0, 114, 178);
const PEER: RGBColor = RGBColor(140, 140, 140);
const CONSTANT: RGBColor = RGBColor(205, 205, 205);

pub fn run(options: &Options) -> Result<()> {
    let mut contests = Standings::load_all(&options.directory)?;
    let is_shown = |title: &str| !LEFT_OUT.iter().any(|part| title.contains(part));
    contests.retain(|contest| contest.rows[1].name.starts_with("nginx") && is_shown(&contest.title));
    ensure!(!contests.is_empty(), "there is nothing to plot: run `redirects` or `protocols` first");
    let lines: usize = contests.iter().map(|contest| contest.rows.len() + 2).sum();
    let path = options.directory.join("performance.svg");
    let area = SVGBackend::new(&path, (WIDTH as u32, (lines as u32 + 3) * LINE as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let write =
        |text: &str, at, style| area.draw(&Text::new(text.to_owned(), at, ("sans-serif", 16, style).into_font()));
    write("Requests per CPU second, nginx = 1", (10, 10), FontStyle::Bold)?;
    let legend = "Medians, with the least and the greatest round. The pale servers know no links, and send a constant.";
    write(legend, (10, 10 + LINE), FontStyle::Normal)?;

    let mut y = 2 * LINE;
    for contest in &contests {
        write(&contest.title, (10, y + LINE), FontStyle::Bold)?;
        y += 2 * LINE;
        let spread = |row| {
            [0.0, 0.5, 1.0].map(|fraction| quantile(contest.rows[1].ratios(row, |sample| sample.cpu_us), fraction))
        };
        let longest = contest.rows.iter().map(|row| spread(row)[2]).fold(0.0, f64::max);
        for (index, row) in contest.rows.iter().enumerate() {
            let [least, middle, greatest] = spread(row).map(|ratio| LEFT + (ratio / longest * BAR) as i32);
            let colour = if index == 0 {
                OURS
            } else if row.is_constant {
                CONSTANT
            } else {
                PEER
            };
            write(&row.name, (20, y + 2), FontStyle::Normal)?;
            area.draw(&Rectangle::new([(LEFT, y), (middle, y + LINE - 6)], colour.filled()))?;
            area.draw(&PathElement::new([(least, y + LINE / 2 - 3), (greatest, y + LINE / 2 - 3)], BLACK))?;
            write(&format!("{:.2}", spread(row)[1]), (greatest + 8, y + 2), FontStyle::Normal)?;
            y += LINE;
        }
    }
    area.present()?;
    println!("\nThe plot is in {}.", path.display());
    Ok(())
}
