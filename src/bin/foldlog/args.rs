//! The kinds of value that flags take.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use foldlog::{Api, Preset, proxy::Url};

/// The values that a flag takes, with their names.
type Choices<T> = &'static [(&'static str, T)];

pub const PRESETS: Choices<Preset> = &[("default", Preset::Default), ("reference", Preset::Reference)];
pub const APIS: Choices<Api> =
    &[("openai", Api::OpenAi), ("anthropic", Api::Anthropic), ("responses", Api::Responses), ("gemini", Api::Gemini)];

pub fn name_of<T: PartialEq>(choices: Choices<T>, value: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == value).map_or("unknown", |(name, _)| name)
}

pub fn one_of<T: Clone + Send + Sync>(choices: Choices<T>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(|given| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        choice.map(|(_, value)| value.clone()).ok_or("not one of the possible values")
    })
}

pub fn tokens() -> impl TypedValueParser<Value = u64> {
    value_parser!(u64).range(1..=u64::from(u32::MAX))
}

pub fn age(text: &str) -> Result<Duration, humantime::DurationError> {
    // Only in `M`, for months, does the case tell one unit from another.
    let units = text.chars().map(|letter| if letter == 'M' { letter } else { letter.to_ascii_lowercase() });
    humantime::parse_duration(units.collect::<String>().trim())
}

pub fn words(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the text is empty") } else { Ok(text.into()) }
}

pub fn base_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("must be a URL that starts with http:// or https://")
}
