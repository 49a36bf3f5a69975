"""mini-swe-agent's trajectories: chat messages, with commands as tool calls or in code fences."""

from __future__ import annotations

import re
from collections.abc import Sequence

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, ident, objects, word
from memcli.messages.tool_calls import Result, command_result, result_of
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Record, objects_in
from memcli.traces.layout import ConversationBuilder, Layout
from memcli.traces.providers import add_response_request, read_item, read_message, read_response
from memcli.traces.readers.openai_chat import messages_in

_COMMAND = re.compile(
    r"```(?:mswea_bash_command|bash)[ \t]*\r?\n(.*?)\r?\n```|<mswea_bash_command>(.*?)</mswea_\w+>",
    re.DOTALL,
)
_OWN_RESULT = re.compile(r'\s*(<returncode>|\{\s*"returncode")')


def _read(builder: RunBuilder, message: Json) -> None:
    role = word(message.get("role"))
    builder.at(message.get("timestamp") or dig(message, "extra", "timestamp"))
    # After a format error, the response is on the message that complains of it.
    response = dig(message, "extra", "response") or message
    add_response_request(builder, response, cost=dig(message, "extra", "cost"), after=builder.last)
    if not role:
        _read_responses_item(builder, message)
    elif role == "assistant":
        _read_assistant(builder, message)
    elif role == "tool":
        builder.result(message.get("tool_call_id"), _result(message))
    elif role not in ("user", "exit") or not builder.has_responded:
        read_message(builder, message)
    elif builder.pairing.awaits():
        builder.result(None, _result(message))
    elif word(dig(message, "extra", "interrupt_type")) == "usernewtask":
        builder.user(message.get("content"))
    else:
        builder.notice(text_of(message.get("content")))


def _read_responses_item(builder: RunBuilder, item: Json) -> None:
    """Read a message from the Responses API, which is a whole response or a call's output."""
    for each in objects(item["output"]) if word(item.get("object")) == "response" else [item]:
        read_item(builder, each)


def _read_assistant(builder: RunBuilder, message: Json) -> None:
    text = text_of(message.get("content"))
    commands = [] if message.get("tool_calls") else _COMMAND.findall(text)
    if len(commands) != 1:  # the harness runs a reply's command only if there is exactly one
        read_response(builder, message)
        return
    builder.respond()
    builder.say(_COMMAND.sub("", text).strip())
    builder.call("bash", {"command": "".join(commands[0]).strip()})


def _result(message: Json) -> Result:
    code = dig(message, "extra", "returncode")
    content = message.get("content")
    return command_result(content) if code is None else result_of(content, exit_code=code)


def _finish(builder: ConversationBuilder) -> None:
    config = dig(builder.document, "info", "config")
    builder.run.model = builder.run.model or ident(dig(config, "model", "model_name"))
    builder.run.project = ident(dig(config, "environment", "cwd"))


_LAYOUT = Layout(messages_in, _read, _finish)


def detect(head: Sequence[Record]) -> bool:
    if any(word(value.get("trajectory_format")).startswith("mini") for value in objects_in(head)):
        return True
    return any(
        word(message.get("role")) in ("user", "tool")
        and _OWN_RESULT.match(text_of(message.get("content")))
        for message in _LAYOUT.sample(head)
    )


FORMAT = Format("mini_swe_agent", detect, _LAYOUT.read)
