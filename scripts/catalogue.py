"""Writes the catalogue of models, src/model/catalogue/models.rs, from two public lists.

    pip install --no-deps --upgrade litellm && pip install --upgrade genai-prices
    python scripts/catalogue.py

LiteLLM's list has limits, prices and abilities. genai-prices adds the Claude models that are too new or too old for
it. What neither has, the rule for thinking and the cache's lifetime, goes by vendor here.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from genai_prices.data import providers

OUTPUT = Path(__file__).parent.parent / "src/model/catalogue/models.rs"
LITELLM_LIST = "litellm/model_prices_and_context_window_backup.json"

# The vendors' own entries, by LiteLLM's name for each. Resellers' entries repeat them at other prices.
VENDORS = {"anthropic", "openai", "gemini", "deepseek", "moonshot", "minimax", "xai", "zai"}
# Snapshots and aliases, which the rule for matching finds anyway, and models that no agent runs on.
LEFT_OUT = re.compile(
    r"\d{4}|:|^chat-latest|audio|search|robotics|computer-use|gemma|vision|beta|exp|gv2|daybreak|healthcare|-law"
)
MILLION = 1_000_000
MINUTE, DAY = 60, 86_400
# Most models do not cache a shorter prefix.
USUAL_LEAST_CACHED = 1024


@dataclass(frozen=True)
class Listed:
    """What a list says of one model. Prices are in US dollars for a million tokens."""

    name: str
    vendor: str
    window: int
    max_output: int | None
    input: float
    cached: float | None
    cache_write: float | None
    output: float
    # The size of prompt above which prices rise, and the prices of input and output there.
    long_prompt: tuple[int, float, float] | None = None
    least_cached: int = USUAL_LEAST_CACHED
    reasons: bool = False

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.name)))


def plain_name(name: str) -> str:
    """A name as foldlog compares it: lower-case words with a dash between them."""
    words = re.sub(r"[^a-z0-9]+", "-", name.rsplit("/", 1)[-1].lower())
    return words.removesuffix("-latest").removesuffix("-0")


def from_litellm() -> Iterator[Listed]:
    path = Path(str(metadata.distribution("litellm").locate_file(LITELLM_LIST)))
    entries: dict[str, dict[str, Any]] = json.loads(path.read_text(encoding="utf-8"))
    for name, entry in entries.items():
        is_wanted = entry.get("litellm_provider") in VENDORS and entry.get("mode") in ("chat", "responses")
        is_whole = all(
            entry.get(key) for key in ("supports_function_calling", "max_input_tokens", "input_cost_per_token")
        )
        if is_wanted and is_whole and not LEFT_OUT.search(name):
            yield read_litellm(name, entry)


def read_litellm(name: str, entry: dict[str, Any]) -> Listed:
    def price(key: str) -> float:
        return float(entry.get(key, 0)) * MILLION

    long_prompt = None
    for key in entry:
        if tier := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            long_prompt = int(tier[2]) * 1000, price(key), price("output_cost_per_token" + tier[1])
    return Listed(
        name=plain_name(name),
        vendor=entry["litellm_provider"],
        window=int(entry["max_input_tokens"]),
        max_output=entry.get("max_output_tokens"),
        input=price("input_cost_per_token"),
        cached=price("cache_read_input_token_cost") or None,
        cache_write=price("cache_creation_input_token_cost") or None,
        output=price("output_cost_per_token"),
        long_prompt=long_prompt,
        least_cached=int(entry.get("prompt_cache_min_tokens", USUAL_LEAST_CACHED)),
        reasons=bool(entry.get("supports_reasoning")),
    )


def from_genai_prices() -> Iterator[Listed]:
    def base(price: Any) -> float:
        return float(getattr(price, "base", price) or 0)

    for model in next(provider for provider in providers if provider.id == "anthropic").models:
        prices: Any = model.prices[-1].prices if isinstance(model.prices, list) else model.prices
        if model.context_window:
            yield Listed(
                name=plain_name(model.id),
                vendor="anthropic",
                window=model.context_window,
                max_output=None,
                input=base(prices.input_mtok),
                cached=base(prices.cache_read_mtok) or None,
                cache_write=base(prices.cache_write_mtok) or None,
                output=base(prices.output_mtok),
            )


def with_limits_of_forerunner(model: Listed, others: list[Listed]) -> Listed:
    """genai-prices has no cap and no least cached prefix. They seldom change within a line such as claude-opus."""
    line = re.split(r"\d", model.name)[0]
    earlier = [other for other in others if re.split(r"\d", other.name)[0] == line and other.version < model.version]
    if not earlier:
        return model
    forerunner = max(earlier, key=lambda other: other.version)
    return replace(model, max_output=forerunner.max_output, least_cached=forerunner.least_cached)


def thinking_rule(model: Listed) -> str:
    """Claude checks all that precedes a thinking block from version 5 on. DeepSeek and Kimi want theirs back.

    https://platform.claude.com/docs/en/build-with-claude/preserved-thinking/prefix-checks
    https://api-docs.deepseek.com/guides/thinking_mode
    """
    is_older_claude = model.vendor == "anthropic" and () < model.version < (5,)
    return "Free" if is_older_claude or model.vendor in ("deepseek", "moonshot") else "Bound"


def cache_seconds(model: Listed) -> int | None:
    """How long the cache lasts unless a request says otherwise. The other vendors state no lifetime.

    https://platform.claude.com/docs/en/build-with-claude/prompt-caching
    https://developers.openai.com/api/docs/guides/prompt-caching
    """
    if model.vendor == "anthropic":
        return 5 * MINUTE
    if model.vendor != "openai":
        return None
    if model.cache_write or model.version >= (5, 6):
        return 30 * MINUTE
    return DAY if model.version >= (5,) else 10 * MINUTE


def row(model: Listed) -> str:
    def number(value: float) -> str:
        return repr(round(value, 6))

    def option(value: object) -> str:
        return "None" if value is None else f"Some({value})"

    is_claude = model.vendor == "anthropic"
    long_prompt = None
    if model.long_prompt:
        above, long_input, long_output = model.long_prompt
        factors = long_input / model.input, max(long_output / model.output, 1.0)
        long_prompt = f"LongPrompt::new({above}, {number(factors[0])}, {number(factors[1])})"
    # These of OpenAI's are what its windows of 400,000 and 1,050,000 leave beside the largest reply.
    limits_prompt = model.vendor == "gemini" or (model.vendor == "openai" and model.window in (272_000, 922_000))
    fields = {
        "name": json.dumps(model.name),
        "window": model.window,
        "limits_prompt": json.dumps(limits_prompt),
        "max_output": option(model.max_output),
        "input": number(model.input),
        "cached": number(model.cached or model.input),
        "cache_write": number(model.cache_write or model.input),
        "output": number(model.output),
        "long_prompt": option(long_prompt),
        "cache_seconds": option(cache_seconds(model)),
        "least_cached": model.least_cached,
        "thinking": thinking_rule(model),
        # Claude before version 5 thinks only when it is asked to.
        "reasons": json.dumps(thinking_rule(model) == "Bound" if is_claude else model.reasons),
        "takes_system_messages": json.dumps(is_claude and model.version >= (4, 8)),
    }
    return "    Model { " + ", ".join(f"{key}: {value}" for key, value in fields.items()) + " },\n"


def main() -> None:
    models = {model.name: model for model in from_litellm()}
    for model in from_genai_prices():
        models.setdefault(model.name, with_limits_of_forerunner(model, list(models.values())))
    oldest_first = sorted(models.values(), key=lambda model: (model.vendor, model.version, model.name))
    OUTPUT.write_text(
        "//! Written by `scripts/catalogue.py`. Do not edit it.\n//!\n"
        f"//! The figures are from LiteLLM {metadata.version('litellm')} (MIT; Copyright (c) 2023 Berri AI)\n"
        f"//! and Pydantic's genai-prices {metadata.version('genai-prices')} (MIT).\n\n"
        "use super::Model;\n"
        "use crate::model::{\n    LongPrompt,\n    ThinkingRule::{Bound, Free},\n};\n\n"
        "/// Each vendor's models, the oldest first.\n"
        "#[rustfmt::skip]\n"
        f"pub(super) const MODELS: &[Model] = &[\n{''.join(map(row, oldest_first))}];\n",
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
