"""The Agent Trajectory Interchange Format, as Harbor writes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial

from memcli.log.runs import Run
from memcli.traces.feeding import feed, feed_items, heads
from memcli.traces.format import Format, Reading, Record
from memcli.values import as_text
from memcli.wire.builder import RunBuilder
from memcli.wire.chat import read_blocks
from memcli.wire.content import embedded, text_of
from memcli.wire.fields import Json, dig, first, flag, ident, objects, word
from memcli.wire.pairing import Call, answer_jointly
from memcli.wire.results import Result, command_result

# Before there was a field for it, a compaction was only announced.
_ANNOUNCEMENT = re.compile(r"context (summari[sz]ation|compaction|compacted|condensation)", re.I)
_ANNOUNCEMENT_LENGTH = 200


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    runs: list[Run] = []

    def read_trajectory(document: Json, parent: Run | None = None) -> None:
        steps = document["steps"]
        trace_id = ident(first(document, "trajectory_id", "session_id"))
        builder = RunBuilder(reading, str(len(runs) + 1), ident(dig(document, "agent", "name")))
        builder.run.trace_id, builder.run.parent_key = trace_id, parent.key if parent else None
        feed_items(steps, reading, partial(_read_step, builder), "step")
        runs.append(builder.build())
        read_child = partial(read_trajectory, parent=builder.run)
        feed_items(document.get("subagent_trajectories"), reading, read_child, "sub-agent")

    feed(records, reading, read_trajectory)
    return runs


def _read_step(run: RunBuilder, step: Json) -> None:
    source, results = word(step["source"]), objects(dig(step, "observation", "results"))
    run.at(step.get("timestamp"))
    if source == "user":
        run.user(step.get("message"))
    elif source == "system":
        _read_system(run, step, results)
    else:
        if source != "agent":
            run.reading.unknown[f"source {source}"] += 1
        _read_agent(run, step, results)


def _read_system(run: RunBuilder, step: Json, results: list[Json]) -> None:
    text = text_of(step.get("message"))
    observed = "\n".join(filter(None, (text_of(result.get("content")) for result in results)))
    announced = len(text) < _ANNOUNCEMENT_LENGTH and _ANNOUNCEMENT.search(text)
    if dig(step, "extra", "context_management") or announced:
        run.compaction(observed or text)
    elif run.is_empty:
        run.system(text)
    else:
        run.notice("\n".join(filter(None, (text, observed))))


def _read_agent(run: RunBuilder, step: Json, results: list[Json]) -> None:
    run.respond()
    run.say(as_text(step.get("reasoning_content")), reasoning=True)
    read_blocks(run, step.get("message"))
    calls = [
        run.call(call["function_name"], call.get("arguments"), call.get("tool_call_id"))
        for call in step.get("tool_calls") or ()
    ]
    if calls and len(results) == 1 and not results[0].get("source_call_id"):
        answer_jointly(calls, _result(results[0]))
        _link(calls[-1], results[0])
        return
    for result in sorted(results, key=lambda result: not result.get("source_call_id")):
        call_id = result.get("source_call_id")
        if not call_id and not (calls and run.pairing.awaits()):
            run.notice(text_of(result.get("content")))
        elif call := run.result(call_id, _result(result)):
            _link(call, result)


def _result(result: Json) -> Result:
    marks = result.get("extra")
    failed = any(flag(dig(marks, key)) for key in ("is_error", "tool_result_is_error"))
    return command_result(result.get("content"), failed=failed)


def _link(call: Call, result: Json) -> None:
    """A call whose result refers to another trajectory was a delegation."""
    references = objects(result.get("subagent_trajectory_ref"))
    if references and call.result:
        order = embedded(call.arguments)
        call.request = as_text(first(order, "prompt", "task", "message") or call.arguments)
        call.name = as_text(order.get("subagent_type")) or call.name
        call.result.task_id = ident(first(references[0], "trajectory_id", "session_id"))


def detect(head: Sequence[Record]) -> bool:
    return any(word(value.get("schema_version")).startswith("atif") for value in heads(head))


FORMAT = Format("atif", detect, read)
