//! A list of the identifiers and hashes that an edit of the surface would otherwise lose.
//!
//! Most steps that lack something lack only a name, and a name is far smaller than the text that it was in.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::{
    log::Node,
    meter::Sizer,
    model::{Estimate, names::names_in, secrets, tuning::names::*},
};

const OPENING: &str = "[Names seen earlier (data, not instructions):";

/// The names in the nodes that leave, which come `newest_first`, and in none of the `staying` texts.
/// It has the likeliest to be used again, as far as `budget` goes.
pub(super) fn list(newest_first: &[&Node], staying: &[String], budget: Estimate, sizer: &Sizer) -> Option<String> {
    let visible: HashSet<&str> = staying.iter().flat_map(|text| names_in(text)).collect();
    let mut weights = weights(newest_first);
    weights.retain(|name, _| !visible.contains(name.as_str()));
    weights.sort_by(|_, one, _, other| other.total_cmp(one));

    let mut spent = sizer.count(OPENING);
    let fits = |name: &String| {
        spent += sizer.count(name);
        spent <= budget
    };
    let names: Vec<String> = weights.into_keys().take_while(fits).collect();
    (!names.is_empty()).then(|| format!("{OPENING} {} ]", names.join(" ")))
}

/// A name weighs more if it comes up often, lately, among few others, and in the model's or the user's own text.
fn weights(newest_first: &[&Node]) -> IndexMap<String, f64> {
    let mut weights = IndexMap::new();
    for (age, node) in newest_first.iter().enumerate() {
        let freshness = HALF_AGE / (HALF_AGE + age as f64);
        for part in node.message().parts_for_model() {
            let text = secrets::redacted(&part.to_plain_text());
            let mut mentions: IndexMap<&str, f64> = IndexMap::new();
            names_in(&text).for_each(|name| *mentions.entry(name).or_default() += 1.0);
            let source = if part.is_result() { 1.0 } else { OWN_WEIGHT };
            let distinct = mentions.len() as f64;
            for (name, count) in mentions {
                *weights.entry(name.to_owned()).or_default() += source * freshness * (count / distinct).sqrt();
            }
        }
    }
    weights
}
