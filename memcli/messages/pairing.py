"""Pairing results with calls, whose ids may be reused or blank, and whose results come early."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from memcli.log.runs import NeedsWholeFile
from memcli.messages.content import Json, Result, ident, state_of
from memcli.messages.earlier import EarlierIds
from memcli.steps import ActionStep, DelegationStep
from memcli.values import FINAL_STATES, as_text


@dataclass(slots=True)
class OpenCall:
    """An outgoing step in the making. With a `request` it is a delegation, and `name` its peer."""

    name: str
    arguments: Any
    call_id: str | None
    response: int
    """Which of the model's responses made it. Calls that share one were parallel."""
    time: datetime | None = None
    thought: str | None = None
    extra: Json | None = None
    request: str | None = None
    is_final: bool = False
    result: Result | None = None

    @property
    def is_open(self) -> bool:
        return self.result is None or self.result.state == "working"

    def step(self, batch: str | None) -> ActionStep | DelegationStep:
        result = self.result or _NO_RESULT
        extra = (self.extra or {}) | result.extra if result.extra else self.extra
        shared: Json = {
            "state": result.state,
            "error": result.error,
            "thought": self.thought,
            "batch": batch,
            "call_id": self.call_id,
            "timestamp": self.time,
            "extra": extra,
        }
        if self.request is not None:
            peer = self.name or None
            return DelegationStep(
                self.request, peer, result.task_id, response=result.output, **shared
            )
        shared["tool_name"], shared["tool_args"] = self.name, self.arguments
        shared["observation"], shared["is_final"] = result.output, self.is_final
        return _BLANK_CALL.checked_copy(shared)


_BLANK_CALL = ActionStep()
_NO_RESULT = Result(state="working")


def answer_jointly(calls: list[OpenCall], result: Result) -> None:
    """One result for several calls, which cannot be told apart in it, goes to the last."""
    for call in calls:
        call.result = result if call is calls[-1] else Result(state="completed")


class Stray(NamedTuple):
    """A result for which no call was waiting."""

    call_id: str | None
    result: Result
    line: int
    neighbours: deque[OpenCall]
    """The calls of the response that it followed."""


class Pairing:
    """Gives each result to the latest open call of its id, else to a call by position."""

    def __init__(self) -> None:
        # By id, then by response. Within one response, results come in the order of the calls.
        self._open: defaultdict[str | None, list[deque[OpenCall]]] = defaultdict(list)
        self._latest: deque[OpenCall] = deque()
        self._response = -1
        self._answers: dict[str | None, Result] = {}
        self._strays: list[Stray] = []
        self._agents: dict[str, Result] = {}
        self._earlier: Json = {"early": [], "working": []}
        """The state at the bookmark, if it began at one."""
        self._earlier_ids = EarlierIds()

    def state(self) -> Json | None:
        """What `restore` needs. None unless each result that came early has its call by now."""
        early = [stray.call_id for stray in self._strays]
        if len(set(early)) < len(early) or not all(map(self._open_call, early)):
            return None
        working = [id for id, result in self._agents.items() if result.state == "working"]
        return {
            "early": self._earlier["early"] + early,
            "working": self._earlier["working"] + working,
            "ids": self._earlier_ids.packed_with(self._open.keys() | self._answers.keys()),
        }

    def restore(self, state: Json) -> None:
        self._earlier, self._earlier_ids = state, EarlierIds(state["ids"])

    def expect(self, call: OpenCall) -> None:
        if call.call_id in self._earlier["early"]:
            raise NeedsWholeFile
        if call.response != self._response:
            self._response, self._latest = call.response, deque()
        self._latest.append(call)
        groups = self._open[call.call_id]
        if not groups or not groups[-1] or groups[-1][0].response != call.response:
            groups.append(deque())
        groups[-1].append(call)

    def answer(self, call_id: str | None, result: Result, line: int) -> OpenCall | None:
        """Returns the call that the result belongs to, if it is known yet."""
        call = self._open_call(call_id) if call_id else _first_open(self._latest)
        if call is not None:
            call.result = result
        elif self._answers.get(call_id) != result:  # else it was merely written twice
            if "ids" in self._earlier and not call_id:
                raise NeedsWholeFile
            self._earlier_ids.refuse(call_id)
            self._strays.append(Stray(call_id, result, line, self._latest))
        self._answers[call_id] = result
        self.watch(result)
        return call

    def awaits(self, call_id: object = None) -> bool:
        """Whether a call of this id has no result yet; without an id, one of the latest calls."""
        known = ident(call_id)
        return (self._open_call(known) if known else _first_open(self._latest)) is not None

    def watch(self, result: Result) -> None:
        """Let `settle` find a delegation's result by its task id."""
        if result.task_id:
            self._agents[result.task_id] = result

    def settle(self, task_id: object, status: object, report: object) -> bool:
        """Record how an agent that ran in the background ended. False if this is no news."""
        result, state = self._agents.get(ident(task_id) or ""), state_of(status)
        if result is None and state in FINAL_STATES and ident(task_id) in self._earlier["working"]:
            raise NeedsWholeFile
        if result is None or result.state != "working" or state not in FINAL_STATES:
            return False
        text = as_text(report) or None
        result.state = state
        if state == "failed":
            result.error = text
        elif text:
            result.output = text
        return True

    def finish(self) -> list[Stray]:
        """Place the results that came early or under another id. Returns those with no call."""
        unplaced = [s for s in reversed(self._strays) if not _give(s, self._open_call(s.call_id))]
        if unplaced and "ids" in self._earlier:
            raise NeedsWholeFile
        self._strays = []
        return [s for s in reversed(unplaced) if not _give(s, _first_open(s.neighbours))]

    def _open_call(self, call_id: str | None) -> OpenCall | None:
        groups = self._open.get(call_id)
        while groups:
            if call := _first_open(groups[-1]):
                return call
            groups.pop()
        return None


def _first_open(calls: deque[OpenCall]) -> OpenCall | None:
    while calls and calls[0].result is not None:
        calls.popleft()
    return calls[0] if calls else None


def _give(stray: Stray, call: OpenCall | None) -> bool:
    if call is not None:
        call.result = stray.result
    return call is not None
