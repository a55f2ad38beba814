//! The notices by which clients set a mode, an environment, or a list of skills, agents or tools.
//!
//! The wordings are those of Claude Code, Codex and opencode.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::text::pattern;

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    PlanMode,
    AutoMode,
    Permissions,
    Environment,
    Date,
    /// Any other state, by a name of its own.
    State(&'static str),
    /// Skills, agents, tools and servers. Clients send these lists as changes.
    Lists,
    /// A project's rules.
    Rules,
    /// Something that has happened, or a count that is sent again and again.
    Event,
    /// A system message in no known wording.
    Other,
}

/// What a notice does to the earlier ones on its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Replaces,
    Adds,
}

use self::{Effect::*, Topic::*};

/// How a line begins that opens a notice. A client may put several notices into one text.
const OPENINGS: &[(&str, Topic, Effect)] = &[
    (r"Plan mode is active|## Exited Plan Mode|<collaboration_mode>", PlanMode, Replaces),
    (r"# Plan Mode\b|Your operational mode has changed", PlanMode, Replaces),
    (r"Plan mode still active|## Re-entering Plan Mode", PlanMode, Adds),
    (r"#* ?Auto Mode Active|## Exited Auto Mode", AutoMode, Replaces),
    (r"<permissions instructions>", Permissions, Replaces),
    (r"# Environment\s*$", Environment, Replaces),
    // After the first, Codex sends only what has changed.
    (r"<environment_context>|# Environment update|The user has changed the current working", Environment, Adds),
    (r"Today's date is|The date has changed", Date, Replaces),
    (r"You are powered by the model|<model_switch>", State("model"), Replaces),
    (r"[\w -]{1,40} output style is active|<personality_spec>", State("style"), Replaces),
    (r"<multi_agent_mode>", State("delegation"), Replaces),
    (r"<persistent_mode>", State("persistence"), Replaces),
    (r"<realtime_conversation>", State("voice"), Replaces),
    (r"<skills_instructions>", State("skills"), Replaces),
    (r"<apps_instructions>", State("apps"), Replaces),
    (r"<plugins_instructions>", State("plugins"), Replaces),
    (r"The following (?:deferred tools|skills|agent types|MCP servers)", Lists, Adds),
    (r"(?:Available|New) agent types|# MCP Server Instructions", Lists, Adds),
    (r"# AGENTS\.md instructions|<user_instructions>|# claudeMd", Rules, Adds),
    (r"\[SYSTEM NOTIFICATION|<(?:task-|subagent_)notification>|<turn_aborted>", Event, Replaces),
    (r#"\{.*"text": ?"Message Type: FINAL_ANSWER"#, Event, Replaces),
    (r"<total_tokens>|<current_time_reminder>|<context_window_reminder>", Event, Replaces),
    (
        r"The (?:TodoWrite tool hasn't|task tools haven't) been used|Note: .+ (?:was modified|changed on disk)",
        Event,
        Replaces,
    ),
];

static OPENS: LazyLock<RegexSet> = LazyLock::new(|| {
    let at_line_start = |(opening, ..): &(&str, _, _)| format!(r"(?mR)^(?:<system-reminder>)?(?:{opening})");
    RegexSet::new(OPENINGS.iter().map(at_line_start)).expect("valid patterns")
});

/// What a text of the client's says. An event may quote anything, so only its opening counts.
pub(crate) fn topics(text: &str) -> Vec<(Topic, Effect)> {
    match opening(text) {
        Some(only @ (Rules, _)) => vec![only],
        Some(only @ (Event, _)) if !text.starts_with("<total_tokens>") => vec![only],
        _ => found(text).collect(),
    }
}

/// The same for a system message, which governs the agent even where its wording is not known.
pub(crate) fn topics_of_system(text: &str) -> Vec<(Topic, Effect)> {
    let mut topics = topics(text);
    // A date is one line, so a later date does not replace what follows it.
    let is_known = opening(text).is_some_and(|(topic, _)| topic != Date || !text.trim().contains('\n'));
    topics.extend((!is_known).then_some((Other, Adds)));
    topics
}

/// The notices that a client has put among other text, such as at the end of a tool's result.
pub(crate) fn reminders(text: &str) -> impl Iterator<Item = &str> {
    let reminder: &Regex = pattern!(r"(?ms)^<system-reminder>.*?</system-reminder>");
    let governs = |text: &&str| topics(text).iter().any(|(topic, _)| *topic != Event);
    reminder.find_iter(text).map(|found| found.as_str()).filter(governs)
}

fn opening(text: &str) -> Option<(Topic, Effect)> {
    found(text.trim_start().trim_start_matches("<system-reminder>").trim_start().lines().next()?).next()
}

fn found(text: &str) -> impl Iterator<Item = (Topic, Effect)> + use<> {
    OPENS.matches(text).into_iter().map(|index| (OPENINGS[index].1, OPENINGS[index].2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_message_is_on_each_topic_that_it_opens() {
        let cases: [(&str, &[Topic]); 6] = [
            (
                "# Environment\n - cwd: /app\n\nPlan mode is active.\nToday's date is 1 May.",
                &[PlanMode, Environment, Date],
            ),
            ("<collaboration_mode># Collaboration Mode: Default</collaboration_mode>", &[PlanMode]),
            ("The date has changed. Today's date is now 2 May.", &[Date]),
            ("Today's date is 1 May.\nNever push.", &[Date, Other]),
            ("Say when Plan mode is active.", &[Other]),
            ("[SYSTEM NOTIFICATION - NOT USER INPUT]\nThe subagent wrote:\n## Exited Plan Mode", &[Event]),
        ];
        for (text, expected) in cases {
            let topics: Vec<Topic> = topics_of_system(text).into_iter().map(|(topic, _)| topic).collect();
            assert_eq!(topics, expected, "{text}");
        }
    }
}
