//! How clients say that a job or a subagent runs in the background, and that it has ended.

use super::text::pattern;

/// A result that starts a job says so within this many bytes, before any of the job's own output.
const HEAD_BYTES: usize = 600;

/// What the model needs to come back to a job.
pub(crate) struct Handle<'a> {
    pub(crate) id: &'a str,
    /// The line that has the id.
    pub(crate) line: &'a str,
}

/// The job that a result says is running.
pub(crate) fn started(result: &str) -> Option<Handle<'_>> {
    let running = pattern!(
        r"(?mR)^(?:(?:Command|Process|Script) (?:running|[^\n]{0,80}(?:backgrounded|moved to the background))",
        r#"[^\n]{0,40}?\bID:? |Monitor started \(task |agentId: |task_id: |\{"(?:agent_id|task_name)": ?")"#,
        r"([\w/-]+).*$",
    );
    let found = running.captures(head(result))?;
    Some(Handle { id: found.get(1)?.as_str(), line: found.get(0)?.as_str() })
}

/// Whether a call about the job `id`, and its result, show that it is over.
pub(crate) fn is_ended_by_call(id: &str, call: &str, result: &str) -> bool {
    let stops = pattern!(r"(?i)^\[call of \w*(?:stop|kill|close)");
    let is_over = pattern!(r"(?m)^(?:Process exited with|Script (?:completed|failed|terminated))");
    names(call, id) && (stops.is_match(call) || is_over.is_match(head(result)) || has_final_status(head(result)))
}

/// Whether a message tells the model that the job `id` is over.
pub(crate) fn is_ended_by_notice(id: &str, text: &str) -> bool {
    let notice = pattern!(r"(?s)<(?:task-|subagent_)notification>.*?(?:</(?:task-|subagent_)notification>|\z)");
    // Codex has an item for messages between agents, whose text is its JSON.
    let final_answer = pattern!(r#""text": ?"Message Type: FINAL_ANSWER\\nTask name: [\w/-]+\\nSender: ([\w/-]+)"#);
    notice.find_iter(text).map(|found| head(found.as_str())).any(|text| names(text, id) && has_final_status(text))
        || final_answer.captures(head(text)).is_some_and(|found| found[1] == *id)
}

fn has_final_status(text: &str) -> bool {
    pattern!(r#"(?:<status>|"status": ?\{?")(?:completed|failed|killed|stopped|errored|shutdown)"#).is_match(text)
}

fn names(text: &str, id: &str) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric() && !"_/-".contains(letter)).any(|word| word == id)
}

fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(HEAD_BYTES)]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_handle_is_found_in_each_clients_wording() {
        let cases = [
            (
                "Command running in background with ID: b0u2. Output is being written to: /tmp/b0u2.output.",
                Some("b0u2"),
            ),
            ("Command did not end within its 120s timeout and was moved to the background (ID: b7).", Some("b7")),
            ("Async agent launched successfully.\nagentId: ae49 (internal ID)", Some("ae49")),
            ("Monitor started (task bd2l, persistent)", Some("bd2l")),
            ("Wall time: 30 seconds\nProcess running with session ID 15748\nOutput:", Some("15748")),
            ("Script running with cell ID 3\nOutput:", Some("3")),
            (r#"{"agent_id":"0a-1b","nickname":"Ada"}"#, Some("0a-1b")),
            ("12: // Process running with session ID 4", None),
        ];
        for (result, id) in cases {
            assert_eq!(super::started(result).map(|handle| handle.id), id, "{result}");
        }
    }
}
