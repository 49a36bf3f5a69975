"""OpenHands 0.x, and the condensations and metrics that its SDK shares."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from memcli.messages.fields import Json, dig, ident, listed, objects, word
from memcli.messages.tool_calls import Result, result_of
from memcli.messages.usage import as_count
from memcli.traces.builder import RunBuilder
from memcli.traces.layout import ConversationBuilder, CountedReply, Layout, list_under
from memcli.traces.providers import add_request, add_response_request
from memcli.values import as_text

_COUNTS = {
    "input_tokens": "prompt_tokens",
    "cached_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "output_tokens": "completion_tokens",
    "reasoning_tokens": "reasoning_tokens",
}
_SUMMARY = "the summary"
"""Stands for the id of the condensation whose summary the model has."""

# Before function calling, these were calls without `tool_call_metadata`.
_TOOL_ACTIONS = frozenset(
    {"browse", "browse_interactive", "delegate", "edit", "read", "run", "run_ipython", "write"}
)
_BOOKKEEPING = frozenset({"change_agent_state", "condensation_request", "null", "recall"})
_COUNTED = ("id", "model", "usage")


def _is_own(event: Json) -> bool:
    is_action = isinstance(event.get("action"), str) and "args" in event and "source" in event
    return is_action or (isinstance(event.get("observation"), str) and "extras" in event)


def _events_in(document: Json) -> list[Any] | None:
    events = list_under(document, "history", "events", "trajectory")
    # The oldest evaluation output pairs each action with its observation.
    return None if events is None else list(chain.from_iterable(map(listed, events)))


def _read(builder: ConversationBuilder, event: Json) -> None:
    builder.at(event.get("timestamp"))
    before, kind = builder.last, word(event.get("action"))
    if kind == "condensation":
        condense(builder, event.get("args") or {})
    elif "action" in event:
        _read_action(builder, kind, event)
    else:
        _read_observation(builder, word(event["observation"]), event)
        note_observation(builder, event, event.get("cause"), event.get("extras"))
    if kind not in ("system", "condensation"):
        builder.note_steps(event.get("id"), before)
    if (
        kind not in ("", "system")
        and word(event.get("source")) == "agent"
        and builder.last > before
    ):
        response = dig(event, "tool_call_metadata", "model_response")
        id, counted = ident(dig(response, "id")), {k: dig(response, k) for k in _COUNTED}
        builder.replies.append(
            CountedReply(before, builder.time, id, counted, event.get("llm_metrics"))
        )


def _read_action(builder: RunBuilder, kind: str, event: Json) -> None:
    args, own = event.get("args") or {}, word(event.get("source")) == "agent"
    if event.get("tool_call_metadata") or (own and kind in _TOOL_ACTIONS):
        _read_call(builder, kind, event)
    elif kind == "system":
        builder.system(as_text(args.get("content")))
    elif kind in ("message", "finish", "think", "reject") and own:
        builder.respond()
        builder.say(
            as_text(args.get("content") or args.get("final_thought") or args.get("thought"))
        )
        builder.respond()
    elif kind == "message":
        injected = word(event.get("source")) != "user"
        builder.user(args.get("content") or event.get("message"), injected=injected)
    elif kind not in _BOOKKEEPING | _TOOL_ACTIONS:
        builder.reading.pass_over(event, unknown=kind or "untyped")


def _read_call(builder: RunBuilder, kind: str, event: Json) -> None:
    args, metadata = event.get("args") or {}, event.get("tool_call_metadata") or {}
    response = metadata.get("model_response")
    builder.respond(
        dig(response, "id") if (metadata.get("total_calls_in_response") or 1) != 1 else None
    )
    if kind != "think":
        builder.say(as_text(args.get("thought")))
    if kind == "delegate":
        request = dig(args, "inputs", "task") or args.get("inputs")
        call = builder.delegate(request, args.get("agent"), event.get("id"))
    else:
        arguments = _as_called(response, metadata.get("tool_call_id")) or {
            key: value for key, value in args.items() if kind == "think" or word(key) != "thought"
        }
        call = builder.call(metadata.get("function_name") or kind, arguments, event.get("id"))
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


def _read_observation(builder: ConversationBuilder, kind: str, event: Json) -> None:
    cause, content = ident(event.get("cause")), event.get("content")
    answers = bool(event.get("tool_call_metadata")) or (cause and builder.pairing.awaits(cause))
    if answers and kind != "null":
        builder.result(cause, _result(kind, event))
    elif kind == "error":
        builder.notice(as_text(content))
    elif kind == "condense":
        condense(builder, {"summary": content})


def _result(kind: str, event: Json) -> Result:
    result = observation_result(event.get("content"), event.get("extras"), failed=kind == "error")
    if kind == "user_rejected":
        result.state = "rejected"
    return result


def observation_result(content: Any, details: Any, *, failed: bool) -> Result:
    """An observation's result. OpenHands gives -1 as the exit code of a command that still runs."""
    code = dig(details, "metadata", "exit_code") or dig(details, "exit_code")
    running = ident(code) == "-1"
    result = result_of(content, failed=failed, exit_code=None if running else code)
    if running and not failed:
        result.state = "working"
    return result


