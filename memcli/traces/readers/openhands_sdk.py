"""Events of the OpenHands SDK: saved in a list, or printed among the terminal's other output."""

from __future__ import annotations

from typing import Any

from memcli.messages.content import text_of
from memcli.messages.fields import Fields, Json, dig, embedded, first, flag, ident, listed, word
from memcli.messages.tool_calls import Result, result_of, state_of
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under
from memcli.traces.providers import read_response
from memcli.traces.readers.openhands import (
    add_requests,
    condense,
    note_observation,
    observation_result,
)
from memcli.values import as_text

_BOOKKEEPING = frozenset(
    {
        "condensationrequest",
        "condensationsummaryevent",
        "hookexecutionevent",
        "interruptevent",
        "llmcompletionlogevent",
        "pauseevent",
        "securityanalysisevent",
        "streamingdeltaevent",
        "tokenevent",
    }
)
_OWN_KINDS = frozenset({"actionevent", "messageevent", "observationevent", "systempromptevent"})


def _events_in(document: Json) -> list[Any] | None:
    return None if "kind" in document else list_under(document, "history", "events", "items")


def _read(builder: ConversationBuilder, event: Json) -> None:
    kind, before = word(event["kind"]), builder.last
    builder.at(event.get("timestamp"))
    if kind == "condensation":
        condense(builder, event)
    elif kind == "conversationstateupdateevent":
        value = event.get("value")
        if stats := value if word(event.get("key")) == "stats" else dig(value, "stats"):
            builder.document = Fields(builder.document, stats=stats)
    else:
        _read_event(builder, kind, event)
        note_observation(builder, event, event.get("action_id"), event.get("observation"))
        if kind != "systempromptevent":
            builder.note_steps(event.get("id"), before)
    if response_id := ident(event.get("llm_response_id")):
        builder.replies.append(CountedReply(before, builder.time, response_id))


def _read_event(builder: RunBuilder, kind: str, event: Json) -> None:
    if kind == "actionevent":
        _read_action(builder, event)
    elif result := _result(kind, event):
        builder.result(event.get("tool_call_id"), result)
    elif kind == "messageevent":
        _read_message(builder, event)
    elif kind == "systempromptevent":
        for part in (event["system_prompt"], event.get("dynamic_context")):
            builder.system(as_text(dig(part, "text")))
    elif kind == "conversationerrorevent":
        builder.notice(as_text(first(event, "detail", "code")))
    elif kind not in _BOOKKEEPING:
        builder.reading.pass_over(event, unknown=as_text(event["kind"]))


def _read_message(builder: RunBuilder, event: Json) -> None:
    message, source = event["llm_message"], word(event.get("source"))
    if source == "agent":
        read_response(builder, message)
    else:
        peer = ident(event.get("sender")) or "user"
        builder.user(message.get("content"), peer=peer, injected=source != "user")


def _read_action(builder: RunBuilder, event: Json) -> None:
    name, call_id, made = event["tool_name"], event.get("tool_call_id"), event.get("tool_call")
    arguments = dig(made, "arguments") or dig(made, "function", "arguments") or event.get("action")
    builder.respond(event.get("llm_response_id"))
    builder.say(as_text(event.get("reasoning_content")), reasoning=True)
    builder.say(text_of(event.get("thought")))
    for block in listed(event.get("thinking_blocks")):
        builder.keep_block("reasoning", block)
    if name == "task" and (fields := embedded(arguments)).get("prompt"):
        builder.delegate(fields["prompt"], fields.get("subagent_type"), call_id)
    else:
        builder.call(name, arguments, call_id).is_final = name == "finish"


def _result(kind: str, event: Json) -> Result | None:
    if kind == "agenterrorevent":
        return result_of(event.get("error"), failed=True)
    if kind == "userrejectobservation":
        return Result(as_text(event.get("rejection_reason")), state="rejected")
    if kind != "observationevent":
        return None
    seen = event["observation"]
    # A command that fails leaves `is_error` false.
    failed = flag(seen.get("is_error")) or state_of(seen.get("status")) == "failed"
    return observation_result(first(seen, "content", "output", "message"), seen, failed=failed)


def _is_own(event: Json) -> bool:
    return word(event.get("kind")) in _OWN_KINDS


FORMAT = Layout(_events_in, _read, add_requests).as_format("openhands_sdk", _is_own)
