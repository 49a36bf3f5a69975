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

from memcli.log.events import Entry, Fact, Mark, PartsFact, Request
from memcli.log.prompt_parts import PromptParts, parts_text
from memcli.log.runs import NeedsWholeFile, Run, Start
from memcli.messages.content import split_content, unknown_blocks
from memcli.messages.fields import Json, ident
from memcli.messages.tool_calls import OpenCall, Result, state_of
from memcli.messages.usage import as_count, request_of, side_counts
from memcli.steps import CompactionStep, MessageStep, Step, SystemPromptStep, TaskStep
from memcli.text.quoting import without_borrowed
from memcli.traces.bookmarks import EarlierIds
from memcli.traces.format import Stray, Unparsed
from memcli.traces.injected import split_by_author
from memcli.traces.prompt_parts import parts_of_instructions, with_the_rest
from memcli.traces.times import parse_time
from memcli.values import FINAL_STATES, as_text, fingerprint

_PLACEHOLDERS: dict[str, Step | OpenCall] = {
    "c": OpenCall("", None, None, response=-1),
    "t": TaskStep(""),
    "s": SystemPromptStep(""),
    "m": MessageStep(""),
}
"""Stand-ins for the steps before a bookmark, by a letter for the kind. Other kinds are "m"."""
_LETTERS = {type(placeholder): letter for letter, placeholder in _PLACEHOLDERS.items()}


