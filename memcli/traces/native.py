"""Reading and writing memcli's own trace format. `docs/trace-format.md` describes it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, cast

from memcli.errors import MemcliError, TraceError
from memcli.log.events import MARK_NAMES, Entry, Mark, Request, Update
from memcli.log.fold import LogState
from memcli.log.runs import Run
from memcli.log.window import Limits
from memcli.messages.fields import Json
from memcli.messages.usage import request_of
from memcli.steps import (
    STEP_TYPES,
    ActionStep,
    CompactionStep,
    DelegationStep,
    MessageStep,
    Reason,
    ScratchpadStep,
    Step,
    SystemPromptStep,
    Task,
    TaskStep,
)
from memcli.text.units import format_duration, parse_duration
from memcli.traces.format import Format, Reading, Record, RefusalError, Unparsed
from memcli.traces.times import parse_time
from memcli.values import as_state, as_text, iso

VERSION = 4

_DIRECTIONS = {"in": "task", "incoming": "task", "out": "delegation", "outgoing": "delegation"}
_TYPES = {*STEP_TYPES.keys() - {"delegation"}, "session", "update", "mark", "request"}
ABOUT_A_RUN = ("title", "project", "branch", "model", "task_id")
"""The text fields of a session line, which a `Run` has under the same names."""
_FOREIGN_KEYS = {"role", "uuid", "sessionid", "payload", "data", "subtype", "session_id"}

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


class StepIndex(Protocol):
    """The steps that a line may refer to: those of its file, or of the session that takes it."""

    def with_task_id(self, task_id: str) -> Sequence[Task]: ...
    def by_handle(self, handle: str) -> Step | None: ...


def parse_line(value: Any, earlier: StepIndex, unparsed: Unparsed) -> Entry | None:
    """The entry that a line stands for; None for one that is about the session as a whole."""
    line = _normalised(value)
    kind = line["type"]
    common: Json = {"timestamp": parse_time(line.get("time", line.get("timestamp")))}
    if kind == "session" or (kind == "mark" and _word(line, "mark") == "pruned"):
        return None
    if kind == "mark":
        return _mark(line, earlier, **common)
    if kind == "request":
        about = {"model": _text(line, "model"), "key": _id(line.get("key")), **common}
        request, bad = request_of(line, line.get("cost"), **about)
        unparsed.bad_counts += ((unparsed.line, name) for name in bad)
        return request or Request(**about)
    common["extra"] = line.get("extra")
    if not isinstance(common["extra"], dict | None):
        raise TraceError('"extra" must be a JSON object')
    if kind == "update":
        return _update(line, _target(line.get("id"), earlier), common)
    if kind == "task":
        return _task(line, earlier, common)
    if kind == "call":
        return _call(line, common)
    if kind == "compaction":
        return CompactionStep(as_text(line.get("content")), **common)
    if kind == "system":
        return SystemPromptStep(_required(line, "content"), **common)
    if kind == "note":
        return ScratchpadStep(_required(line, "content"), _flag(line, "pinned"), **common)
    if kind == "message":
        round = _whole_number(line, "round")
        return MessageStep(_required(line, "content"), line.get("speaker"), round, **common)
    raise TraceError(f"{kind[:40]!r} is not a type of line")


def _normalised(value: Any) -> Json:
    if not isinstance(value, dict):
        raise TraceError("a line must be a JSON object")
    line = {key.strip().lower(): item for key, item in value.items()}
    if not isinstance(line.get("type"), str):
        raise TraceError('this line has no "type"')
    line["type"] = _word(line, "type")
    return line


def _word(line: Json, key: str) -> str:
    return as_text(line.get(key)).strip().lower()


def _text(line: Json, key: str) -> str | None:
    return None if line.get(key) is None else as_text(line[key])


def _id(value: object) -> str | None:
    """An id as text. A spreadsheet may have made `7.0` of `7`."""
    return as_text(int(value) if type(value) is float and value.is_integer() else value) or None


def _required(line: Json, key: str) -> str:
    if line.get(key) is None:
        raise TraceError(f'a {line["type"]} line needs "{key}"')
    return as_text(line[key])


def _flag(line: Json, key: str) -> bool:
    word = _word(line, key)
    if word not in ("true", "yes", "1", "false", "no", "0", ""):
        raise TraceError(f'"{key}" must be true or false, not {word[:40]!r}')
    return word in ("true", "yes", "1")


def _whole_number(line: Json, key: str) -> int | None:
    text = (_id(line.get(key)) or "").strip()
    if text and not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise TraceError(f'"{key}" must be a whole number, not {text[:40]!r}')
    return int(text) if text else None


def _outgoing_fields(line: Json) -> Json:
    ref = _word(line, "ref").upper()
    if ref and not re.fullmatch(r"TR-[0-9]{1,9}", ref):
        raise TraceError(f'"ref" must look like TR-7, not {ref[:40]!r}')
    ids = {key: _id(line.get(key)) for key in ("batch", "call_id")}
    return {"id": ref or None, "thought": line.get("thought"), **ids}


def _call(line: Json, common: Json) -> ActionStep:
    return ActionStep(
        _required(line, "tool"),
        line.get("args", {}),
        observation=line.get("output"),
        error=line.get("error") or None,
        state=line.get("state") or None,  # type: ignore[arg-type]
        is_final=_flag(line, "is_final"),
        raw_llm_response=line.get("raw_llm_response"),
        **_outgoing_fields(line),
        **common,
    )


def _task(line: Json, earlier: StepIndex, common: Json) -> Entry:
    direction, task_id, peer = _word(line, "direction"), _id(line.get("id")), _text(line, "peer")
    if direction and direction not in _DIRECTIONS:
        raise TraceError(f'"direction" must be "in" or "out", not {direction[:40]!r}')
    known = [
        task
        for task in (earlier.with_task_id(task_id) if task_id else ())
        if _DIRECTIONS.get(direction, task.kind) == task.kind and peer in (None, task.peer)
    ]
    # `export` writes every update as one, and marks a task that merely shares an id as new.
    if known and not _flag(line, "new"):
        return _update(line, _only(known, task_id), common)
    if task_id and line.get("content") is None:
        raise TraceError(f'no earlier task has the id {task_id!r}, and a new one needs "content"')
    common |= {"response": line.get("output"), "error": line.get("error") or None}
    common["state"] = line.get("state") or None
    if _DIRECTIONS.get(direction) == "delegation":
        common |= _outgoing_fields(line)
        return DelegationStep(_required(line, "content"), peer, task_id, **common)
    return TaskStep(_required(line, "content"), peer, task_id, **common)


def _update(line: Json, step: Step, common: Json) -> Update:
    if not isinstance(step, Task):
        raise TraceError(f"{step.handle} is not a task, so it cannot be updated")
    state = as_state(line["state"]) if line.get("state") else None
    results = _text(line, "output"), _text(line, "error")
    return Update(step.step_number, state, *results, _id(line.get("task_id")), **common)


def _mark(line: Json, earlier: StepIndex, **common: Any) -> Mark:
    name = _word(line, "mark")
    if name not in MARK_NAMES:
        raise TraceError(f'"mark" must be one of {", ".join(MARK_NAMES)}, not {name[:40]!r}')
    targets = () if name == "reset" else _targets(line, earlier)
    return Mark(name, targets, _text(line, "text"), **common)


def _targets(line: Json, earlier: StepIndex) -> tuple[int, ...]:
    ids = line["ids"] if isinstance(line.get("ids"), list) else [line.get("id")]
    return tuple(_target(each, earlier).step_number for each in ids)


def _target(value: object, earlier: StepIndex) -> Step:
    handle = _id(value) or ""
    found = earlier.by_handle(handle)
    return found or _only(earlier.with_task_id(handle), handle)


def _only(tasks: Sequence[Task], task_id: str | None) -> Task:
    if not tasks:
        raise TraceError(f"no earlier step has the id {task_id!r}")
    if len(tasks) > 1:
        raise TraceError(f'{len(tasks)} tasks have the id {task_id!r}; add "direction" and "peer"')
    return tasks[0]


class _Builder:
    """Builds one run from its lines, and is the `StepIndex` for them."""

    def __init__(self, key: int, reading: Reading) -> None:
        self.run, self._reading = Run(str(key)), reading
        reading.count(sessions=1)
        self._state, self._steps, self._calls = LogState(), 0, 0
        self._handles: dict[str, Step] = {}
        self._tasks: defaultdict[str, list[Task]] = defaultdict(list)

    def with_task_id(self, task_id: str) -> Sequence[Task]:
        return self._tasks.get(task_id, ())

    def by_handle(self, handle: str) -> Step | None:
        return self._handles.get(handle.lower())

    def take(self, value: Any) -> None:
        entry = parse_line(value, self, self._reading)
        if entry is None:
            self._about_session(_normalised(value))
            return
        if isinstance(entry, Step):
            self._reading.count(steps=1)
            self._steps += 1
            entry = entry.unchecked_copy(step_number=self._steps)
            self._handles[f"step-{self._steps}"] = entry
            if isinstance(entry, ActionStep | DelegationStep):
                self._calls = max(self._calls + 1, int((entry.id or "TR-0")[3:]))
                self._handles[(entry.id or f"TR-{self._calls}").lower()] = entry
        step = self._state.feed(entry).step
        if isinstance(step, Task) and step.task_id:
            others = (t for t in self._tasks[step.task_id] if t.step_number != step.step_number)
            self._tasks[step.task_id] = [*others, step]
        self.run.entries.append(entry)

    def _about_session(self, line: Json) -> None:
        run = self.run
        if line["type"] == "mark":
            if (reason := _word(line, "reason")) not in ("size", "age", "cleared"):
                raise TraceError('"reason" must be size, age or cleared')
            pruned = dict.fromkeys(_targets(line, self), cast(Reason, reason))
            run.pruned = (run.pruned or {}) | pruned
            return
        run.name, run.parent_name = _text(line, "name"), _text(line, "parent")
        vars(run).update({name: _text(line, name) for name in ABOUT_A_RUN})
        run.partial = line.get("partial") is True
        given: Json = {}
        if "max_size" in line:
            given["max_size"] = _whole_number(line, "max_size")
        if "max_age" in line:
            given["max_age"] = parse_duration(as_text(line["max_age"]) or "none")
        run.limits = Limits(**given)


def _read(records: Iterable[Record], reading: Reading) -> list[Run]:
    builders = [_Builder(1, reading)]
    for number, value in records:
        reading.line = number
        try:
            if (line := _normalised(value))["type"] == "session":
                version = _whole_number(line, "version") or VERSION
                if version > VERSION:
                    break
                if builders[-1].run.entries:
                    builders.append(_Builder(len(builders) + 1, reading))
            builders[-1].take(value)
        except RefusalError:
            raise
        except MemcliError as error:
            reading.skip(number, str(error).rstrip("."))
    else:
        return [builder.run for builder in builders if builder.run.entries]
    newer = f"this is version {version} of memcli's format, and this memcli reads up to {VERSION}"
    raise reading.refusal(f"{newer}. Upgrade memcli.", number)


def _detect(records: Sequence[Record]) -> bool:
    lines = [{k.lower(): v for k, v in r.value.items()} for r in records if type(r.value) is dict]
    native = [line for line in lines if _word(line, "type") in _TYPES]
    return (
        bool(native)
        and not any(_FOREIGN_KEYS & line.keys() for line in lines)
        and not any("cwd" in line for line in native if _word(line, "type") == "session")
        and not any(isinstance(line.get("message"), dict) for line in native)
        and (2 * len(native) >= sum("type" in line for line in lines))
    )


FORMAT = Format("memcli", _detect, _read)


def step_line(step: Step) -> Json:
    """A step as a line of the format."""
    line: Json = {"type": step.kind, "time": iso(step.timestamp)}
    if isinstance(step, TaskStep | DelegationStep):
        line |= {"type": "task", "direction": "in" if isinstance(step, TaskStep) else "out"}
    for name, value in step.__dict__.items():
        if name not in ("step_number", "timestamp", "pruned"):
            line[_KEYS.get(name, name)] = value
    if isinstance(step, ActionStep) and step.state == step.implied_state:
        del line["state"]
    return _present({key: line.get(key) for key in _ORDER} | line)


def run_lines(run: Run) -> Iterator[Json]:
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


def _update_line(update: Update, handle: str) -> Json:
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


def _mark_line(mark: Mark, handles: list[str]) -> Json:
    targets: Json = {"id": handles[0]} if len(handles) == 1 else {"ids": handles}
    line = {"type": "mark", "mark": mark.name, **({} if mark.name == "reset" else targets)}
    return _present(line | {"text": mark.text, "time": iso(mark.timestamp)})


def _present(line: Json) -> Json:
    return {key: value for key, value in line.items() if value is not None and value is not False}
