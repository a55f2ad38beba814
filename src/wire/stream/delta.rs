//! What can be shown of a reply while it arrives.

/// More of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta {
    /// The model's words.
    Text(String),
    /// Its thinking, as far as the provider shows that.
    Thinking(String),
}

impl Delta {
    /// The delta of a value that is a string with something in it.
    pub(in crate::wire) fn of(kind: fn(String) -> Self, text: &serde_json::Value) -> Option<Self> {
        text.as_str().filter(|text| !text.is_empty()).map(|text| kind(text.into()))
    }
}

/// The deltas that have not been taken, and all the words so far.
#[derive(Default)]
pub(super) struct Deltas {
    pub(super) untaken: Vec<Delta>,
    pub(super) words: String,
}

impl Deltas {
    pub(super) fn add(&mut self, delta: Delta) {
        if let Delta::Text(text) = &delta {
            self.words.push_str(text);
        }
        match (self.untaken.last_mut(), delta) {
            (Some(Delta::Text(last)), Delta::Text(more)) | (Some(Delta::Thinking(last)), Delta::Thinking(more)) => {
                last.push_str(&more);
            }
            (_, delta) => self.untaken.push(delta),
        }
    }
}
