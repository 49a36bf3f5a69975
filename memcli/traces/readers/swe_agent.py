"""SWE-agent's `.traj` files."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, embedded, first, flag, ident, objects, word
from memcli.messages.tool_calls import result_of
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import ConversationBuilder, Layout, list_under
from memcli.traces.providers import read_message
from memcli.values import as_text

# An action is a command line. These commands are SWE-agent's tools, and the rest are the shell's.
_TOOLS = frozenset(
    {
        "create",
        "edit",
        "filemap",
        "find_file",
        "goto",
        "insert",
        "open",
        "scroll_down",
        "scroll_up",
        "search_dir",
        "search_file",
        "str_replace_editor",
        "submit",
    }
)


def _items_in(document: Json) -> list[Any] | None:
    """The messages that set the task, and then the steps. The rest of `history` repeats those."""
    if (steps := list_under(document, "trajectory")) is None:
        return None
    history = document.get("history") or next(
        (first(step, "messages", "query") for step in objects(steps)), None
    )
    real = (message for message in objects(history) if not flag(message.get("is_demo")))
    return [*takewhile(lambda message: word(message.get("role")) != "assistant", real), *steps]


def _read(builder: RunBuilder, item: Json) -> None:
    if "role" in item:
        read_message(builder, item)
        return
    action, observation = as_text(item["action"]).strip(), item.get("observation")
    builder.run.project = builder.run.project or ident(
        embedded(item.get("state")).get("working_dir")
    )
    builder.respond()
    builder.say(text_of(first(item, "thought", "response")))
    if not action:
        builder.notice(text_of(observation))
        return
    command = action.split(maxsplit=1)[0]
    call = builder.call(command if command in _TOOLS else "bash", {"command": action})
    call.result = None if observation is None else result_of(observation)


def _finish(builder: ConversationBuilder) -> None:
    config = embedded(builder.document.get("replay_config"))
    builder.run.model = ident(dig(config, "agent", "model", "name"))


def _is_own(step: Json) -> bool:
    return isinstance(step.get("action"), str) and "observation" in step and "thought" in step


FORMAT = Layout(_items_in, _read, _finish).as_format("swe_agent", _is_own)
