"""The simple policies' rules. Each fills a budget, and stops when the room runs out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

from memcli.context.budget import Budget
from memcli.context.compaction import NEWEST_SHARE
from memcli.context.parts import Part, label
from memcli.context.turns import Turn
from memcli.errors import InvalidError, MemcliError
from memcli.messages.content import without_media
from memcli.steps import Outgoing, Step
from memcli.text.units import plural

ADDED_BY_A_POLICY = range(10**9, 2 * 10**9)
"""The numbers of the steps that a user's function adds to a context."""
_UNMASKED = 10


def _take(budget: Budget, index: int, why: str, part: Part | None = None) -> bool:
    """Take a turn. One that is long is cut, so that it does not crowd all others out."""
    if index in budget.parts:
        return True
    part = part or budget.marked(index)
    cut = budget.sizer.within(part, int(budget.limit * NEWEST_SHARE))
    return budget.take(index, cut, why if cut is part else f"{why}; too long to show whole")


def _take_while_room(budget: Budget, indexes: Iterable[int], why: str) -> None:
    for index in indexes:
        if not _take(budget, index, why):
            return


def _covering(budget: Budget, indexes: Iterable[int], steps: int) -> Iterator[int]:
    """Yield as many of these turns as it takes to hold so many steps."""
    for index in indexes:
        if steps <= 0:
            return
        steps -= len(budget.transcript.turns[index])
        yield index


def _with_results(budget: Budget, index: int, change: Callable[[Outgoing], str | None]) -> Part:
    part = budget.marked(index)
    if part.form != "whole":
        return part
    shown = tuple(
        without_media(step.with_result(text))
        if isinstance(step, Outgoing) and (text := change(step))
        else step
        for step in part.steps
    )
    return budget.sizer.changed(part.steps, shown)


def trim(budget: Budget) -> None:
    _take_while_room(budget, budget.free_turns(), "it is among the newest steps that fit")


def window(budget: Budget) -> None:
    """Trim, and cut one more turn to what is left, since that room counts as spent."""
    trim(budget)
    if (index := next(budget.free_turns(), None)) is not None:
        budget.take_within(
            index, budget.marked(index), budget.room, "it is the oldest step that fits"
        )


class Mask:
    """The rule of `mask`. It remembers the masked turns, since a context has hundreds."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Turn, Part]] = {}

    def __call__(self, budget: Budget) -> None:
        results, masked = 0, []
        for index in reversed(range(budget.length)):
            if results <= _UNMASKED:
                results += sum(
                    isinstance(step, Outgoing) for step in budget.transcript.turns[index]
                )
            if index in budget.parts or (
                results <= _UNMASKED and _take(budget, index, "it is recent")
            ):
                continue
            part = self._masked(budget, index)
            why = "old results are masked" if part.shortened else "it fits"
            if not _take(budget, index, why, part):
                break
            masked.append(index)
        for index in masked if budget.tokens else ():
            if not budget.take(index, budget.marked(index), "there was room left to unmask it"):
                break

    def _masked(self, budget: Budget, index: int) -> Part:
        turn, known = budget.transcript.turns[index], self._known.get(index)
        compressed = budget.transcript.state.compressed
        is_marked = compressed and any(step.step_number in compressed for step in turn)
        if known and known[0] is turn and not is_marked:
            return known[1]
        part = _with_results(budget, index, lambda call: f"{label(call)}cleared")
        if not is_marked:
            self._known[index] = turn, part
        return part


def keep_last(budget: Budget, n: int) -> None:
    turns, newest_first = budget.transcript.turns, reversed(range(budget.length))
    others = (index for index in newest_first if turns[index][0].kind not in ("system", "task"))
    _take_while_room(
        budget, _covering(budget, others, n), f"it is among the last {plural(n, 'step')}"
    )
    _take_while_room(budget, reversed(budget.transcript.tasks), "it is a task")


def prune_observations(budget: Budget, keep_last_n: int, max_length: int) -> None:
    results = 0
    for index in reversed(range(budget.length)):
        calls = [step.id for step in budget.transcript.turns[index] if step.id]
        old = calls[: max(len(calls) + results - keep_last_n, 0)]
        results += len(calls)

        def cut(call: Outgoing, old: list[str] = old) -> str | None:
            if call.id not in old or len(call.result) <= max_length:
                return None
            return f"{label(call)}{call.result[:max_length]}..."

        part = _with_results(budget, index, cut)
        why = (
            f"old results are cut to {plural(max_length, 'character')}"
            if part.shortened
            else "it fits"
        )
        if not _take(budget, index, why, part):
            return


def episodic(budget: Budget, prefix: int, lookback: int) -> None:
    first = list(_covering(budget, range(budget.length), prefix))
    last = list(_covering(budget, reversed(range(budget.length)), lookback))
    # Taken by turns, so that a budget narrows both ends and leaves one gap between them.
    both = (index for index in chain(*zip_longest(last, first)) if index is not None)
    _take_while_room(
        budget, both, f"it is among the first {prefix} or last {plural(lookback, 'step')}"
    )


def as_recorded(budget: Budget) -> None:
    transcript = budget.transcript
    had = transcript.state.in_context
    turns = sorted(set(transcript.turns_of(n for n in had if transcript.step(n).kind != "system")))
    for start, compaction in transcript.compactions[-1:]:
        if compaction.text:
            summary = budget.sizer.within(budget.sizer.whole((compaction,)), budget.room // 2)
            budget.interject(min([start, *turns]), summary, "it is the agent's own summary")
    _take_while_room(budget, reversed(turns), "the agent had it")


def apply_function(
    budget: Budget, function: Callable[[list[Step]], Iterable[Step]], name: str
) -> None:
    """Apply a user's function of steps. It may drop steps, change them, and add its own."""
    transcript, why = budget.transcript, f"{name} chose it"
    chosen: dict[int, dict[int, Step]] = {}
    added: list[tuple[int, Step]] = []
    after = 0
    for step in _called(function, name, transcript.steps()):
        index = transcript.turn_of.get(step.step_number)
        if index is None or (transcript.turns[index][0].id and not step.id):
            added.append((after, step))
        else:
            chosen.setdefault(index, {})[step.step_number] = step
            after = index + 1
    for number, (before, step) in enumerate(added, start=ADDED_BY_A_POLICY.start):
        part = budget.sizer.whole((step.unchecked_copy(step_number=number),))
        budget.interject(before, budget.sizer.within(part, budget.room // 2), f"{name} added it")
    for index in sorted(chosen, reverse=True):
        turn = transcript.turns[index]
        shown = tuple(chosen[index].get(step.step_number, step) for step in turn)
        compressed = any(transcript.state.is_compressed(step.step_number) for step in turn)
        if not _take(budget, index, why, None if compressed else budget.sizer.changed(turn, shown)):
            return


def _called(
    function: Callable[[list[Step]], Iterable[Step]], name: str, steps: list[Step]
) -> list[Step]:
    try:
        returned = list(function(steps))
    except MemcliError:
        raise
    except Exception as error:
        raise InvalidError(
            f"The policy {name} failed: {error!r}. It must map steps to steps."
        ) from error
    for step in returned:
        if not isinstance(step, Step):
            raise InvalidError(f"The policy {name} returned {step!r:.60}, which is not a step.")
    return returned
