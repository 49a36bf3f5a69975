"""mini-swe-agent's trajectories: chat messages, with commands as tool calls or in code fences."""

from __future__ import annotations

import re
from collections.abc import Sequence

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, ident, objects, word
from memcli.messages.tool_calls import Result, command_result, result_of
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Record, heads
from memcli.traces.layout import ConversationBuilder, Layout
from memcli.traces.providers import add_response_request, read_item, read_message, read_response
from memcli.traces.readers.openai_chat import messages_in

_COMMAND = re.compile(
    r"```(?:mswea_bash_command|bash)[ \t]*\r?\n(.*?)\r?\n```|<mswea_bash_command>(.*?)</mswea_\w+>",
    re.DOTALL,
)
_OWN_RESULT = re.compile(r'\s*(<returncode>|\{\s*"returncode")')


def _read(run: RunBuilder, message: Json) -> None:
    role = word(message.get("role"))
    run.at(message.get("timestamp") or dig(message, "extra", "timestamp"))
    # After a format error, the response is on the message that complains of it.
    response = dig(message, "extra", "response") or message
    add_response_request(run, response, cost=dig(message, "extra", "cost"), after=run.last)
    if not role:
        _read_responses_item(run, message)
    elif role == "assistant":
        _read_assistant(run, message)
    elif role == "tool":
        run.result(message.get("tool_call_id"), _result(message))
    elif role not in ("user", "exit") or not run.has_responded:
        read_message(run, message)
    elif run.pairing.awaits():
        run.result(None, _result(message))
    elif word(dig(message, "extra", "interrupt_type")) == "usernewtask":
        run.user(message.get("content"))
    else:
        run.notice(text_of(message.get("content")))


def _read_responses_item(run: RunBuilder, item: Json) -> None:
    """With a model on the Responses API, a message is a whole response or a call's output."""
    for each in objects(item["output"]) if word(item.get("object")) == "response" else [item]:
        read_item(run, each)


def _read_assistant(run: RunBuilder, message: Json) -> None:
    text = text_of(message.get("content"))
    commands = [] if message.get("tool_calls") else _COMMAND.findall(text)
    if len(commands) != 1:  # the harness runs a reply's command only if there is exactly one
        read_response(run, message)
        return
    run.respond()
    run.say(_COMMAND.sub("", text).strip())
    run.call("bash", {"command": "".join(commands[0]).strip()})


def _result(message: Json) -> Result:
    code = dig(message, "extra", "returncode")
    content = message.get("content")
    return command_result(content) if code is None else result_of(content, exit_code=code)


def _finish(run: ConversationBuilder) -> None:
    config = dig(run.document, "info", "config")
    run.run.model = run.run.model or ident(dig(config, "model", "model_name"))
    run.run.project = ident(dig(config, "environment", "cwd"))


_LAYOUT = Layout(messages_in, _read, _finish)


def detect(head: Sequence[Record]) -> bool:
    if any(word(value.get("trajectory_format")).startswith("mini") for value in heads(head)):
        return True
    return any(
        word(message.get("role")) in ("user", "tool")
        and _OWN_RESULT.match(text_of(message.get("content")))
        for message in _LAYOUT.sample(head)
    )


FORMAT = Format("mini_swe_agent", detect, _LAYOUT.read)
