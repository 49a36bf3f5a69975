"""A run as lines of memcli's own format, with nothing left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from memcli.log.events import Mark, Request, Update
from memcli.log.runs import Run
from memcli.log.window import Limits
from memcli.steps import ActionStep, DelegationStep, Step, TaskStep
from memcli.text.units import format_duration
from memcli.traces.native import ABOUT_A_RUN, VERSION, Line
from memcli.values import iso

_KEYS = {
    "id": "ref",
    "task_id": "id",
    "task": "content",
    "request": "content",
    "summary": "content",
    "tool_name": "tool",
    "tool_args": "args",
    "observation": "output",
    "response": "output",
}
_ORDER = ("type", "direction", "ref", "id", "time", "peer", "tool", "args", "speaker", "content")


def step_line(step: Step) -> Line:
    line: Line = {"type": step.kind, "time": iso(step.timestamp)}
    if isinstance(step, TaskStep | DelegationStep):
        line |= {"type": "task", "direction": "in" if isinstance(step, TaskStep) else "out"}
    for name, value in step.__dict__.items():
        if name not in ("step_number", "timestamp", "pruned"):
            line[_KEYS.get(name, name)] = value
    if isinstance(step, ActionStep) and step.state == step.implied_state:
        del line["state"]
    return _present({key: line.get(key) for key in _ORDER} | line)


def run_lines(run: Run) -> Iterator[Line]:
    """The lines of a run whose steps have their numbers and ids, as a stored one's have."""
    limits = run.limits or Limits()
    about = {name: getattr(run, name) for name in ("name", *ABOUT_A_RUN)}
    about["partial"] = run.partial or None
    yield _present({"type": "session", "version": VERSION, **about}) | {
        "max_size": limits.max_size,
        "max_age": format_duration(limits.max_age),
        "parent": run.parent_name,
    }
    handles: dict[int, str] = {}
    task_ids: set[str] = set()
    for entry in run.entries:
        if isinstance(entry, Step):
            handles[entry.step_number] = entry.id or f"step-{len(handles) + 1}"
            line = step_line(entry)
            yield line | {"new": True} if line.get("id") in task_ids else line
        elif isinstance(entry, Update):
            yield _update_line(entry, handles[entry.target])
        elif isinstance(entry, Request):
            line = {"type": "request", "time": iso(entry.timestamp), **vars(entry)}
            yield _present(line | {"timestamp": None})
        else:
            yield _mark_line(entry, [handles[n] for n in entry.targets if n in handles])
        if task_id := getattr(entry, "task_id", None):
            task_ids.add(task_id)
    for reason in ("size", "age", "cleared") if run.pruned is not None else ():
        ids = [handles[number] for number, why in (run.pruned or {}).items() if why == reason]
        yield {"type": "mark", "mark": "pruned", "reason": reason, "ids": ids}


def _update_line(update: Update, handle: str) -> Line:
    return _present(
        {
            "type": "update",
            "id": handle,
            "time": iso(update.timestamp),
            "state": update.state,
            "output": update.response,
            "error": update.error,
            "task_id": update.task_id,
            "extra": update.extra,
        }
    )


def _mark_line(mark: Mark, handles: list[str]) -> Line:
    targets: Line = {"id": handles[0]} if len(handles) == 1 else {"ids": handles}
    line = {"type": "mark", "mark": mark.name, **({} if mark.name == "reset" else targets)}
    return _present(line | {"text": mark.text, "time": iso(mark.timestamp)})


def _present(line: dict[str, Any]) -> Line:
    return {key: value for key, value in line.items() if value is not None and value is not False}
