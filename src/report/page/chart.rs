//! The shapes of a chart of tokens at each step. Both axes run from 0 to 100, and the page stretches them.

use serde::Serialize;

use crate::{
    cost::PromptTokens,
    report::{
        history::SessionHistory,
        steps::{KINDS, StepSize},
    },
};

/// More columns than this would be under two pixels wide. Past it, each shows the largest of several steps.
const MOST_COLUMNS: usize = 500;
/// A limit more than this many times the largest prompt is not drawn, because it would flatten the chart.
const FARTHEST_LIMIT: f64 = 1.5;
/// The height of the highest value, which leaves room for a line's width.
const TOP: f64 = 97.0;
const CACHE_USES: [&str; 3] = ["read", "written", "uncached"];

#[derive(Serialize)]
pub(super) struct Chart {
    /// The name and the SVG path of each layer that occurs, from the bottom up.
    areas: Vec<(&'static str, String)>,
    lines: Vec<LimitLine>,
    /// Values along each axis, with their places.
    x_ticks: Vec<(u64, f64)>,
    y_ticks: Vec<(u64, f64)>,
}

/// A limit, which can change along the way.
#[derive(Serialize)]
struct LimitLine {
    name: &'static str,
    last: u64,
    /// It has none if it is far above the chart.
    path: Option<String>,
}

/// Where steps and tokens are drawn.
struct Axes {
    steps: usize,
    /// The step that each column stands for, and the column's right edge.
    columns: Vec<(usize, f64)>,
    highest: u64,
}

impl Chart {
    /// Each prompt by kind of message, under the threshold and the window.
    pub(super) fn of_prompts(history: &SessionHistory) -> Self {
        let steps = &history.steps;
        let reach = (history.largest_prompt() as f64 * FARTHEST_LIMIT) as u64;
        let limits = steps.iter().flat_map(|step| [step.threshold, step.window]).flatten();
        let highest = limits.filter(|limit| *limit <= reach).fold(history.largest_prompt(), u64::max);
        let scale = Axes::new(steps.len(), highest, |step| steps[step].tokens);
        let line = |name, value: fn(&StepSize) -> Option<u64>| {
            let last = steps.iter().rev().find_map(value)?;
            let is_near = steps.iter().filter_map(value).any(|limit| limit <= highest);
            let path = is_near.then(|| scale.line(|step| value(&steps[step]).unwrap_or(last)));
            Some(LimitLine { name, last, path })
        };
        let lines = [line("threshold", |step| step.threshold), line("window", |step| step.window)];
        Self { lines: lines.into_iter().flatten().collect(), ..scale.stack(KINDS, |step| steps[step].kinds) }
    }

    /// Each prompt by what the cache did with it.
    pub(super) fn of_cache(steps: &[StepSize]) -> Self {
        let prompt = |step: usize| steps[step].priced.unwrap_or_default();
        let highest = (0..steps.len()).map(|step| prompt(step).tokens).max().unwrap_or(0);
        let missed = |step: usize| prompt(step).tokens.saturating_sub(prompt(step).cache_reads);
        Axes::new(steps.len(), highest, missed).stack(CACHE_USES, |step| cache_uses(prompt(step)))
    }
}

/// A prompt's tokens, split as [`CACHE_USES`] are.
pub(super) fn cache_uses(PromptTokens { tokens, cache_reads, cache_writes }: PromptTokens) -> [u64; CACHE_USES.len()] {
    [cache_reads, cache_writes, tokens.saturating_sub(cache_reads).saturating_sub(cache_writes)]
}

impl Axes {
    fn new(steps: usize, highest: u64, size: impl Fn(usize) -> u64) -> Self {
        let stride = steps.div_ceil(MOST_COLUMNS).max(1);
        let column = |first: usize| {
            let end = steps.min(first + stride);
            ((first..end).max_by_key(|step| size(*step)).unwrap_or(first), round(100.0 * end as f64 / steps as f64))
        };
        Self { steps, columns: (0..steps).step_by(stride).map(column).collect(), highest: highest.max(1) }
    }

    fn stack<const N: usize>(&self, names: [&'static str; N], layers: impl Fn(usize) -> [u64; N]) -> Chart {
        let occurs = |layer: &usize| (0..self.steps).any(|step| layers(step)[*layer] > 0);
        let area = |layer: usize| {
            let top = |step| layers(step)[..=layer].iter().copied().fold(0, u64::saturating_add);
            (names[layer], format!("M0 100{}V100Z", self.outline(top)))
        };
        let middle = |step: u64| round(100.0 * (step as f64 - 0.5) / self.steps as f64);
        Chart {
            areas: (0..N).filter(occurs).map(area).collect(),
            lines: Vec::new(),
            x_ticks: ticks(self.steps as u64).skip(1).map(|step| (step, middle(step))).collect(),
            y_ticks: ticks(self.highest).map(|tokens| (tokens, self.y(tokens))).collect(),
        }
    }

    fn line(&self, value: impl Fn(usize) -> u64) -> String {
        let first = self.columns.first().map_or(0, |(step, _)| value(*step));
        format!("M0 {}{}", self.y(first), self.outline(value))
    }

    /// The outline of a value that is level across each column.
    fn outline(&self, value: impl Fn(usize) -> u64) -> String {
        self.columns.iter().map(|(step, edge)| format!("V{}H{edge}", self.y(value(*step)))).collect()
    }

    fn y(&self, tokens: u64) -> f64 {
        round(100.0 - TOP * tokens as f64 / self.highest as f64)
    }
}

fn round(percent: f64) -> f64 {
    (percent * 100.0).round() / 100.0
}

/// Up to six round numbers from 0 to `highest`.
fn ticks(highest: u64) -> impl Iterator<Item = u64> {
    let strides =
        (0..=u64::MAX.ilog10()).flat_map(|power| [1, 2, 5].map(|digit| 10u64.pow(power).saturating_mul(digit)));
    let stride = strides.into_iter().find(|stride| highest / stride <= 5).unwrap_or(highest);
    (0..=highest / stride).map(move |tick| tick * stride)
}
