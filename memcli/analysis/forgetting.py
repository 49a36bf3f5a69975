"""The forgetting measure: what each call needed, and what a context still holds."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from memcli.analysis.bill import Bill
from memcli.analysis.essentials import essentials
from memcli.analysis.needs import NeedFinder, full_text
from memcli.analysis.session import SessionAnalysis
from memcli.context.parts import Part
from memcli.context.turns import Transcript
from memcli.log.events import Entry, Mark
from memcli.log.fold import LogState
from memcli.steps import DelegationStep, Outgoing, Step

RETENTION_KINDS = ("user_messages", "delegation_answers", "edited_files")
"""What `Retention` counts."""

_QUOTED_WORDS = 8
"""This many words in a row count as a quotation."""
_END_LENGTH = 500_000
"""Only this many characters are read at each end of a text: its runs take 50 times its memory."""

_SHORTEST_REREAD = 200
"""A repeated result with fewer characters than this is an acknowledgement, not a look-up."""
_MARKERS = 200
"""More tokens than a context of `trim` spends on its opening and on marking its gaps."""
_RECENT_TURNS = 3
"""How many turns every policy keeps first, for their results."""


@dataclass(frozen=True)
class CallNeeds:
    """A call, with the names and lines that it could only have had from earlier results."""

    step: Outgoing
    needs: list[str]
    same_as: frozenset[int]
    """The numbers of the earlier calls that asked the same and got the same answer."""
    enough: float
    """With this many tokens, `trim` is sure to hold its needs and the last of those calls."""


@dataclass
class ModelCall:
    """The point at which the model was called to make a call, or a batch of parallel calls."""

    position: int
    """How many entries came before it."""
    history: int
    """The tokens of all the steps before it."""
    calls: list[CallNeeds] = field(default_factory=list)


class Timeline:
    """A session's model calls, and what each needed. No policy or budget changes these."""

    def __init__(self, name: str, analysis: SessionAnalysis) -> None:
        self.name, self.analysis, self.entries = name, analysis, analysis.entries
        self.model_calls: list[ModelCall] = []
        self.texts: dict[str, str] = {}
        """Everything that each call held, by id."""
        self.turn_texts, self.sizer = TurnTexts(), analysis.sizer
        self._checklists: dict[int, Checklist] = {}
        self._transcript = Transcript()
        self._sizes: dict[int, int] = {}
        self._history = 0
        self._reach = _Reach()
        self._start_learning([])
        for position, entry in enumerate(self.entries):
            self._take(position, entry)

    @property
    def has_compactions(self) -> bool:
        return bool(self._transcript.compactions)

    @cached_property
    def bill(self) -> Bill:
        return Bill(self.analysis, [model_call.position for model_call in self.model_calls])

    def beyond(self, budget: int) -> list[ModelCall]:
        """The model calls at which the history exceeds a budget."""
        return [model_call for model_call in self.model_calls if model_call.history > budget]

    def checklist(self, position: int) -> Checklist:
        """What a context at this position should still hold."""
        if position not in self._checklists:
            self._checklists[position] = Checklist(LogState(self.entries[:position]).conversation())
        return self._checklists[position]

    def _start_learning(self, steps: list[Step]) -> None:
        self._finder, self._unlearned = NeedFinder(self.analysis.counter), steps
        self._alike: dict[tuple[str | None, str, str], list[int]] = defaultdict(list)

    def _take(self, position: int, entry: Entry) -> None:
        change, index = self._transcript.feed(entry)
        state, step = self._transcript.state, change.step
        if isinstance(entry, Mark) and entry.name in ("pin", "compress", "expand", "move"):
            self._reach.kept_first = math.inf  # `trim` no longer keeps simply the newest turns.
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
                    self._open_model_call(position)
                same_as = frozenset(self._alike.get(_signature(step), ()))
                needs = self._finder.needs(step)
                enough = self._enough(needs, max(same_as, default=None))
                self.model_calls[-1].calls.append(CallNeeds(step, needs, same_as, enough))
        self._unlearned.append(step)
        self._resize(index)

    def _enough(self, needs: list[str], same_as: int | None) -> float:
        turns, turn_of = self._transcript.turns, self._transcript.turn_of
        sources = {need: turn_of[self._finder.source(need)] for need in needs}
        if any(need not in self.turn_texts(turns[at]) for need, at in sources.items()):
            return math.inf  # The result that held it has been replaced.
        return self._reach.back_to([*sources.values(), *([turn_of[same_as]] if same_as else [])])

    def _resize(self, index: int) -> None:
        removed = self._transcript.state.removed
        turn = tuple(s for s in self._transcript.turns[index] if s.step_number not in removed)
        size = self.sizer.whole(turn).tokens if turn else 0
        self._history += size - self._sizes.get(index, 0)
        self._sizes[index] = size
        if turn:
            self._reach.take(index, self.sizer.whole(turn))

    def _open_model_call(self, position: int) -> None:
        # Learning waits until now, because a call cannot have used a result of its own batch.
        for step in self._unlearned:
            self._finder.learn(step)
            if isinstance(step, Outgoing) and len(step.result) >= _SHORTEST_REREAD:
                self._alike[_signature(step)].append(step.step_number)
        self._unlearned.clear()
        self.model_calls.append(ModelCall(position, self._history))


