//! The rules that settings must keep beyond their types.

use super::{
    ModelPolicy, PRUNE_MARKER, Preset, Prices, Settings, SettingsError,
    resolved::{REFERENCE_RETAIN_RATIO, Retain},
};

type Checked = Result<(), SettingsError>;

impl Settings {
    /// Checks the values. Loading settings and starting a runtime both do this.
    pub fn validate(&self) -> Result<(), SettingsError> {
        let top = ModelPolicy {
            threshold_ratio: Some(self.threshold_ratio),
            retain_ratio: self.retain_ratio,
            retain_tokens: self.retain_tokens,
            summarization_provider: self.summarization_provider.clone(),
            summarization_model: self.summarization_model.clone(),
            max_tokens: Some(self.max_tokens),
            prices: Some(self.prices),
            ..ModelPolicy::default()
        };
        self.check_policy("", &top)?;
        for (index, entry) in self.model_policies.iter().enumerate() {
            let at = format!("modelPolicies[{index}].");
            require(!entry.provider.is_empty(), &at, "provider", "must be given and not be empty")?;
            require(!entry.model.is_empty(), &at, "model", "must be given and not be empty")?;
            let repeats = self.model_policies[..index]
                .iter()
                .any(|other| (&other.provider, &other.model) == (&entry.provider, &entry.model));
            require(!repeats, &at, "model", "an earlier entry has the same provider and model")?;
            self.check_policy(&at, entry)?;
        }
        if let Some(pruner) = self.pruner {
            let kept = pruner.head_chars.saturating_add(PRUNE_MARKER.len()).saturating_add(pruner.tail_chars);
            let reason = format!(
                "must be at least headChars + {} for the marker + tailChars, which is {kept}",
                PRUNE_MARKER.len()
            );
            require(kept <= pruner.threshold_chars, "pruner.", "thresholdChars", &reason)?;
        }
        let instructs = self.summary_instruction.as_ref().is_none_or(|text| !text.trim().is_empty());
        require(instructs, "", "summaryInstruction", "must not be blank")?;
        require(self.expire_after_days != Some(0), "", "expireAfterDays", "must be at least 1, or left out for never")?;
        ratio("", "safePointRatio", self.safe_point_ratio)?;
        require(self.tuning.payback >= 0.0, "tuning.", "payback", "must be at least 0")?;
        ratio("tuning.", "workingSetRoom", Some(self.tuning.working_set_room))?;
        ratio("tuning.", "inUseRoom", Some(self.tuning.in_use_room))?;
        ratio("", "pinRatio", Some(self.pin_ratio))
    }

    /// Checks a tenant's settings against the runtime's.
    pub(crate) fn check_for_tenant(&self, of_runtime: &Self) -> Checked {
        let is_runtimes = self.expire_after_days.is_none() || self.expire_after_days == of_runtime.expire_after_days;
        require(is_runtimes, "", "expireAfterDays", "applies to the whole store, so only the runtime can set it")
    }

    /// Checks that each provider named for summaries is one of `providers`, unless there are none at all.
    pub(crate) fn check_summarizers(&self, providers: &[&str]) -> Checked {
        let check = |at: &str, named: &Option<String>| {
            let served = named.as_deref().is_none_or(|name| name.is_empty() || providers.contains(&name));
            if !served && providers.is_empty() {
                tracing::warn!("{at}summarizationProvider is set, but there is no summarizer: digests are written");
            }
            let reason = format!("must be the provider of a summarizer: {}", providers.join(", "));
            require(served || providers.is_empty(), at, "summarizationProvider", &reason)
        };
        check("", &self.summarization_provider)?;
        let mut entries = self.model_policies.iter().enumerate();
        entries.try_for_each(|(index, entry)| check(&format!("modelPolicies[{index}]."), &entry.summarization_provider))
    }

    fn check_policy(&self, at: &str, entry: &ModelPolicy) -> Checked {
        ratio(at, "thresholdRatio", entry.threshold_ratio)?;
        ratio(at, "retainRatio", entry.retain_ratio)?;
        require(
            entry.retain_ratio.is_none() || entry.retain_tokens.is_none(),
            at,
            "retainTokens",
            "cannot be set along with retainRatio",
        )?;
        require(entry.max_tokens != Some(0), at, "maxTokens", "must be at least 1")?;
        require(entry.window != Some(0), at, "window", "must be at least 1")?;
        require(entry.max_output != Some(0), at, "maxOutput", "must be at least 1")?;
        let empty = |name: &Option<String>| name.as_ref().map(String::is_empty);
        let paired = empty(&entry.summarization_provider) == empty(&entry.summarization_model);
        require(paired, at, "summarizationModel", "must come with summarizationProvider, both empty or both not")?;
        entry.prices.map_or(Ok(()), |prices| check_prices(at, prices))?;
        let policy = self.overridden(Some(entry));
        // The default preset's own tail is a few steps at most, and suits any threshold.
        let of_preset = (self.preset == Preset::Reference).then_some(Retain::Ratio(REFERENCE_RETAIN_RATIO));
        let Some(Retain::Ratio(retain)) = policy.retain.or(of_preset) else { return Ok(()) };
        let key = if entry.retain_ratio.is_some() { "retainRatio" } else { "thresholdRatio" };
        let mut reason = format!("retainRatio ({retain}) must be below thresholdRatio ({})", policy.threshold_ratio);
        if policy.retain.is_none() {
            reason += ". That is the `reference` preset's default: set retainRatio";
        }
        require(retain < policy.threshold_ratio, at, key, &reason)
    }
}

fn check_prices(at: &str, prices: Prices) -> Checked {
    let (input, set) = (prices.input, prices.set());
    let (cached, output) = (set.cached.unwrap_or(0.0), set.output.unwrap_or(0.0));
    require(input > 0.0 && input.is_finite(), at, "prices.input", "must be above 0")?;
    require((0.0..=input).contains(&cached), at, "prices.cached", "must be from 0 to the price of input")?;
    require(output >= 0.0 && output.is_finite(), at, "prices.output", "must be at least 0")?;
    for (key, price) in [("prices.cacheWrite", prices.cache_write), ("prices.hourCacheWrite", prices.hour_cache_write)]
    {
        let holds = price.is_none_or(|price| price >= input && price.is_finite());
        require(holds, at, key, "must be at least the price of input")?;
    }
    let holds = set.dollars_per_million.is_none_or(|dollars| dollars >= 0.0 && dollars.is_finite());
    require(holds, at, "prices.dollarsPerMillion", "must be at least 0")?;
    let mut factors = prices.long_prompt.iter().flat_map(|long| [long.input, long.output]);
    let holds = factors.all(|factor| factor >= 1.0 && factor.is_finite());
    require(holds, at, "prices.longPrompt", "its factors for input and output must be at least 1")
}

fn ratio(at: &str, key: &str, value: Option<f64>) -> Checked {
    require(value.is_none_or(|ratio| ratio > 0.0 && ratio <= 1.0), at, key, "must be above 0 and at most 1")
}

fn require(holds: bool, at: &str, key: &str, reason: &str) -> Checked {
    if holds { Ok(()) } else { Err(SettingsError::Invalid { key: format!("{at}{key}"), reason: reason.into() }) }
}
