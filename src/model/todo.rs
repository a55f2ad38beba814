//! The model's todo list.

use serde::{Deserialize, Serialize};

/// One item of the model's todo list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Todo {
    /// What is to be done.
    pub text: String,
    /// Its state in the model's own word, such as `pending`, `in_progress` or `completed`.
    pub status: String,
    /// Its id, if the tool changes one item at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

impl Todo {
    pub(crate) fn is_completed(&self) -> bool {
        ["completed", "complete", "done"].iter().any(|word| self.status.eq_ignore_ascii_case(word))
    }
}

pub(crate) fn to_text(items: &[Todo]) -> String {
    let line = |item: &Todo| {
        let id = item.id.as_ref().map_or(String::new(), |id| format!(" (#{id})"));
        format!("- [{}] {}{id}", item.status, item.text)
    };
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}