class RunBuilder:
    """Builds one run. A step keeps its number as more are added.

    The model's text is pending until it is clear whether a call follows. Then it is that call's
    thought, and otherwise a message.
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
        self.asker = "user"
        """Who speaks in the user's turns: the peer of the tasks to come."""
        self._drafts: list[Step | OpenCall] = []
        self._response = 0
        self._response_key: object = None
        self._resumable: tuple[object, int] = None, 0
        self._system_prompts: set[str] = set()
        self._pending: _PendingReply | None = None
        self._events: list[tuple[int, Mark | Request]] = []
        """The marks and requests, each with the number of the step that it follows."""
        self._requests: dict[object, int] = {}
        self._reply = (0, 0)
        """The latest response that has made a step, and the number of the step before it."""
        self._earlier: Json = {"standing": [], "awaited": [], "batches": 0}
        """The state at the bookmark, if reading began at one."""

    @property
    def last(self) -> int:
        """The number of the latest step, from 1. Pending text counts as a step."""
        return len(self._drafts) + (1 if self._pending else 0)

    @property
    def drafts(self) -> Sequence[Step | OpenCall]:
        """The steps so far, without pending text. Calls are still `OpenCall`s."""
        return self._drafts

    @property
    def is_empty(self) -> bool:
        return not (self._drafts or self._pending)

    def state(self, inherited: int = 0) -> Json | None:
        """The state to save in a bookmark before a new response, or None if there can be none."""
        kinds = "".join([_LETTERS.get(type(draft), "m") for draft in self._drafts])
        if self._pending:
            kinds += "m"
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
            "standing": [*self._earlier["standing"], *map(fingerprint, self._system_prompts)],
            "awaited": self._awaited(),
            "batches": self._earlier["batches"] + len(self._batches()),
            "pairing": pairing,
            "has_responded": self.has_responded,
            "ids": [self.run.trace_id, self.run.parent_trace_id, self.run.task_id],
        }

    def restore(self, state: Json) -> None:
        """Continue from a bookmark's state."""
        run, self._earlier, self.has_responded = self.run, state, state["has_responded"]
        self._drafts = [_PLACEHOLDERS[letter] for letter in state["kinds"]]
        self.reading.count(steps=len(self._drafts))
        self.pairing.restore(state["pairing"])
        run.start = Start(self.last, state["facts"])
        run.trace_id, run.parent_trace_id, run.task_id = state["ids"]

    def at(self, time: object) -> None:
        """Set the time of the steps that are added next."""
        self.time = parse_time(time)

    def add(self, step: Step) -> None:
        """Add a finished step. That ends the model's response."""
        self.respond()
        self._place(step)

    def system(self, text: str) -> None:
        """Add a system prompt, unless the run already has the same one."""
        text = without_borrowed(text)
        if text.strip() and text not in self._system_prompts:
            if self._earlier["standing"] and fingerprint(text) in self._earlier["standing"]:
                return
            self._system_prompts.add(text)
            self.add(SystemPromptStep(text, timestamp=self.time))
            if parts := parts_of_instructions(text):
                self.note_parts("label", with_the_rest(parts, text))

    def user(self, content: Any, *, peer: str | None = None, injected: bool = False) -> None:
        """Add a user's turn as a task. What others put into it becomes steps of their own."""
        texts, media = split_content(content)
        if type(content) is not str:
            self.reading.unknown.update(unknown_blocks(content))
        own: list[str] = []
        notices: list[str] = []
        for author, text in (part for whole in texts for part in split_by_author(whole)):
            if author == "system":
                self.system(text)
            elif author in ("user", "harness"):
                (own if author == "user" and not injected else notices).append(text)
            else:
                self.add(MessageStep(text, author, timestamp=self.time))
        if notices:
            self.notice("\n".join(notices), media if injected else None)
        if own or (media and not injected):
            self.add(TaskStep("\n".join(own), peer or self.asker, timestamp=self.time, extra=media))

    def reassign_task(self) -> None:
        """Give the latest step, a task, to whoever is the `asker` by now."""
        if isinstance(task := self._drafts[-1], TaskStep):
            self._drafts[-1] = replace(task, peer=self.asker)

    def notice(self, text: str, extra: Json | None = None) -> None:
        """Add a message from the harness to the agent."""
        if text.strip():
            self.add(
                MessageStep(without_borrowed(text), "harness", timestamp=self.time, extra=extra)
            )

    def compaction(
        self, summary: str, *, tokens_before: Any = None, encrypted: bool = False
    ) -> None:
        """Add a compaction that the agent made."""
        # A later answer goes into its delegation, which then no longer shows that it was open.
        awaited = self._awaited()
        about = {"tokens_before": as_count(tokens_before), "encrypted": encrypted, "open": awaited}
        extra = {name: value for name, value in about.items() if value}
        self.add(CompactionStep(summary, timestamp=self.time, extra=extra or None))

    def mark(self, fact: Fact, numbers: Iterable[int], *, after: int | None = None) -> None:
        """Record that these steps were undone here, kept by the last compaction, or inherited."""
        self.respond()
        if targets := tuple(sorted(set(numbers))):
            mark = Mark(fact, targets, timestamp=self.time)
            self._events.append((self.last if after is None else after, mark))

    def note_parts(self, fact: PartsFact, parts: PromptParts) -> None:
        """Record parts of the fixed prompt at the latest step, or the first. A response goes on."""
        if parts:
            step = max(self.last, 1)
            self._events.append((step, Mark(fact, (step,), parts_text(parts), self.time)))

    def request(
        self,
        counts: Json,
        model: Any = None,
        *,
        key: str | None = None,
        cost: Any = None,
        after: int | None = None,
    ) -> None:
        """Record the token counts of the latest response, or of the one after step `after`.

        `counts` has the names of `Request`. Of two with one `key`, that with more output is kept.
        """
        if "sides" in counts:
            for at, side in enumerate(side_counts(counts, cost, model)):
                self.request(side, side["model"], key=key and f"{key}:{at}", after=after)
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
        """Give the latest compaction its summary, or add a compaction if none waits for one."""
        self.respond()
        # A harness may put any number of reminders between the two.
        latest = range(len(self._drafts) - 1, -1, -1)
        candidates = (
            at for at in latest if getattr(self._drafts[at], "speaker", None) != "harness"
        )
        for index in islice(candidates, 3):
            step = self._real_draft(index)
            if isinstance(step, CompactionStep) and not step.summary:
                self._drafts[index] = replace(step, summary=summary)
                return
        self.compaction(summary)

    def respond(self, key: object = None) -> None:
        """Start a new response of the model, unless `key` is that of the current one."""
        if key is None or key != self._response_key:
            self._response += 1
            self._response_key = key
            if self._pending:
                self._place(self._pending.as_message())
                self._pending = None

    def resume(self, key: object) -> None:
        """Start or continue the response `key`, even if messages were added in the middle of it."""
        if key != self._resumable[0]:
            self.respond(key)
            self._resumable = key, self._response
        self._response_key, self._response = self._resumable

    def say(self, text: str, *, reasoning: bool = False) -> None:
        """Add text or reasoning to the model's current response."""
        if text.strip():
            self._pending_reply().texts.append((text, reasoning))

    def retract(self, summary: str) -> None:
        """Remove the model's last text, if that was only this summary being written."""
        ending, texts = f"\n{summary.strip()}", self._pending.texts if self._pending else []
        last = self._drafts[-1] if self._drafts else None
        if not texts and type(last) is MessageStep:
            last = self._real_draft(len(self._drafts) - 1)
        if texts and ending.endswith(f"\n{texts[-1][0].strip()}"):
            texts.pop()
            self._pending = self._pending if texts else None
        elif not texts and type(last) is MessageStep and ending.endswith(f"\n{last.text.strip()}"):
            self._drafts.pop()
            if thought := last.extras.get("thought"):
                self._drafts.append(MessageStep(thought, timestamp=last.timestamp))

    def keep_block(self, name: str, block: Json) -> None:
        """Keep a block of the response, such as signed reasoning, in the next step's `extra`."""
        self._pending_reply().extra.setdefault(name, []).append(dict(block))

    def call(self, name: Any, arguments: Any, call_id: Any = None) -> OpenCall:
        """Add a tool call, by its name and arguments."""
        return self.add_call(OpenCall(as_text(name), arguments, ident(call_id)))

    def add_call(self, call: OpenCall) -> OpenCall:
        """Add a call to the current response. Pending text becomes its thought."""
        self._note_reply()
        call.response, call.time = self._response, self.time
        if self._pending:
            call.thought = "\n\n".join(text for text, _ in self._pending.texts) or None
            call.extra = self._pending.extra | (call.extra or {}) or None
            self._pending = None
        self._place(call)
        self.pairing.expect(call)
        return call

    def delegate(self, request: Any, peer: Any, call_id: Any = None) -> OpenCall:
        """Add a request to a sub-agent or a peer."""
        call = self.call(peer, None, call_id)
        call.request = as_text(request)
        return call

    def result(self, call_id: Any, result: Result) -> OpenCall | None:
        """Add a result. Returns the call that it answers, if that has been added."""
        if self._response_key is None:
            self._response += 1  # whatever is called next was not parallel with this
        return self.pairing.answer(ident(call_id), result, self.reading.line)

    def build(self) -> Run:
        """Finish the run. Results that still have no call are reported to `reading`."""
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
        placed += (
            (after + 0.5, event)
            for after, event in self._events
            if after <= self.last or type(event) is Request
        )
        self.run.entries = [entry for _, entry in sorted(placed, key=itemgetter(0))]
        return self.run

    def _place(self, draft: Step | OpenCall) -> None:
        self._drafts.append(draft)
        self.reading.count(steps=1)

    def _real_draft(self, index: int) -> Step | OpenCall:
        """The draft at an index. Raises `NeedsWholeFile` if it is only a placeholder."""
        if index < self.run.start.steps:
            raise NeedsWholeFile
        return self._drafts[index]

    def _awaited(self) -> list[str]:
        """The call ids of the delegations that have no answer yet."""
        delegations = (each for each in self._drafts if isinstance(each, OpenCall) and each.request)
        return [
            *self._earlier["awaited"],
            *(c.call_id for c in delegations if c.call_id and c.is_open),
        ]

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

    def _pending_reply(self) -> _PendingReply:
        self._note_reply()
        if not self._pending:
            self._pending = _PendingReply(self.time)
        return self._pending


