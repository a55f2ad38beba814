"""A plain agent loop on each vendor's SDK for a cloud, for clouds.py: cloud_agents.py SDK PROMPT."""

import json
import sys
from pathlib import Path
from typing import Any

TOKEN = "made-up-key"
SCHEMA: Any = {"type": "object", "properties": {"file_path": {"type": "string"}}}


def read_file(file_path: str) -> str:
    """Reads a file."""
    return Path(file_path).read_text()


def anthropic_on_vertex(history: list[Any]) -> None:
    from anthropic import AnthropicVertex

    messages = AnthropicVertex(access_token=TOKEN).messages
    tools: Any = [{"name": "read_file", "input_schema": SCHEMA}]
    while history[-1]["content"]:
        with messages.stream(model="claude-sonnet-4-6", max_tokens=4096, messages=history, tools=tools) as stream:
            blocks = stream.get_final_message().content
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": read_file(str(block.input["file_path"]))}
            for block in blocks
            if block.type == "tool_use"
        ]
        history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def google_on_vertex(history: list[Any]) -> None:
    from google.genai import Client
    from google.oauth2.credentials import Credentials

    login = Credentials(TOKEN)  # type: ignore[no-untyped-call]
    client = Client(vertexai=True, project="p", location="global", credentials=login)
    config: Any = {"tools": [read_file], "automatic_function_calling": {"maximum_remote_calls": 1000}}
    client.models.generate_content(model="gemini-3-pro-preview", contents=history[0]["content"], config=config)


def openai_on_azure(history: list[Any]) -> None:
    from openai import AzureOpenAI

    completions = AzureOpenAI(api_version="2025-04-01-preview").chat.completions
    tools: Any = [{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}]
    while calls := (
        reply := completions.create(model="team", messages=history, tools=tools).choices[0].message
    ).tool_calls:
        history.append(reply)
        for call in calls:
            assert call.type == "function"
            result = read_file(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    loops = {"anthropic": anthropic_on_vertex, "google": google_on_vertex, "azure": openai_on_azure}
    loops[sys.argv[1]]([{"role": "user", "content": sys.argv[2]}])
