#!/usr/bin/env python3
"""Checks request bodies against the types of the vendors' own Python SDKs.

    .ci/sdk_types.py FOLDER

The folder has one file of JSON lines for each wire form, as the property test in tests/forms saves them.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from anthropic.types import message_create_params
from google.genai import types as genai
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Body = dict[str, Any]
Check = Callable[[Body], None]


def consumed(value: object) -> object:
    """The value with each iterator read to its end. Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: consumed(field) for key, field in value.items()}
    if isinstance(value, (list, Iterator)):
        return [consumed(entry) for entry in value]
    return value


def typed_dict(params: Any) -> Check:
    """A check against one of OpenAI's or Anthropic's types. Validation drops a field that the type lacks."""
    adapter: TypeAdapter[Any] = TypeAdapter(params)

    def check(body: Body) -> None:
        for message in body.get("messages", []):
            # DeepSeek and others add this to OpenAI's form, and it goes back as it came.
            message.pop("reasoning_content", None)
        if consumed(adapter.validate_python(body)) != body:
            raise ValueError("the body has a field that the SDK does not know")

    return check


class GeminiBody(BaseModel):
    """The SDK has a type for each field of a body, and none for the whole."""

    model_config = ConfigDict(extra="forbid")

    contents: list[genai.Content]
    system_instruction: genai.Content | None = Field(None, alias="systemInstruction")
    tools: list[genai.Tool] = []
    generation_config: genai.GenerationConfig | None = Field(None, alias="generationConfig")


def check_gemini(body: Body) -> None:
    GeminiBody.model_validate_json(json.dumps(body))


def main() -> int:
    checks: dict[str, Check] = {
        "openai": typed_dict(completion_create_params.CompletionCreateParamsNonStreaming),
        "anthropic": typed_dict(message_create_params.MessageCreateParamsNonStreaming),
        "responses": typed_dict(response_create_params.ResponseCreateParamsNonStreaming),
        "gemini": check_gemini,
    }
    for form, check in checks.items():
        path = Path(sys.argv[1]) / f"{form}.jsonl"
        lines = path.read_text(encoding="utf-8").splitlines()
        for number, line in enumerate(lines, start=1):
            try:
                check(json.loads(line))
            except ValueError as error:
                print(f"{path}:{number}: {error}", file=sys.stderr)
                return 1
        print(f"{form}: {len(lines)} bodies accepted")
    return 0


if __name__ == "__main__":
    sys.exit(main())
