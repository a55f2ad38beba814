//! The shapes of the chart of tokens at each step. Both axes run from 0 to 100, and the page stretches them.

use serde::Serialize;

use crate::history::{History, KINDS, Step};

/// More columns than this would be under two pixels wide. Past it, each shows the largest of several steps.
const MOST_COLUMNS: usize = 500;

#[derive(Serialize)]
pub struct Chart {
    steps: usize,
    /// An SVG path for each kind that occurs, from the bottom up.
    areas: Vec<(&'static str, String)>,
    lines: Vec<Line>,
    columns: Vec<Column>,
    /// Values along each axis, with their places.
    x_ticks: Vec<(u64, f64)>,
    y_ticks: Vec<(u64, f64)>,
}

/// The threshold or the window, either of which can change along the way.
#[derive(Serialize)]
struct Line {
    name: &'static str,
    path: String,
    last: u64,
}

#[derive(Serialize)]
struct Column {
    step: usize,
    x: f64,
    width: f64,
    tokens: u64,
    kinds: Vec<(&'static str, u64)>,
}

impl Chart {
    pub fn of(history: &History) -> Self {
        let steps = history.steps.len();
        let stride = steps.div_ceil(MOST_COLUMNS).max(1);
        let groups = history.steps.chunks(stride).zip((0..).step_by(stride));
        let shown: Vec<_> = groups
            .filter_map(|(group, first)| {
                let (offset, step) = group.iter().enumerate().max_by_key(|(_, step)| step.tokens)?;
                Some(Shown {
                    step,
                    index: first + offset,
                    from: across(first, steps),
                    to: across(first + group.len(), steps),
                })
            })
            .collect();
        let highest =
            history.steps.iter().map(|step| step.tokens.max(step.window.unwrap_or(0))).max().unwrap_or(0).max(1);
        let y = |tokens: u64| round(100.0 - 97.0 * tokens as f64 / highest as f64);
        // The outline of a value that is level across each column.
        let outline = |value: &dyn Fn(&Step) -> u64| -> String {
            shown.iter().map(|column| format!("V{}H{}", y(value(column.step)), column.to)).collect()
        };

        let occurs = |kind: &usize| history.steps.iter().any(|step| step.kinds[*kind] > 0);
        let area =
            |kind: usize| (KINDS[kind], format!("M0 100{}V100Z", outline(&|step| step.kinds[..=kind].iter().sum())));
        let line = |name, value: fn(&Step) -> Option<u64>| {
            let last = history.steps.iter().rev().find_map(value)?;
            let level = |step: &Step| value(step).unwrap_or(last);
            Some(Line { name, last, path: format!("M0 {}{}", y(level(shown.first()?.step)), outline(&level)) })
        };
        Self {
            steps,
            areas: (0..KINDS.len()).filter(occurs).map(area).collect(),
            lines: [line("threshold", |step| step.threshold), line("window", |step| step.window)]
                .into_iter()
                .flatten()
                .collect(),
            columns: shown.iter().map(Shown::column).collect(),
            x_ticks: ticks(steps as u64)
                .skip(1)
                .map(|step| (step, round(100.0 * (step as f64 - 0.5) / steps as f64)))
                .collect(),
            y_ticks: ticks(highest).map(|tokens| (tokens, y(tokens))).collect(),
        }
    }

    /// The place after this many steps.
    pub fn x(&self, steps: usize) -> f64 {
        across(steps, self.steps)
    }
}

/// The step that a column stands for, and the column's edges.
struct Shown<'a> {
    step: &'a Step,
    index: usize,
    from: f64,
    to: f64,
}

impl Shown<'_> {
    fn column(&self) -> Column {
        let kinds = KINDS.into_iter().zip(self.step.kinds).filter(|(_, tokens)| *tokens > 0).rev().collect();
        Column {
            step: self.index + 1,
            x: self.from,
            width: round(self.to - self.from),
            tokens: self.step.tokens,
            kinds,
        }
    }
}

fn across(steps: usize, total: usize) -> f64 {
    round(100.0 * steps as f64 / total.max(1) as f64)
}

fn round(percent: f64) -> f64 {
    (percent * 100.0).round() / 100.0
}

/// Up to seven round numbers from 0 to `highest`.
fn ticks(highest: u64) -> impl Iterator<Item = u64> {
    let strides =
        (0..=u64::MAX.ilog10()).flat_map(|power| [1, 2, 5].map(|digit| 10u64.pow(power).saturating_mul(digit)));
    let stride = strides.into_iter().find(|stride| highest / stride <= 6).unwrap_or(highest);
    (0..=highest / stride).map(move |tick| tick * stride)
}
