"""The run builder. A reader reports what happened, in order, and the builder makes the steps.

It also pairs results with calls, whose ids may be reused or blank, and whose results may be early.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from operator import itemgetter
from typing import Any

from memcli.log.events import Entry, Fact, Mark, Request
from memcli.log.runs import NeedsWholeFile, Run, Start
from memcli.messages.content import split_content, unknown_blocks
from memcli.messages.fields import Json, ident
from memcli.messages.tool_calls import OpenCall, Result, state_of
from memcli.messages.usage import as_count, request_of
from memcli.steps import CompactionStep, MessageStep, Step, SystemPromptStep, TaskStep
from memcli.traces.bookmarks import EarlierIds
from memcli.traces.format import Stray, Unparsed
from memcli.traces.injected import voices
from memcli.traces.times import parse_time
from memcli.values import FINAL_STATES, as_text, fingerprint

_STAND_INS: dict[str, Step | OpenCall] = {
    "c": OpenCall("", None, None, response=-1),
    "t": TaskStep(""),
    "s": SystemPromptStep(""),
    "m": MessageStep(""),
}
"""For the steps before a bookmark, of which only the kind is known. Other kinds count as "m"."""
_LETTERS = {type(stand_in): letter for letter, stand_in in _STAND_INS.items()}


class RunBuilder:
    """Builds one run. What it has placed stays in place as more is told.

    What the model says is held back until it is clear whether a call follows: then it is that
    call's thought, and otherwise a message.
    """

    def __init__(
        self, reading: Unparsed | None = None, key: str = "1", title: str | None = None
    ) -> None:
        self.reading = reading or Unparsed()
        self.reading.count(sessions=1)
        self.run = Run(key, title=title)
        self.pairing = Pairing()
        self.time: datetime | None = None
        self.has_responded = False
        self._drafts: list[Step | OpenCall] = []
        self._response = 0
        self._response_key: object = None
        self._resumable: tuple[object, int] = None, 0
        self._standing: set[str] = set()
        self._held: _Held | None = None
        self._events: list[tuple[int, Mark | Request]] = []
        """Each with the number of the step that it follows."""
        self._requests: dict[object, int] = {}
        self._reply = (0, 0)
        """The latest response that has made a step, and the number of the step before it."""
        self._earlier: Json = {"standing": [], "awaited": [], "batches": 0}
        """The state at the bookmark, if it began at one."""

    @property
    def last(self) -> int:
        """The number, from 1, of the step that what was told last belongs to."""
        return len(self._drafts) + (self._held is not None)

    @property
    def drafts(self) -> Sequence[Step | OpenCall]:
        """The steps placed so far, without what is held back."""
        return self._drafts

    @property
    def is_empty(self) -> bool:
        return not (self._drafts or self._held)

    def state(self, inherited: int = 0) -> Json | None:
        """What `restore` needs to go on from here with a new response. None if it cannot."""
        kinds = "".join([_LETTERS.get(type(draft), "m") for draft in self._drafts])
        kinds += "m" * (self._held is not None)
        marks = (event for _, event in self._events if type(event) is Mark)
        inherited = next((m.targets[-1] for m in marks if m.name == "inherit"), inherited)
        pairing = self.pairing.state()
        # A fork is named after its first own task, so that must not be still to come.
        if not kinds or not pairing or (inherited and "t" not in kinds[inherited:]):
            return None
        start, last = self.run.start, len(kinds)
        facts = sum(after == last for after, _ in self._events)
        return {
            "kinds": kinds,
            "facts": facts + (start.facts if start.steps == last else 0),
            "standing": [*self._earlier["standing"], *map(fingerprint, self._standing)],
            "awaited": self._awaited(),
            "batches": self._earlier["batches"] + len(self._batches()),
            "pairing": pairing,
            "has_responded": self.has_responded,
            "ids": [self.run.trace_id, self.run.parent_trace_id, self.run.task_id],
        }

    def restore(self, state: Json) -> None:
        """Go on from a bookmark. What needs more than its state raises `NeedsWholeFile`."""
        run, self._earlier, self.has_responded = self.run, state, state["has_responded"]
        self._drafts = [_STAND_INS[letter] for letter in state["kinds"]]
        self.reading.count(steps=len(self._drafts))
        self.pairing.restore(state["pairing"])
        run.start = Start(self.last, state["facts"])
        run.trace_id, run.parent_trace_id, run.task_id = state["ids"]

    def at(self, time: object) -> None:
        """Set the time of what is told next."""
        self.time = parse_time(time)

    def add(self, step: Step) -> None:
        self.respond()
        self._place(step)

    def system(self, text: str) -> None:
        """Standing instructions. Those that already stand are not added again."""
        if text.strip() and text not in self._standing:
            if self._earlier["standing"] and fingerprint(text) in self._earlier["standing"]:
                return
            self._standing.add(text)
            self.add(SystemPromptStep(text, timestamp=self.time))

    def user(self, content: Any, *, peer: str = "user", injected: bool = False) -> None:
        """A user's turn: one task, apart from whatever a harness put there."""
        texts, media = split_content(content)
        if type(content) is not str:
            self.reading.unknown.update(unknown_blocks(content))
        own: list[str] = []
        notices: list[str] = []
        for voice, text in (part for whole in texts for part in voices(whole)):
            if voice == "system":
                self.system(text)
            else:
                (own if voice == "user" and not injected else notices).append(text)
        if notices:
            self.notice("\n".join(notices), media if injected else None)
        if own or (media and not injected):
            self.add(TaskStep("\n".join(own), peer, timestamp=self.time, extra=media))

    def notice(self, text: str, extra: Json | None = None) -> None:
        """Something that the harness told the agent."""
        if text.strip():
            self.add(MessageStep(text, "harness", timestamp=self.time, extra=extra))

    def compaction(
        self, summary: str, *, tokens_before: Any = None, encrypted: bool = False
    ) -> None:
        # A later answer goes into its delegation, which then no longer shows that it was open.
        awaited = self._awaited()
        about = {"tokens_before": as_count(tokens_before), "encrypted": encrypted, "open": awaited}
        extra = {name: value for name, value in about.items() if value}
        self.add(CompactionStep(summary, timestamp=self.time, extra=extra or None))

    def mark(self, fact: Fact, numbers: Iterable[int], *, after: int | None = None) -> None:
        """Tell that these steps were undone here, kept by the last compaction, or inherited."""
        self.respond()
        if targets := tuple(sorted(set(numbers))):
            mark = Mark(fact, targets, timestamp=self.time)
            self._events.append((self.last if after is None else after, mark))

    def request(
        self,
        counts: Json,
        model: Any = None,
        *,
        key: str | None = None,
        cost: Any = None,
        after: int | None = None,
    ) -> None:
        """Tell what the latest response was counted as, or the one that followed step `after`.

        `counts` has the names of `Request`. Told again under one `key`, the larger output holds.
        """
        request, bad = request_of(counts, cost, model=ident(model), key=key, timestamp=self.time)
        if bad:
            self.reading.bad_counts += ((self.reading.line, name) for name in bad)
        if request is None:
            return
        at = self._requests.setdefault(key, len(self._events)) if key else len(self._events)
        if at == len(self._events):
            self._events.append((self._reply[1] if after is None else after, request))
        elif (request.output_tokens or 0) > (getattr(self._events[at][1], "output_tokens", 0) or 0):
            self._events[at] = self._events[at][0], request

    def summarize(self, summary: str) -> None:
        """Give the compaction that was just told its summary, or tell of a new one."""
        self.respond()
        # A harness may put any number of reminders between the two.
        latest = range(len(self._drafts) - 1, -1, -1)
        told = (at for at in latest if getattr(self._drafts[at], "speaker", None) != "harness")
        for index in islice(told, 3):
            step = self._whole(index)
            if isinstance(step, CompactionStep) and not step.summary:
                self._drafts[index] = replace(step, summary=summary)
                return
        self.compaction(summary)

    def respond(self, key: object = None) -> None:
        """Start a new response of the model, unless `key` is that of the current one."""
        if key is None or key != self._response_key:
            self._response += 1
            self._response_key = key
            if self._held:
                self._place(self._held.as_message())
                self._held = None

    def resume(self, key: object) -> None:
        """As `respond`, but messages that were told in the middle of a response do not end it."""
        if key != self._resumable[0]:
            self.respond(key)
            self._resumable = key, self._response
        self._response_key, self._response = self._resumable

    def say(self, text: str, *, reasoning: bool = False) -> None:
        if text.strip():
            self._hold().texts.append((text, reasoning))

    def unsay(self, summary: str) -> None:
        """Take back what the model said last, if it was only writing this summary."""
        ending, texts = f"\n{summary.strip()}", self._held.texts if self._held else []
        last = self._drafts[-1] if self._drafts else None
        if not texts and type(last) is MessageStep:
            last = self._whole(len(self._drafts) - 1)
        if texts and ending.endswith(f"\n{texts[-1][0].strip()}"):
            texts.pop()
            self._held = self._held if texts else None
        elif not texts and type(last) is MessageStep and ending.endswith(f"\n{last.text.strip()}"):
            self._drafts.pop()
            if thought := last.extras.get("thought"):
                self._drafts.append(MessageStep(thought, timestamp=last.timestamp))

    def carry(self, name: str, block: Json) -> None:
        """Keep a block of the response, such as signed reasoning, in the next step's `extra`."""
        self._hold().extra.setdefault(name, []).append(dict(block))

    def call(self, name: Any, arguments: Any, call_id: Any = None) -> OpenCall:
        return self.add_call(OpenCall(as_text(name), arguments, ident(call_id)))

    def add_call(self, call: OpenCall) -> OpenCall:
        self._note_reply()
        call.response, call.time = self._response, self.time
        if self._held:
            call.thought = "\n\n".join(text for text, _ in self._held.texts) or None
            call.extra = self._held.extra | (call.extra or {}) or None
            self._held = None
        self._place(call)
        self.pairing.expect(call)
        return call

    def delegate(self, request: Any, peer: Any, call_id: Any = None) -> OpenCall:
        call = self.call(peer, None, call_id)
        call.request = as_text(request)
        return call

    def result(self, call_id: Any, result: Result) -> OpenCall | None:
        """Returns the call that it answers, if that has been told."""
        if self._response_key is None:
            self._response += 1  # whatever is called next was not parallel with this
        return self.pairing.answer(ident(call_id), result, self.reading.line)

    def build(self) -> Run:
        self.respond()
        for stray in self.pairing.finish():
            self.reading.add_stray(stray)
        batches, start = self._batches(), self.run.start.steps
        placed: list[tuple[float, Entry]] = [
            (
                number,
                draft.step(batches.get(draft.response)) if isinstance(draft, OpenCall) else draft,
            )
            for number, draft in enumerate(self._drafts[start:], start + 1)
        ]
        placed += ((after + 0.5, event) for after, event in self._events)
        self.run.entries = [entry for _, entry in sorted(placed, key=itemgetter(0))]
        return self.run

    def _place(self, draft: Step | OpenCall) -> None:
        self._drafts.append(draft)
        self.reading.count(steps=1)

    def _whole(self, index: int) -> Step | OpenCall:
        """A draft whose content matters, so that a stand-in will not do."""
        if index < self.run.start.steps:
            raise NeedsWholeFile
        return self._drafts[index]

    def _awaited(self) -> list[str]:
        """The call ids of the delegations that have no answer yet."""
        asked = (each for each in self._drafts if isinstance(each, OpenCall) and each.request)
        return [*self._earlier["awaited"], *(c.call_id for c in asked if c.call_id and c.is_open)]

    def _batches(self) -> dict[int, str]:
        """A name for each response that made several calls."""
        own = self._drafts[self.run.start.steps :]
        sizes = Counter(draft.response for draft in own if isinstance(draft, OpenCall))
        parallel = (response for response, size in sizes.items() if size > 1)
        return {each: f"b{n}" for n, each in enumerate(parallel, self._earlier["batches"] + 1)}

    def _note_reply(self) -> None:
        if self._reply[0] != self._response or not self.has_responded:
            self._reply = self._response, len(self._drafts)
        self.has_responded = True

    def _hold(self) -> _Held:
        self._note_reply()
        if not self._held:
            self._held = _Held(self.time)
        return self._held


class _Held:
    """What the model has said and thought in a response, before any call."""

    def __init__(self, time: datetime | None) -> None:
        self.texts: list[tuple[str, bool]] = []
        """Each with whether it is reasoning."""
        self.extra: Json = {}
        self.time = time

    def as_message(self) -> MessageStep:
        said = "\n\n".join(text for text, reasoning in self.texts if not reasoning)
        thought = "\n\n".join(text for text, reasoning in self.texts if reasoning)
        extra = self.extra | {"thought": thought} if said and thought else self.extra
        return MessageStep(said or thought, timestamp=self.time, extra=extra or None)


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


def answer_jointly(calls: list[OpenCall], result: Result) -> None:
    """One result for several calls, which cannot be told apart in it, goes to the last."""
    for call in calls:
        call.result = result if call is calls[-1] else Result(state="completed")
