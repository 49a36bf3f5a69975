"""The forgetting measure: what each call needed, and what a context still holds.

A call needs each name in its arguments that the session first met in a result, and each line
that it quotes for an edit, if an earlier result held that line.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from memcli.analysis.session import SessionAnalysis
from memcli.calls.effects import ParsedCall
from memcli.context.parts import Part
from memcli.context.turns import Transcript
from memcli.log.events import Entry
from memcli.log.fold import LogState
from memcli.steps import ActionStep, DelegationStep, Exchange, Outgoing, Step, TaskStep
from memcli.text import Count
from memcli.text.shorten import stretches, within_limit
from memcli.text.words import leaves

_WORD = re.compile(r"\w[\w.-]*\w", re.ASCII)
_CODE_LIKE = re.compile(r"[\d_.-]|[a-z][A-Z]", re.ASCII)
_NAME_LENGTHS = range(8, 81)
_NAME_TOKENS = 3
_SHORTEST_QUOTE = 24


class Seen:
    """What a session has met so far, and who brought it up."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._first_in_result: dict[str, bool] = {}
        self._results: list[str] = []

    def learn(self, step: Step) -> None:
        """Take in a step, or take it in again once it has its result."""
        self._meet(_said(step), in_result=False)
        if isinstance(step, Outgoing) and step.result:
            self._meet(step.result, in_result=True)
            self._results.append(step.result)

    def needs(self, call: Outgoing) -> list[str]:
        """What the call could only have had from the results learned so far, sorted."""
        names = {
            word
            for word in _code_words(_asked(call))
            if self._first_in_result.get(word) and self._count(word) >= _NAME_TOKENS
        }
        quoted = map(str.strip, ParsedCall(call).quoted_lines)
        lines = {
            line
            for line in set(quoted)
            if len(line) >= _SHORTEST_QUOTE
            and any(line in seen for seen in reversed(self._results))
        }
        return sorted(names | lines)

    def _meet(self, text: str, *, in_result: bool) -> None:
        for word in _code_words(text):
            self._first_in_result.setdefault(word, in_result)


class Shown:
    """All that a turn holds, as one text. A turn is in many contexts, and is written out once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[tuple[Step, ...], str]] = {}

    def __call__(self, turn: tuple[Step, ...]) -> str:
        known = self._known.get(turn[0].step_number)
        if known is None or known[0] is not turn:
            known = self._known[turn[0].step_number] = turn, "\n".join(map(full_text, turn))
        return known[1]


def lacking(
    needs: Sequence[str], parts: Sequence[Part], calls: Mapping[str, str], shown: Shown
) -> list[str]:
    """The needs that a context does not show with their source. `calls` is `full_text` by id.

    A value counts in its own step, or under a heading with the id of a call that held it.
    """
    missing = list(needs)
    for part in reversed(parts):
        if not missing:
            break
        text = part.text or shown(part.steps)
        for need in missing:
            if need in text and (not part.text or _credited(need, part, calls)):
                missing = [other for other in missing if other != need]
    return missing


def full_text(step: Step) -> str:
    """All that a step holds, with arguments as they were written rather than as JSON."""
    return f"{_said(step)}\n{step.result if isinstance(step, Exchange) else ''}"


def _credited(need: str, part: Part, calls: Mapping[str, str]) -> bool:
    return any(
        need in summary.text(marked=False) and any(need in calls.get(id, "") for id in summary.ids)
        for summary in part.summaries
    )


def _code_words(text: str) -> set[str]:
    words = (
        word for each in stretches(within_limit(str, text)) for word in set(_WORD.findall(each))
    )
    return {word for word in words if len(word) in _NAME_LENGTHS and _CODE_LIKE.search(word)}


def _said(step: Step) -> str:
    return f"{step.thought or ''}\n{_asked(step)}" if isinstance(step, Outgoing) else step.text


def _asked(call: Outgoing) -> str:
    values = leaves(call.tool_args if isinstance(call, ActionStep) else call.request)
    return "\n".join(value for value in values if isinstance(value, str))


KINDS = ("user_messages", "delegation_answers", "edited_files")

_RUN = 8
"""So many words in a row are a quotation, and no coincidence."""
_END = 500_000
"""Of a longer text only the two ends are read: its runs take fifty times its memory."""


@dataclass
class Retention:
    """Counts by kind."""

    kept: Counter[str] = field(default_factory=Counter)
    of: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Item:
    kind: str
    numbers: list[int]
    """The steps that it came from."""
    runs: set[tuple[str, ...]]
    """Any one of these runs of words shows it."""

    def is_in(self, text: str) -> bool:
        return not self.runs.isdisjoint(_runs(text, len(next(iter(self.runs)))))


class Story:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._items = [item for item in _items(steps) if item.runs]

    def kept_in(self, parts: Sequence[Part]) -> Retention:
        """An item counts in a part that stands for its step, or in the agent's own summary."""
        shown = {
            step.step_number: part.text or _text(step) for part in parts for step in part.steps
        }
        summaries = [s.text for part in parts for s in part.steps if s.kind == "compaction"]
        found = Retention()
        for item in self._items:
            texts = {shown[number] for number in item.numbers if number in shown}
            found.of[item.kind] += 1
            found.kept[item.kind] += any(map(item.is_in, (*texts, *summaries)))
        return found


