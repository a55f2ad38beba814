//! Text that agents' clients send in the user's name.

use super::text::pattern;

/// What foldlog itself adds when the user has stopped a turn.
pub(crate) const STOPPED_TURN: &str = "[The user stopped the work on their last request before it was finished. \
Do not take it up again unless they ask.]";

/// What a text in a user message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Anything that is not known to be the client's.
    Words,
    /// A slash command, with words of the user's own after it.
    CommandWithWords,
    /// A project's standing rules, such as its `AGENTS.md`.
    Rules,
    /// The body of a skill.
    Skill,
    /// A reminder, a bare slash command, or a command's output.
    Aside,
}

pub(crate) fn kind(text: &str) -> Kind {
    let skill = pattern!(r"^(?:Base directory for this skill:|<skill[ >]|<skill_content[ >])");
    let rules = pattern!(
        r"^(?:# AGENTS\.md instructions|<user_instructions>",
        r"|<system-reminder>\s*(?:.*\n){0,2}# claudeMd)",
    );
    let tagged = pattern!(
        r"^<(?:system-reminder|(?:local-)?command-[a-z]+|bash-std(?:out|err)|task-notification|turn_aborted",
        r"|environment_(?:context|details)|ide_[a-z_]+|user_shell_command|subagent_notification)>",
    );
    let text = text.trim();
    let ends_with_tag = text.rsplit_once("</").is_some_and(|(_, name)| pattern!(r"^[\w-]+>$").is_match(name));
    if skill.is_match(text) {
        Kind::Skill
    } else if text.starts_with('<') && !ends_with_tag {
        // Some clients put a reminder and the user's words into one text.
        Kind::Words
    } else if rules.is_match(text) {
        Kind::Rules
    } else if text.starts_with("<command-") && pattern!(r"<command-args>\s*[^<\s]").is_match(text) {
        Kind::CommandWithWords
    } else if tagged.is_match(text) || pattern!(r"^\[Request interrupted by user[a-z ]*\]$").is_match(text) {
        Kind::Aside
    } else {
        Kind::Words
    }
}

/// Whether a result only tells the model that an earlier read of the file still holds.
pub(crate) fn points_back(result: &str) -> bool {
    pattern!(r"^(?:<system-reminder>\s*)?(?:Wasted call . f|F)ile (?:is )?unchanged since").is_match(result)
}

impl Kind {
    pub(crate) fn is_the_users(self) -> bool {
        matches!(self, Self::Words | Self::CommandWithWords)
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind, kind};

    #[test]
    fn only_what_is_wholly_the_clients_is_taken_for_the_clients() {
        let cases = [
            ("Fix it.", Kind::Words),
            ("<div>Why is this red?</div>", Kind::Words),
            ("<system-reminder>Be brief.</system-reminder>\nFix it.", Kind::Words),
            ("\r\n<system-reminder>Be brief.</system-reminder>\r\n", Kind::Aside),
            ("<command-name>/clear</command-name>\n<command-args></command-args>", Kind::Aside),
            ("<command-name>/fix</command-name>\n<command-args>the lexer</command-args>", Kind::CommandWithWords),
            ("[Request interrupted by user for tool use]", Kind::Aside),
            ("# AGENTS.md instructions for /repo\nUse tabs.", Kind::Rules),
            ("Base directory for this skill: /skills/release\nTag it.", Kind::Skill),
        ];
        for (text, expected) in cases {
            assert_eq!(kind(text), expected, "{text}");
        }
    }
}
