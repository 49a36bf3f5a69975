"""The Agent Trajectory Interchange Format, as Harbor writes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import text_of
from memcli.messages.fields import (
    Fields,
    Json,
    dig,
    embedded,
    first,
    flag,
    ident,
    listed,
    objects,
    word,
)
from memcli.messages.tool_calls import OpenCall, Result, command_result
from memcli.messages.usage import as_count
from memcli.traces.builder import RunBuilder, answer_jointly
from memcli.traces.format import Format, Reading, Record, feed, feed_items, objects_in
from memcli.traces.providers import add_request, read_blocks
from memcli.values import as_text

# Before there was a field for it, a compaction was only announced.
_ANNOUNCEMENT = re.compile(r"context (summari[sz]ation|compaction|compacted|condensation)", re.I)
_ANNOUNCEMENT_LENGTH = 200
_MAIN_COUNTS = ("prompt_tokens", "completion_tokens")


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    runs: list[Run] = []

    def read_trajectory(document: Json, parent: Run | None = None) -> None:
        steps = listed(document["steps"])
        builder = RunBuilder(reading, str(len(runs) + 1), ident(dig(document, "agent", "name")))
        builder.run.trace_id, builder.run.parent_key = _id(document), parent.key if parent else None
        trajectory = _Trajectory(builder, document)
        feed_items(steps, reading, trajectory.read_step, "step")
        runs.append(trajectory.build())
        read_child = partial(read_trajectory, parent=builder.run)
        feed_items(document.get("subagent_trajectories"), reading, read_child, "sub-agent")

    feed(records, reading, read_trajectory)
    return runs


def _id(trajectory: Json) -> str | None:
    return ident(first(trajectory, "trajectory_id", "session_id"))


class _Trajectory:
    def __init__(self, builder: RunBuilder, document: Json) -> None:
        self._builder, self._document = builder, document
        self._children = objects(document.get("subagent_trajectories"))
        self._copied: list[int] = []
        self._context_start = 1
        agent = document.get("agent")
        builder.run.model = ident(dig(agent, "model_name"))
        builder.run.project = _first_of(dig(agent, "extra", "cwds"))
        builder.run.branch = _first_of(dig(agent, "extra", "git_branches"))

    def read_step(self, step: Json) -> None:
        builder, is_copied = self._builder, flag(step.get("is_copied_context"))
        source, results = word(step["source"]), objects(dig(step, "observation", "results"))
        builder.at(step.get("timestamp"))
        before = builder.last
        if not is_copied:
            self._mark_copied()
            self._read_metrics(step)
        if source == "user":
            builder.user(step.get("message"))
        elif source == "system":
            self._read_system(step, results)
        else:
            if source != "agent":
                builder.reading.pass_over(step, unknown=f"source {source}")
            _read_agent(builder, step, [self._with_report(result) for result in results])
        if is_copied:
            self._copied += range(before + 1, builder.last + 1)

    def build(self) -> Run:
        self._mark_copied()
        steps = objects(self._document.get("steps"))
        if not any(first(embedded(step.get("metrics")), *_MAIN_COUNTS) for step in steps):
            self._read_totals([step for step in steps if not flag(step.get("is_copied_context"))])
        return self._builder.build()

    def _mark_copied(self) -> None:
        self._builder.mark("inherit", self._copied)
        self._copied = []

    def _read_metrics(self, step: Json) -> None:
        builder, metrics = self._builder, step.get("metrics")
        add_request(
            builder,
            metrics,
            step.get("model_name") or dig(self._document, "agent", "model_name"),
            counts_of=_counts,
            ids=(builder.run.trace_id, step.get("step_id"), builder.time),
            cost=dig(metrics, "cost_usd"),
            calls=step.get("llm_call_count"),
            after=builder.last,
        )

    def _read_totals(self, steps: list[Json]) -> None:
        builder, totals = self._builder, self._document.get("final_metrics")
        stated = (s.get("llm_call_count") for s in steps if word(s.get("source")) == "agent")
        calls = sum(1 if (count := as_count(each)) is None else count for each in stated)
        # The cost includes that of the sub-agents, which are sessions of their own.
        cost = _total_cost(self._document) - sum(map(_total_cost, self._children))
        counts_of = partial(_counts, prefix="total_")
        add_request(builder, totals, builder.run.model, counts_of=counts_of, cost=cost, calls=calls)

    def _with_report(self, result: Json) -> Json:
        """The result, with a sub-agent's last words if it only refers to that agent."""
        ids = set(map(_id, objects(result.get("subagent_trajectory_ref"))))
        steps = (
            s for each in self._children if _id(each) in ids for s in objects(each.get("steps"))
        )
        said = [step.get("message") for step in steps if word(step.get("source")) == "agent"]
        return Fields(result, content=said[-1]) if said and not result.get("content") else result

    def _read_system(self, step: Json, results: list[Json]) -> None:
        builder = self._builder
        text = text_of(step.get("message"))
        observed = "\n".join(filter(None, (text_of(result.get("content")) for result in results)))
        announced = len(text) < _ANNOUNCEMENT_LENGTH and _ANNOUNCEMENT.search(text)
        if (management := dig(step, "extra", "context_management")) or announced:
            builder.compaction(observed or text)
            if word(dig(management, "boundary")) == "append":
                builder.mark("keep", range(self._context_start, builder.last))
            else:
                self._context_start = builder.last
        elif builder.is_empty:
            builder.system(text)
        else:
            builder.notice("\n".join(filter(None, (text, observed))))


