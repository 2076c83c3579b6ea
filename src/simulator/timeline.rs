//! Who used the cluster when, as an SVG picture with a panel for each simulation.

use super::report::{History, Report, used_between};
use crate::model::printable;

const WIDTH: usize = 900;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 50.0;
const TOP: f64 = 34.0;
const PANEL: f64 = 270.0;
const COLOURS: [&str; 8] = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#edc948", "#b07aa1", "#9c755f"];

/// All panels have the same time axis, so that they can be compared.
pub fn timeline(reports: &[Report]) -> String {
    let span = reports.iter().map(|report| report.usage.until - report.usage.from).fold(1.0, f64::max);
    let (width, height) = (WIDTH as f64 + LEFT + 30.0, PANEL * reports.len() as f64);
    let mut panels = String::new();
    for (at, report) in reports.iter().enumerate() {
        let (top, areas, axes) = (TOP + PANEL * at as f64, areas(report, span), axes(report, span));
        panels += &format!("<g transform=\"translate({LEFT} {top})\">\n{areas}{axes}</g>\n");
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{panels}</svg>\n"
    )
}

/// One band for the services and one for each job, stacked, with a column for each pixel.
fn areas(report: &Report, span: f64) -> String {
    let (usage, column) = (&report.usage, span / WIDTH as f64);
    let mut floor = vec![0.0; WIDTH];
    let mut band = |name: &str, history: &History, colour: &str| {
        let at = |time: f64| (((time - usage.from) / column) as usize).min(WIDTH - 1);
        let (Some((first, _)), Some((last, used))) = (history.first(), history.last()) else { return String::new() };
        let (mut lower, mut upper) = (Vec::new(), Vec::new());
        let end = at(if *used > 0.0 { usage.until } else { *last });
        for (x, height) in floor.iter_mut().enumerate().take(end + 1).skip(at(*first)) {
            let from = usage.from + x as f64 * column;
            let edge = |used: f64| [x, x + 1].map(|x| format!("{x},{:.1}", HEIGHT * (1.0 - used / usage.capacity)));
            lower.extend(edge(*height));
            *height += used_between(history, from, (from + column).min(usage.until)) / column;
            upper.extend(edge(*height));
        }
        upper.extend(lower.into_iter().rev());
        upper.dedup();
        format!("<polygon fill=\"{colour}\" points=\"{}\"><title>{}</title></polygon>\n", upper.join(" "), escape(name))
    };
    let mut svg = band("services", &usage.services, "#bab0ac");
    for ((name, history), colour) in usage.jobs.iter().zip(COLOURS.iter().cycle()) {
        svg += &band(name, history, colour);
    }
    svg
}

fn axes(report: &Report, span: f64) -> String {
    let (usage, ceiling) = (&report.usage, HEIGHT * (1.0 - report.max_load));
    let kind = if report.reimplementation { " (reimplementation)" } else { "" };
    let mean = report.avg_jct_s.map_or(String::new(), |mean| format!(", mean completion time {mean:.0} s"));
    let mut svg = format!(
        "<text y=\"-12\"><tspan font-weight=\"bold\">{}{kind}</tspan>: {} in use at max load {}{mean}</text>\n\
         <rect width=\"{WIDTH}\" height=\"{HEIGHT}\" fill=\"none\" stroke=\"#888\"/>\n\
         <line x2=\"{WIDTH}\" y1=\"{ceiling:.1}\" y2=\"{ceiling:.1}\" stroke=\"#222\" stroke-dasharray=\"6 4\"/>\n",
        report.policy, usage.unit, report.max_load,
    );
    for share in [0.0, 0.5, 1.0] {
        let (y, amount) = (HEIGHT * (1.0 - share) + 4.0, usage.capacity * share);
        svg += &format!("<text x=\"-6\" y=\"{y}\" text-anchor=\"end\">{amount:.0}</text>\n");
    }
    let (unit, seconds) = [("d", 86_400.0), ("h", 3600.0), ("min", 60.0)]
        .into_iter()
        .find(|(_, seconds)| span >= 3.0 * seconds)
        .unwrap_or(("s", 1.0));
    let step = (span / seconds / 10.0).ceil();
    for tick in (0..=10).map(|at| f64::from(at) * step).take_while(|tick| tick * seconds <= span) {
        let (x, y) = (tick * seconds / span * WIDTH as f64, HEIGHT + 16.0);
        svg += &format!("<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{tick} {unit}</text>\n");
    }
    svg
}

fn escape(text: &str) -> String {
    printable(text)
        .replace(['\u{fffe}', '\u{ffff}'], "")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