class _PendingReply:
    """What the model has said and thought in a response, before any call."""

    def __init__(self, time: datetime | None) -> None:
        self.texts: list[tuple[str, bool]] = []
        """Each text, with whether it is reasoning."""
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
        self._results: dict[str | None, Result] = {}
        self._strays: list[Stray] = []
        self._agents: dict[str, Result] = {}
        self._earlier: Json = {"early": [], "working": []}
        """The state at the bookmark, if reading began at one."""
        self._earlier_ids = EarlierIds()

    def state(self) -> Json | None:
        """The state to save in a bookmark, or None while an early result still lacks its call."""
        early = [stray.call_id for stray in self._strays]
        if len(set(early)) < len(early) or not all(map(self._open_call, early)):
            return None
        working = [id for id, result in self._agents.items() if result.state == "working"]
        return {
            "early": self._earlier["early"] + early,
            "working": self._earlier["working"] + working,
            "ids": self._earlier_ids.packed_with(self._open.keys() | self._results.keys()),
        }

    def restore(self, state: Json) -> None:
        self._earlier, self._earlier_ids = state, EarlierIds(state["ids"])

    def expect(self, call: OpenCall) -> None:
        """Note a call that waits for its result."""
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
        """Give a result to its call, and return that call if it is known yet."""
        call = self._open_call(call_id) if call_id else _first_open(self._latest)
        if call is not None:
            call.result = result
        elif self._results.get(call_id) != result:  # else it was merely written twice
            if "ids" in self._earlier and not call_id:
                raise NeedsWholeFile
            self._earlier_ids.refuse(call_id)
            self._strays.append(Stray(call_id, result, line, self._latest))
        self._results[call_id] = result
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
        """Record how an agent that ran in the background ended. False if that changes nothing."""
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
    """Give one result that covers several calls to the last, and mark the others completed."""
    for call in calls:
        call.result = result if call is calls[-1] else Result(state="completed")
