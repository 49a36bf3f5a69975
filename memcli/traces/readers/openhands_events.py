"""What OpenHands 0.x and its SDK have in common: condensations, and the metrics of requests."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from memcli.messages.content import Json, dig, ident, listed, objects
from memcli.messages.usage import as_count
from memcli.traces.conversations import Conversation, Reply
from memcli.traces.counting import tell_request, tell_response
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


def condense(run: Conversation, details: Json) -> None:
    """A condensation names the events that it forgets, so all others are kept."""
    summary, before = as_text(details.get("summary")), run.last
    run.compaction(summary)
    forgotten = set(_forgotten(details, list(run.steps_of))) | ({_SUMMARY} if summary else set())
    lost = {number for id in forgotten for number in run.steps_of.pop(id, ())}
    run.steps_of = {id: steps for id, steps in run.steps_of.items() if lost.isdisjoint(steps)}
    run.mark("keep", (number for steps in run.steps_of.values() for number in steps))
    if summary:
        run.note_steps(_SUMMARY, before)


def _forgotten(details: Json, ids: list[str]) -> list[str]:
    if isinstance(named := details.get("forgotten_event_ids"), list):
        return [ident(each) or "" for each in named]
    start, end = (as_count(details.get(f"forgotten_events_{e}_id")) for e in ("start", "end"))
    if start is None or end is None:
        return ids
    return [id for id in ids if (number := as_count(id)) is not None and start <= number <= end]


def note_observation(run: Conversation, event: Json, action_id: Any, details: Any) -> None:
    """A call is forgotten with its result, and the first command shows the project's folder."""
    if (id := ident(event.get("id"))) and (steps := run.steps_of.get(ident(action_id) or "")):
        run.steps_of[id] = steps
    run.run.project = run.run.project or ident(dig(details, "metadata", "working_dir"))


def tell_requests(run: Conversation) -> None:
    """Each request once, whether an event has its counts, or the run's metrics, or both."""
    # The calls of one response each have a copy of it.
    alike = groupby(run.replies, lambda r: (r.id or r.after, dig(r.response, "usage")))
    replies = [next(copies) for _, copies in alike]
    usages = [each for metrics in _metrics(run.document) for each in _listed(metrics)]
    costs = {ident(dig(usage, "response_id")): cost for usage, cost in usages}
    told: set[str | None] = set()
    for reply, growth in zip(replies, _growth(replies), strict=True):
        run.time = reply.time
        if dig(reply.response, "usage") is not None:
            told.add(reply.id)
            cost = costs.get(reply.id) or growth.get("cost")
            tell_response(run, reply.response, cost=cost, after=reply.after)
        elif not usages and any(growth.values()):
            told.add(reply.id)
            _tell(run, growth, growth["cost"], after=reply.after)
    _tell_listed(run, usages, replies, told)
    if not (told or usages):
        for metrics in _metrics(run.document):
            total = metrics.get("accumulated_token_usage")
            _tell(run, total, metrics.get("accumulated_cost"), calls=len(replies))
    run.run.model = run.run.model or ident(dig(run.document, "metadata", "llm_config", "model"))


def _tell_listed(
    run: Conversation, usages: list[tuple[Any, Any]], replies: list[Reply], told: set[str | None]
) -> None:
    """A request that no event names is that of the next reply without an id, if that is next."""
    places, at = {reply.id: at for at, reply in enumerate(replies) if reply.id}, -1
    for usage, cost in usages:
        id = ident(dig(usage, "response_id"))
        is_next = at + 1 < len(replies) and not replies[at + 1].id
        at = places.get(id or "", at + is_next)
        if id not in told:
            reply = replies[max(at, 0)] if replies else Reply(0)
            run.time = reply.time
            _tell(run, usage, cost, after=reply.after)


def _tell(run: Conversation, usage: Any, cost: Any, **about: Any) -> None:
    model, identity = dig(usage, "model"), (dig(usage, "response_id"),)
    model = None if model == "default" else model
    tell_request(run, usage, model, spelling=_counts, identity=identity, cost=cost, **about)


def _counts(usage: Json) -> Json:
    return {ours: usage.get(theirs) for ours, theirs in _COUNTS.items()}


def _metrics(document: Json) -> list[Json]:
    """The SDK keeps metrics for each use of a model, such as the agent and its condenser."""
    by_use = dig(document, "stats", "usage_to_metrics")
    uses = list(by_use.values()) if isinstance(by_use, dict) else []
    return objects(uses or [document.get("metrics")])


def _listed(metrics: Json) -> Iterator[tuple[Any, Any]]:
    """Each request's counts, with its cost if the two lists are in step."""
    usages, costs = listed(metrics.get("token_usages")), objects(metrics.get("costs"))
    for at, usage in enumerate(usages):
        yield usage, costs[at].get("cost") if len(costs) == len(usages) else None


def _growth(replies: list[Reply]) -> Iterator[Json]:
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
