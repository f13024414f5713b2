//! A series of clicks as bars, in SVG. The style sheet gives it its colours.

use std::error::Error;

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use crate::api::stats::view::Point;
use crate::dashboard::Viewer;
use crate::dashboard::widgets::grouped;

/// Draws the chart twice, for a wide screen and for a narrow one. The labels of one that is scaled down cannot be read.
/// `before` is drawn as a line.
pub fn bars(viewer: &Viewer, series: &[Point], before: &[Point], interval: &str) -> Markup {
    let [wide, narrow] = [(1000, 260), (380, 210)]
        .map(|size| PreEscaped(draw(viewer, series, before, interval, size).unwrap_or_default()));
    html! { div.chart role="img" aria-label={ "Clicks per " (interval) } { div.for-wide { (wide) } div.for-narrow { (narrow) } } }
}

fn draw(
    viewer: &Viewer,
    bars: &[Point],
    before: &[Point],
    interval: &str,
    size: (u32, u32),
) -> Result<String, Box<dyn Error>> {
    let (highest, places) =
        (bars.iter().chain(before).map(|bar| bar.clicks).max().unwrap_or(0).max(4), bars.len().max(7) as f64);
    let (tick, whole) = match interval {
        "month" => ("%b %Y", "%B %Y"),
        "week" => ("%-d %b", "week from %-d %b %Y"),
        "hour" if bars.len() > 49 => ("%-d %b", "%a %-d %b, %H:%M"),
        "day" => ("%-d %b", "%a %-d %b %Y"),
        _ => ("%H:%M", "%a %-d %b, %H:%M"),
    };
    let name_of = |place: &f64| {
        let bar = bars.get(*place as usize).filter(|_| place.fract() == 0.0);
        bar.map(|bar| viewer.local(bar.start, tick)).unwrap_or_default()
    };

    let mut svg = String::new();
    let hovers = {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder
            .margin_top(10)
            .margin_right(16)
            .x_label_area_size(26)
            .y_label_area_size(14 + 8 * grouped(highest).len() as u32);
        let mut chart = builder.build_cartesian_2d(-0.5..places - 0.5, 0..highest + highest / 8)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh()
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .axis_style(TRANSPARENT)
            .bold_line_style(BLACK)
            .y_labels(5)
            .x_labels(size.0 as usize / 90 + 1);
        mesh.x_label_formatter(&name_of).y_label_formatter(&|clicks| grouped(*clicks)).draw()?;
        let placed = || (0..).map(f64::from).zip(bars);
        chart.draw_series(
            placed()
                .filter(|(_, bar)| bar.clicks > 0)
                .map(|(x, bar)| Rectangle::new([(x - 0.38, bar.clicks), (x + 0.38, 0)], BLACK.filled())),
        )?;
        html! {
            @let corners = placed().zip(before).map(|((x, _), point)| chart.backend_coord(&(x, point.clicks)));
            @if !before.is_empty() { polyline.before fill="none" points={ @for (x, y) in corners { (x) "," (y) " " } } {} }
            @for (x, bar) in placed() {
                @let [(left, bottom), (right, _)] = [x - 0.5, x + 0.5].map(|x| chart.backend_coord(&(x, 0)));
                rect.hover x=(left) width=(right - left) height=(bottom) {
                    title { (grouped(bar.clicks)) " · " (viewer.local(bar.start, whole)) @if let Some(then) = before.get(x as usize) { " · " (grouped(then.clicks)) " before" } }
                }
            }
        }
    };
    Ok(svg.replace("</svg>", &format!("{}</svg>", hovers.into_string())))
}