def _items(steps: Iterable[Step]) -> Iterator[_Item]:
    edits: dict[str, list[int]] = defaultdict(list)
    for step in steps:
        if isinstance(step, TaskStep):
            yield _Item("user_messages", [step.step_number], _quotations(step.task))
        elif isinstance(step, DelegationStep) and step.response:
            yield _Item("delegation_answers", [step.step_number], _quotations(step.response))
        elif isinstance(step, ActionStep) and step.state == "completed":
            done = ParsedCall(step).likely
            for path in {*done.overwritten, *(edit.path for edit in done.edits)}:
                edits[path].append(step.step_number)
    for path, numbers in edits.items():
        yield _Item("edited_files", numbers, _quotations(re.split(r"[/\\]", path)[-1]))


def _text(step: Step) -> str:
    """A request often has the words of its answer, and must not pass for it."""
    return step.result if isinstance(step, DelegationStep) else full_text(step)


def _quotations(text: str) -> set[tuple[str, ...]]:
    return set(_runs(text, min(len(_words(text)), _RUN)))


def _runs(text: str, length: int) -> Iterator[tuple[str, ...]]:
    words = _words(text)
    return zip(*(words[start:] for start in range(length)), strict=False)


def _words(text: str) -> list[str]:
    """Without the marks between them, which quoting adds and changes."""
    return re.findall(r"\w+", text if len(text) <= 2 * _END else f"{text[:_END]} {text[-_END:]}")


_SHORTEST_REREAD = 200
"""In characters. A shorter result that comes again is an acknowledgement, not a look-up."""


@dataclass(frozen=True)
class CallNeeds:
    step: Outgoing
    needs: list[str]
    twins: frozenset[int]
    """The numbers of the earlier calls that asked the same and got the same answer."""


@dataclass
class ModelCall:
    """The point just before a call, or a batch of parallel calls."""

    position: int
    """How many entries came before it."""
    history: int
    """The tokens of all the steps before it."""
    calls: list[CallNeeds] = field(default_factory=list)


class Timeline:
    """What each call needed. It is the same for every policy and budget."""

    def __init__(self, name: str, analysis: SessionAnalysis) -> None:
        self.name, self.analysis, self.entries = name, analysis, analysis.entries
        self.moments: list[ModelCall] = []
        self.texts: dict[str, str] = {}
        """Everything that each call held, by id."""
        self.shown, self.sizer = Shown(), analysis.sizer
        self._stories: dict[int, Story] = {}
        self._transcript = Transcript()
        self._sizes: dict[int, int] = {}
        self._history = 0
        self._start_learning([])
        for position, entry in enumerate(self.entries):
            self._take(position, entry)

    @property
    def has_compactions(self) -> bool:
        return bool(self._transcript.compactions)

    def beyond(self, budget: int) -> list[ModelCall]:
        """The moments at which the history exceeds a budget."""
        return [moment for moment in self.moments if moment.history > budget]

    def story(self, position: int) -> Story:
        if position not in self._stories:
            self._stories[position] = Story(LogState(self.entries[:position]).conversation())
        return self._stories[position]

    def _start_learning(self, steps: list[Step]) -> None:
        self._seen, self._unlearned = Seen(self.analysis.counter), steps
        self._alike: dict[tuple[str | None, str, str], list[int]] = defaultdict(list)

    def _take(self, position: int, entry: Entry) -> None:
        change, index = self._transcript.feed(entry)
        state, step = self._transcript.state, change.step
        if change.removed:  # No policy can show those steps, so no call can need them.
            self._start_learning(state.conversation())
            for each in self._transcript.turns_of(change.removed):
                self._resize(each)
        if index is None or step is None or step.step_number in state.removed:
            return
        if isinstance(step, Outgoing):
            self.texts[step.handle] = full_text(step)
            if change.is_new:
                if len(self._transcript.turns[index]) == 1:
                    self._open_moment(position)
                twins = frozenset(self._alike.get(_signature(step), ()))
                self.moments[-1].calls.append(CallNeeds(step, self._seen.needs(step), twins))
        self._unlearned.append(step)
        self._resize(index)

    def _resize(self, index: int) -> None:
        removed = self._transcript.state.removed
        turn = tuple(s for s in self._transcript.turns[index] if s.step_number not in removed)
        size = self.sizer.whole(turn).tokens if turn else 0
        self._history += size - self._sizes.get(index, 0)
        self._sizes[index] = size

    def _open_moment(self, position: int) -> None:
        # Learning waits until now, because a call cannot have used a result of its own batch.
        for step in self._unlearned:
            self._seen.learn(step)
            if isinstance(step, Outgoing) and len(step.result) >= _SHORTEST_REREAD:
                self._alike[_signature(step)].append(step.step_number)
        self._unlearned.clear()
        self.moments.append(ModelCall(position, self._history))


def _signature(call: Outgoing) -> tuple[str | None, str, str]:
    return call.peer, call.request, call.result
