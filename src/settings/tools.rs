//! What a host's tools do, by their names.

use super::Settings;

/// What a tool is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ToolKind {
    /// Shows a file.
    Read,
    /// Changes a file.
    Edit,
    /// Runs a command.
    Shell,
    /// Writes the whole todo list.
    Todo,
    /// Adds or changes one item of the todo list.
    Task,
    /// Asks the user something.
    Question,
    /// Puts a plan to the user.
    Plan,
    /// Loads a skill.
    Skill,
}

const READ_TOOLS: &[&str] =
    &["read", "read_file", "read_text_file", "read_many_files", "view", "view_file", "open_file"];
const EDIT_TOOLS: &[&str] = &[
    "edit",
    "edit_file",
    "multi_edit",
    "notebook_edit",
    "write",
    "write_file",
    "write_to_file",
    "create_file",
    "apply_patch",
    "apply_diff",
    "replace",
    "replace_in_file",
    "search_replace",
    "str_replace",
    "str_replace_editor",
    "str_replace_based_edit_tool",
    "file_editor",
];
const SHELL_TOOLS: &[&str] = &[
    "bash",
    "exec",
    "powershell",
    "shell",
    "shell_command",
    "exec_command",
    "execute_bash",
    "execute_command",
    "run_command",
    "run_shell_command",
    "run_terminal_cmd",
    "terminal",
];
const TODO_TOOLS: &[&str] = &["todo_write", "write_todos", "update_plan"];
const TASK_TOOLS: &[&str] = &["task_create", "task_update"];
const QUESTION_TOOLS: &[&str] =
    &["ask_user_question", "ask_user", "ask_human", "ask_followup_question", "question", "request_user_input"];
const PLAN_TOOLS: &[&str] = &["exit_plan_mode", "plan_exit", "create_plan", "submit_plan"];
const SKILL_TOOLS: &[&str] = &["skill", "load_skill", "use_skill", "activate_skill", "read_skill"];

impl Settings {
    /// Whether a tool is known, or is named in the settings, to be of this kind.
    pub(crate) fn tool_is(&self, tool: &str, kind: ToolKind) -> bool {
        let (known, named) = match kind {
            ToolKind::Read => (READ_TOOLS, &self.read_tools),
            ToolKind::Edit => (EDIT_TOOLS, &self.edit_tools),
            ToolKind::Shell => (SHELL_TOOLS, &self.shell_tools),
            ToolKind::Todo => (TODO_TOOLS, &self.todo_tools),
            ToolKind::Task => (TASK_TOOLS, &self.task_tools),
            ToolKind::Question => (QUESTION_TOOLS, &self.question_tools),
            ToolKind::Plan => (PLAN_TOOLS, &self.plan_tools),
            ToolKind::Skill => (SKILL_TOOLS, &self.skill_tools),
        };
        let mut names = known.iter().copied().chain(named.iter().map(String::as_str));
        let tool: Vec<char> = letters(tool).collect();
        names.any(|name| letters(name).eq(tool.iter().copied()))
    }
}

/// What is compared of a name, so that `read_file`, `ReadFile` and `mcp__fs__read_file` are alike.
fn letters(name: &str) -> impl Iterator<Item = char> {
    // Setting up a search for a string takes longer than going through a name.
    let bare = name.as_bytes().windows(2).rposition(|pair| pair == b"__").map_or(name, |at| &name[at + 2..]);
    bare.chars().filter(|letter| !matches!(letter, '_' | '-')).flat_map(char::to_lowercase)
}