def condense(builder: ConversationBuilder, details: Json) -> None:
    """Add a condensation as a compaction. It names the events it forgets, and keeps the rest."""
    summary, before = as_text(details.get("summary")), builder.last
    builder.compaction(summary)
    forgotten = set(_forgotten(details, list(builder.steps_of))) | (
        {_SUMMARY} if summary else set()
    )
    lost = {number for id in forgotten for number in builder.steps_of.pop(id, ())}
    builder.steps_of = {
        id: steps for id, steps in builder.steps_of.items() if lost.isdisjoint(steps)
    }
    builder.mark("keep", (number for steps in builder.steps_of.values() for number in steps))
    if summary:
        builder.note_steps(_SUMMARY, before)


def _forgotten(details: Json, ids: list[str]) -> list[str]:
    if isinstance(named := details.get("forgotten_event_ids"), list):
        return [ident(each) or "" for each in named]
    start, end = (as_count(details.get(f"forgotten_events_{e}_id")) for e in ("start", "end"))
    if start is None or end is None:
        return ids
    return [id for id in ids if (number := as_count(id)) is not None and start <= number <= end]


def note_observation(
    builder: ConversationBuilder, event: Json, action_id: Any, details: Any
) -> None:
    """Tie an observation to its call, to be forgotten together, and note the project's folder."""
    if (id := ident(event.get("id"))) and (steps := builder.steps_of.get(ident(action_id) or "")):
        builder.steps_of[id] = steps
    builder.run.project = builder.run.project or ident(dig(details, "metadata", "working_dir"))


def add_requests(builder: ConversationBuilder) -> None:
    """Add each request once, whether an event has its counts, or the run's metrics, or both."""
    # The calls of one response each have a copy of it.
    alike = groupby(builder.replies, lambda r: (r.id or r.after, dig(r.response, "usage")))
    replies = [next(copies) for _, copies in alike]
    usages = [
        each for metrics in _metrics(builder.document) for each in _usages_with_costs(metrics)
    ]
    costs = {ident(dig(usage, "response_id")): cost for usage, cost in usages}
    added_ids: set[str | None] = set()
    for reply, growth in zip(replies, _growth(replies), strict=True):
        builder.time = reply.time
        if dig(reply.response, "usage") is not None:
            added_ids.add(reply.id)
            cost = costs.get(reply.id) or growth.get("cost")
            add_response_request(builder, reply.response, cost=cost, after=reply.after)
        elif not usages and any(growth.values()):
            added_ids.add(reply.id)
            _add_request(builder, growth, growth["cost"], after=reply.after)
    _add_listed_requests(builder, usages, replies, added_ids)
    if not (added_ids or usages):
        for metrics in _metrics(builder.document):
            total = metrics.get("accumulated_token_usage")
            _add_request(builder, total, metrics.get("accumulated_cost"), calls=len(replies))
    builder.run.model = builder.run.model or ident(
        dig(builder.document, "metadata", "llm_config", "model")
    )


def _add_listed_requests(
    builder: ConversationBuilder,
    usages: list[tuple[Any, Any]],
    replies: list[CountedReply],
    added_ids: set[str | None],
) -> None:
    """Add the requests in the metrics. One that no event names goes to the next id-less reply."""
    places, at = {reply.id: at for at, reply in enumerate(replies) if reply.id}, -1
    for usage, cost in usages:
        id = ident(dig(usage, "response_id"))
        is_next = at + 1 < len(replies) and not replies[at + 1].id
        at = places.get(id or "", at + 1 if is_next else at)
        if id not in added_ids:
            reply = replies[max(at, 0)] if replies else CountedReply(0)
            builder.time = reply.time
            _add_request(builder, usage, cost, after=reply.after)


def _add_request(builder: ConversationBuilder, usage: Any, cost: Any, **about: Any) -> None:
    model, ids = dig(usage, "model"), (dig(usage, "response_id"),)
    model = None if model == "default" else model
    add_request(builder, usage, model, counts_of=_counts, ids=ids, cost=cost, **about)


def _counts(usage: Json) -> Json:
    return {name: usage.get(key) for name, key in _COUNTS.items()}


def _metrics(document: Json) -> list[Json]:
    """The SDK keeps metrics for each use of a model, such as the agent and its condenser."""
    by_use = dig(document, "stats", "usage_to_metrics")
    uses = list(by_use.values()) if isinstance(by_use, dict) else []
    return objects(uses or [document.get("metrics")])


def _usages_with_costs(metrics: Json) -> Iterator[tuple[Any, Any]]:
    """Each request's counts, with its cost if the two lists are in step."""
    usages, costs = listed(metrics.get("token_usages")), objects(metrics.get("costs"))
    for at, usage in enumerate(usages):
        yield usage, costs[at].get("cost") if len(costs) == len(usages) else None


def _growth(replies: list[CountedReply]) -> Iterator[Json]:
    """How much the running totals grew with each reply; nothing where that cannot be told."""
    earlier: Json | None = {}
    for reply in replies:
        usage = dig(reply.totals, "accumulated_token_usage")
        now: Json = {name: as_count(dig(usage, name)) or 0 for name in _COUNTS.values()}
        cost = dig(reply.totals, "accumulated_cost")
        now["cost"] = cost if type(cost) is float else as_count(cost) or 0
        if reply.totals and earlier is not None:
            yield {name: max(value - earlier.get(name, 0), 0) for name, value in now.items()}
        else:
            yield {}
        earlier = now if reply.totals else None


FORMAT = Layout(_events_in, _read, add_requests).as_format("openhands", _is_own)
