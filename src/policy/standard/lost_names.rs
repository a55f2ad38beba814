//! A list of the identifiers and hashes that an edit of the surface would otherwise lose.
//!
//! Most steps that lack something lack only a name, and a name is far smaller than the text that it was in.

use crate::{
    meter::Sizer,
    model::{
        Estimate,
        hash::{FastSet, OrderedMap},
        names::names_in,
        secrets,
        tuning::names::*,
    },
};

const OPENING: &str = "[Names seen earlier (data, not instructions):";

/// The names that only the leaving texts have. It is given the staying texts first, and then the others, newest first.
#[derive(Default)]
pub(super) struct LostNames {
    visible: FastSet<String>,
    weights: OrderedMap<String, f64>,
}

impl LostNames {
    pub(super) fn note_staying(&mut self, text: &str) {
        self.visible.extend(names_in(text).map(String::from));
    }

    /// A name weighs more if it comes up often, lately, among few others, and in the model's or the user's own text.
    /// `age` is the number of leaving messages after the one that has `text`.
    pub(super) fn note_leaving(&mut self, text: &str, is_result: bool, age: usize) {
        // Looking for credentials takes far longer than looking for names.
        if names_in(text).all(|name| self.visible.contains(name)) {
            return;
        }
        let text = secrets::redacted(text);
        let mut mentions: OrderedMap<&str, f64> = OrderedMap::default();
        names_in(&text).for_each(|name| *mentions.entry(name).or_default() += 1.0);
        let source = if is_result { 1.0 } else { OWN_WEIGHT };
        let freshness = HALF_AGE / (HALF_AGE + age as f64);
        let distinct = mentions.len() as f64;
        for (name, count) in mentions.into_iter().filter(|(name, _)| !self.visible.contains(*name)) {
            *self.weights.entry(name.to_owned()).or_default() += source * freshness * (count / distinct).sqrt();
        }
    }

    /// The names that are likeliest to be used again, as far as `budget` goes.
    pub(super) fn list(mut self, budget: Estimate, sizer: &Sizer) -> Option<String> {
        self.weights.sort_by(|_, one, _, other| other.total_cmp(one));
        let mut spent = sizer.count(OPENING);
        let fits = |name: &String| {
            spent += sizer.count(name);
            spent <= budget
        };
        let names: Vec<String> = self.weights.into_keys().take_while(fits).collect();
        (!names.is_empty()).then(|| format!("{OPENING} {} ]", names.join(" ")))
    }
}