def _first_of(names: Any) -> str | None:
    return next(map(ident, listed(names)), None)


def _counts(metrics: Json, prefix: str = "") -> Json:
    extra = metrics.get("extra")
    return {
        "input_tokens": metrics.get(f"{prefix}prompt_tokens"),
        "cached_tokens": metrics.get(f"{prefix}cached_tokens"),
        "cache_write_tokens": dig(extra, f"{prefix}cache_creation_input_tokens"),
        "cache_write_1h_tokens": dig(extra, "cache_creation", "ephemeral_1h_input_tokens") or None,
        "output_tokens": metrics.get(f"{prefix}completion_tokens"),
    }


def _total_cost(trajectory: Json) -> float:
    cost = dig(trajectory, "final_metrics", "total_cost_usd")
    return cost if type(cost) is float else as_count(cost) or 0


def _read_agent(builder: RunBuilder, step: Json, results: list[Json]) -> None:
    builder.respond()
    builder.say(as_text(step.get("reasoning_content")), reasoning=True)
    read_blocks(builder, step.get("message"))
    calls = [
        builder.call(call["function_name"], call.get("arguments"), call.get("tool_call_id"))
        for call in step.get("tool_calls") or ()
    ]
    if calls and len(results) == 1 and not results[0].get("source_call_id"):
        answer_jointly(calls, _result(results[0]))
        _link(calls[-1], results[0])
        return
    for result in sorted(results, key=lambda result: not result.get("source_call_id")):
        call_id = result.get("source_call_id")
        if not call_id and not (calls and builder.pairing.awaits()):
            builder.notice(text_of(result.get("content")))
        elif call := builder.result(call_id, _result(result)):
            _link(call, result)


def _result(result: Json) -> Result:
    marks = result.get("extra")
    failed = any(flag(dig(marks, key)) for key in ("is_error", "tool_result_is_error"))
    return command_result(result.get("content"), failed=failed)


def _link(call: OpenCall, result: Json) -> None:
    """Make a call a delegation if its result refers to another trajectory."""
    references = objects(result.get("subagent_trajectory_ref"))
    if references and call.result:
        fields = embedded(call.arguments)
        call.request = as_text(first(fields, "prompt", "task", "message") or call.arguments)
        call.name = as_text(fields.get("subagent_type")) or call.name
        call.result.task_id = _id(references[0])


def detect(head: Sequence[Record]) -> bool:
    return any(word(value.get("schema_version")).startswith("atif") for value in objects_in(head))


FORMAT = Format("atif", detect, read)
