"""OpenHands 0.x: a list of actions and observations, or evaluation output with a run a line."""

from __future__ import annotations

from itertools import chain
from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, Result, dig, ident, listed, objects, result_of, word
from memcli.traces.conversations import Conversation, Layout, Reply, list_under
from memcli.traces.readers.openhands_events import condense, note_observation, tell_requests
from memcli.values import as_text

# Before function calling, these were calls without `tool_call_metadata`.
_TOOL_ACTIONS = frozenset(
    {"browse", "browse_interactive", "delegate", "edit", "read", "run", "run_ipython", "write"}
)
_BOOKKEEPING = frozenset({"change_agent_state", "condensation_request", "null", "recall"})
_COUNTED = ("id", "model", "usage")


def _events_in(document: Json) -> list[Any] | None:
    events = list_under(document, "history", "events", "trajectory")
    # The oldest evaluation output pairs each action with its observation.
    return None if events is None else list(chain.from_iterable(map(listed, events)))


def _read(run: Conversation, event: Json) -> None:
    run.at(event.get("timestamp"))
    before, kind = run.last, word(event.get("action"))
    if kind == "condensation":
        condense(run, event.get("args") or {})
    elif "action" in event:
        _read_action(run, kind, event)
    else:
        _read_observation(run, word(event["observation"]), event)
        note_observation(run, event, event.get("cause"), event.get("extras"))
    if kind not in ("system", "condensation"):
        run.note_steps(event.get("id"), before)
    if kind not in ("", "system") and word(event.get("source")) == "agent" and run.last > before:
        response = dig(event, "tool_call_metadata", "model_response")
        id, counted = ident(dig(response, "id")), {k: dig(response, k) for k in _COUNTED}
        run.replies.append(Reply(before, run.time, id, counted, event.get("llm_metrics")))


def _read_action(run: RunBuilder, kind: str, event: Json) -> None:
    args, own = event.get("args") or {}, word(event.get("source")) == "agent"
    if event.get("tool_call_metadata") or (own and kind in _TOOL_ACTIONS):
        _read_call(run, kind, event)
    elif kind == "system":
        run.system(as_text(args.get("content")))
    elif kind in ("message", "finish", "think", "reject") and own:
        run.respond()
        run.say(as_text(args.get("content") or args.get("final_thought") or args.get("thought")))
        run.respond()
    elif kind == "message":
        injected = word(event.get("source")) != "user"
        run.user(args.get("content") or event.get("message"), injected=injected)
    elif kind not in _BOOKKEEPING | _TOOL_ACTIONS:
        run.reading.unknown[kind or "untyped"] += 1


def _read_call(run: RunBuilder, kind: str, event: Json) -> None:
    args, metadata = event.get("args") or {}, event.get("tool_call_metadata") or {}
    response = metadata.get("model_response")
    run.respond(
        dig(response, "id") if (metadata.get("total_calls_in_response") or 1) != 1 else None
    )
    if kind != "think":
        run.say(as_text(args.get("thought")))
    if kind == "delegate":
        request = dig(args, "inputs", "task") or args.get("inputs")
        call = run.delegate(request, args.get("agent"), event.get("id"))
    else:
        arguments = _as_called(response, metadata.get("tool_call_id")) or {
            key: value for key, value in args.items() if kind == "think" or word(key) != "thought"
        }
        call = run.call(metadata.get("function_name") or kind, arguments, event.get("id"))
    # Results name the event that caused them, which is what the call was paired by above.
    call.call_id = ident(metadata.get("tool_call_id"))
    if kind == "finish":
        call.is_final, call.result = True, Result(state="completed")


def _as_called(response: Any, call_id: object) -> Any:
    """The arguments as the model wrote them, without the defaults that the event adds."""
    choices = objects(dig(response, "choices"))
    calls = [call for choice in choices for call in objects(dig(choice, "message", "tool_calls"))]
    own = [call for call in calls if call.get("id") == call_id]
    return dig(own[0], "function", "arguments") if len(own) == 1 else None


def _read_observation(run: Conversation, kind: str, event: Json) -> None:
    cause, content = ident(event.get("cause")), event.get("content")
    answers = bool(event.get("tool_call_metadata")) or (cause and run.pairing.awaits(cause))
    if answers and kind != "null":
        run.result(cause, _result(kind, event))
    elif kind == "error":
        run.notice(as_text(content))
    elif kind == "condense":
        condense(run, {"summary": content})


def _result(kind: str, event: Json) -> Result:
    result = observed(event.get("content"), event.get("extras"), failed=kind == "error")
    if kind == "user_rejected":
        result.state = "rejected"
    return result


def observed(content: Any, details: Any, *, failed: bool) -> Result:
    """An observation's result. OpenHands gives -1 as the exit code of a command that still runs."""
    code = dig(details, "metadata", "exit_code") or dig(details, "exit_code")
    running = ident(code) == "-1"
    result = result_of(content, failed=failed, exit_code=None if running else code)
    if running and not failed:
        result.state = "working"
    return result


def _is_own(event: Json) -> bool:
    is_action = isinstance(event.get("action"), str) and "args" in event and "source" in event
    return is_action or (isinstance(event.get("observation"), str) and "extras" in event)


FORMAT = Layout(_events_in, _read, tell_requests).as_format("openhands", _is_own)