class _Reach:
    """An upper bound on the tokens that `trim` needs to hold a turn whole, and all after it."""

    def __init__(self) -> None:
        self.kept_first: float = _MARKERS
        """The most that it can spend on system prompts and tasks, which come before the rest."""
        self._total = self._largest = 0
        self._total_before: dict[int, int] = {}
        self._costs: Counter[int] = Counter()

    def take(self, index: int, turn: Part) -> None:
        """Take in a turn that is new or has changed."""
        growth = max(turn.cost - self._costs[index], 0)
        self._total_before.setdefault(index, self._total)
        self._costs[index] += growth
        self._total += growth
        self._largest = max(self._largest, turn.cost)
        if turn.steps[0].kind in ("system", "task"):
            self.kept_first += growth

    def back_to(self, indexes: Iterable[int]) -> float:
        start = min((self._total_before[index] for index in indexes), default=self._total)
        return self._total - start + self.kept_first + _RECENT_TURNS * self._largest


def _signature(call: Outgoing) -> tuple[str | None, str, str]:
    return call.peer, call.request, call.result


def lacking(
    needs: Sequence[str], parts: Sequence[Part], calls: Mapping[str, str], turn_text: TurnTexts
) -> list[str]:
    """The needs that a context does not show with their source. `calls` is `full_text` by id.

    A value counts in its own step, or under a heading with the id of a call that held it.
    """
    missing = list(needs)
    for part in reversed(parts):
        if not missing:
            break
        text = part.text or turn_text(part.steps)
        for need in missing:
            if need in text and (not part.text or _credited(need, part, calls)):
                missing = [other for other in missing if other != need]
    return missing


def _credited(need: str, part: Part, calls: Mapping[str, str]) -> bool:
    return any(
        need in summary.text(marked=False) and any(need in calls.get(id, "") for id in summary.ids)
        for summary in part.summaries
    )


class TurnTexts:
    """Gives all that a turn holds as one text, which it caches: a turn is in many contexts."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[tuple[Step, ...], str]] = {}

    def __call__(self, turn: tuple[Step, ...]) -> str:
        known = self._known.get(turn[0].step_number)
        if known is None or known[0] is not turn:
            known = self._known[turn[0].step_number] = turn, "\n".join(map(full_text, turn))
        return known[1]


@dataclass
class Retention:
    """How many items of each kind a context `kept`, `of` how many."""

    kept: Counter[str] = field(default_factory=Counter)
    of: Counter[str] = field(default_factory=Counter)


class Checklist:
    """The user's messages, other agents' answers and edited files to look for in a context."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._items = [item for item in _items(steps) if item.runs]

    def kept_in(self, parts: Sequence[Part]) -> Retention:
        """Count the items found in a part for their own step, or in the agent's own summary."""
        shown = {
            step.step_number: part.text or _searched_text(step)
            for part in parts
            for step in part.steps
        }
        summaries = [s.text for part in parts for s in part.steps if s.kind == "compaction"]
        found = Retention()
        for item in self._items:
            texts = {shown[number] for number in item.numbers if number in shown}
            found.of[item.kind] += 1
            found.kept[item.kind] += any(map(item.is_in, (*texts, *summaries)))
        return found


@dataclass(frozen=True)
class _Item:
    """One thing on a checklist."""

    kind: str
    numbers: list[int]
    """The steps that it came from."""
    runs: set[tuple[str, ...]]
    """Any one of these runs of words shows it."""

    def is_in(self, text: str) -> bool:
        return not self.runs.isdisjoint(_runs(text, len(next(iter(self.runs)))))


def _items(steps: Sequence[Step]) -> Iterator[_Item]:
    for kind, text, sources in essentials(steps):
        numbers = [step.step_number for step in sources]
        if kind == "instruction":
            yield _Item("user_messages", numbers, _quotations(text))
        elif isinstance(step := sources[0], DelegationStep):
            yield _Item("delegation_answers", numbers, _quotations(step.response or ""))
        else:
            yield _Item("edited_files", numbers, _quotations(re.split(r"[/\\]", text)[-1]))


def _searched_text(step: Step) -> str:
    """A step's text, but only the answer of a delegation: the request may have the same words."""
    return step.result if isinstance(step, DelegationStep) else full_text(step)


def _quotations(text: str) -> set[tuple[str, ...]]:
    return set(_runs(text, min(len(_words(text)), _QUOTED_WORDS)))


def _runs(text: str, length: int) -> Iterator[tuple[str, ...]]:
    words = _words(text)
    return zip(*(words[start:] for start in range(length)), strict=False)


def _words(text: str) -> list[str]:
    """A text's words without the punctuation, which quoting adds and changes."""
    return re.findall(
        r"\w+",
        text if len(text) <= 2 * _END_LENGTH else f"{text[:_END_LENGTH]} {text[-_END_LENGTH:]}",
    )
