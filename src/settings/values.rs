//! The settings, and their defaults.

use serde::{Deserialize, Serialize};

use super::{Prices, load, tuning};

/// A set of policies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// Real token counts, repaired requests, masking, background summaries, and a request that fits.
    #[default]
    Default,
    /// The arithmetic and behaviour of DeepSeek Harness 0.1.0-rc.8, quirks included.
    Reference,
}

/// How sessions are compacted. In a file the names are in camel case, as in `thresholdRatio`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Which policies apply.
    pub preset: Preset,
    /// Whether pressure, overflow and safe points act at all.
    pub auto: bool,
    /// The share of the window at which pressure begins.
    pub threshold_ratio: f64,
    /// The share of the window that a summary leaves word for word. If neither this nor `retain_tokens` is set,
    /// it is 0.16 under the `reference` preset and 0.04, up to 2,000 tokens, under the default one.
    pub retain_ratio: Option<f64>,
    /// The same in tokens.
    pub retain_tokens: Option<u64>,
    /// The provider of the summarizer to use. If empty, the route's.
    pub summarization_provider: Option<String>,
    /// The model that summarizes. If empty, the route's.
    pub summarization_model: Option<String>,
    /// The cap on a summary.
    pub max_tokens: u64,
    /// Further attempts while over the threshold, under the `reference` preset.
    pub compaction_retries: u32,
    /// Resends after an overflow; 0 turns recovery off. If unset, 1 under the `reference` preset and
    /// 12 under the default one, which may have to find an unstated window by trial.
    pub max_overflow_retries: Option<u32>,
    /// Overrides for an exact provider and model.
    pub model_policies: Vec<ModelPolicy>,
    /// The pruner, if it is to run under pressure.
    pub pruner: Option<Pruner>,
    /// The share of the window past which a safe point compacts. `None`, or `false` in a file, is off.
    #[serde(deserialize_with = "load::ratio_or_off")]
    pub safe_point_ratio: Option<f64>,
    /// Replaces the instruction that ends a summary request.
    pub summary_instruction: Option<String>,
    /// The share of the window that pins may take.
    pub pin_ratio: f64,
    /// Whether old results and long call arguments give way to placeholders.
    pub masking: bool,
    /// How much of the latest views and edits of files is spared by masking and by summaries.
    pub working_set_tokens: u64,
    /// Whether a summary may be made while steps go on.
    pub background: bool,
    /// Whether a short reply is put before a user message that follows another or a tool result, for
    /// chat templates that refuse those. It applies to the OpenAI form.
    pub alternate_roles: bool,
    /// Whether requests in Anthropic form get cache marks, without which nothing is cached there. The
    /// `reference` preset does not read this.
    pub cache_marks: bool,
    /// Whether the mark on a large system prompt and tools lasts an hour, so that they outlast a pause.
    pub hour_cache: bool,
    /// What tokens cost, where that is not what is known of the model.
    pub prices: Prices,
    /// Further tools that write a todo list.
    pub todo_tools: Vec<String>,
    /// Further tools that show a file.
    pub read_tools: Vec<String>,
    /// Further tools that change a file.
    pub edit_tools: Vec<String>,
    /// Further tools that run a shell command, which may show a file.
    pub shell_tools: Vec<String>,
    /// Further tools that add or change one item of a todo list.
    pub task_tools: Vec<String>,
    /// Further tools that ask the user something. Their answers outlast masking and summaries.
    pub question_tools: Vec<String>,
    /// Further tools that put a plan to the user. The latest approved plan outlasts them too.
    pub plan_tools: Vec<String>,
    /// Further tools that load a skill or other instructions, which do so while they apply.
    pub skill_tools: Vec<String>,
    /// Deletes the sessions that have been unused for this many days, when a runtime starts and every hour after.
    /// It applies to the whole store, so a tenant cannot have its own. `None` keeps sessions for ever.
    pub expire_after_days: Option<u32>,
    pub(crate) tuning: tuning::Tuning,
}

impl Settings {
    /// The defaults of a preset.
    pub fn preset(preset: Preset) -> Self {
        Self { preset, ..Self::default() }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preset: Preset::Default,
            auto: true,
            threshold_ratio: 0.8,
            retain_ratio: None,
            retain_tokens: None,
            summarization_provider: None,
            summarization_model: None,
            max_tokens: 8192,
            compaction_retries: 1,
            max_overflow_retries: None,
            model_policies: Vec::new(),
            pruner: None,
            safe_point_ratio: Some(0.5),
            summary_instruction: None,
            pin_ratio: 0.25,
            masking: true,
            working_set_tokens: 7000,
            background: true,
            alternate_roles: true,
            cache_marks: true,
            hour_cache: true,
            prices: Prices::default(),
            todo_tools: Vec::new(),
            read_tools: Vec::new(),
            edit_tools: Vec::new(),
            shell_tools: Vec::new(),
            task_tools: Vec::new(),
            question_tools: Vec::new(),
            plan_tools: Vec::new(),
            skill_tools: Vec::new(),
            expire_after_days: None,
            tuning: tuning::Tuning::default(),
        }
    }
}

/// Overrides for one provider and model. Each field means what it does in [`Settings`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelPolicy {
    /// The route's provider.
    pub provider: String,
    /// The route's model.
    pub model: String,
    /// Overrides [`Settings::threshold_ratio`].
    pub threshold_ratio: Option<f64>,
    /// Overrides both ways of setting the tail.
    pub retain_ratio: Option<f64>,
    /// Overrides both ways of setting the tail.
    pub retain_tokens: Option<u64>,
    /// Overrides [`Settings::summarization_provider`].
    pub summarization_provider: Option<String>,
    /// Overrides [`Settings::summarization_model`].
    pub summarization_model: Option<String>,
    /// Overrides [`Settings::max_tokens`].
    pub max_tokens: Option<u64>,
    /// Overrides [`Settings::compaction_retries`].
    pub compaction_retries: Option<u32>,
    /// Overrides [`Settings::max_overflow_retries`].
    pub max_overflow_retries: Option<u32>,
    /// Goes over [`Settings::prices`], as those go over the catalogue's.
    pub prices: Option<Prices>,
    /// Overrides the catalogue's [`ModelFacts::window`](super::ModelFacts::window).
    pub window: Option<u64>,
    /// Overrides the catalogue's [`ModelFacts::max_output`](super::ModelFacts::max_output).
    pub max_output: Option<u64>,
    /// Overrides the catalogue's [`ModelFacts::thinking`](super::ModelFacts::thinking).
    pub thinking: Option<crate::model::ThinkingRule>,
}

/// What the pruner leaves in place of a result's middle. It is ASCII, so its bytes count its code points.
pub(crate) const PRUNE_MARKER: &str = "\n\n[... tool result middle pruned ...]\n\n";

/// Cuts the middle out of long tool results. Lengths are in code points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Pruner {
    /// A result longer than this is pruned.
    pub threshold_chars: usize,
    /// How much of its start stays.
    pub head_chars: usize,
    /// How much of its end stays.
    pub tail_chars: usize,
}

impl Default for Pruner {
    fn default() -> Self {
        Self { threshold_chars: 8192, head_chars: 4096, tail_chars: 1024 }
    }
}
