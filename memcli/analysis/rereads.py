"""What an agent read again after a compaction had dropped it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from memcli.analysis.repeats import Repeat
from memcli.calls.describe import purpose_of
from memcli.calls.effects import ParsedCall
from memcli.calls.results import shown_lines
from memcli.steps import ActionStep, Outgoing, Step
from memcli.text import Count
from memcli.text.words import leaves

_RUN = 3
_SHORTEST_RUN = 60
"""Lines count in runs of three, with this many characters. Less can be the same by chance."""


class Reread(NamedTuple):
    """A call that fetched lines which the agent had before, most of them in the step `of`."""

    step: Outgoing
    of: Step
    tokens: int
    """The tokens of those lines, or of the whole call if it is a forgotten repeat."""
    is_repeat: bool = False


def find_rereads(
    steps: Iterable[Step], dropped_at: Mapping[int, int], repeats: Iterable[Repeat], count: Count
) -> Iterator[Reread]:
    """Yield the rereads. `dropped_at` has the compaction that dropped a step, both by number."""
    forgotten = {each.step.step_number: each for each in repeats if each.cause == "forgotten"}
    holders: dict[int, Step] = {}

    def was_dropped(earlier: Step, now: Step) -> bool:
        return dropped_at.get(earlier.step_number, now.step_number) < now.step_number

    for step in steps:
        lines = _lines(step.parts[-1])
        runs = dict(_runs(lines))
        had = {at: of for at, run in runs.items() if (of := holders.get(run))}
        again = {at: of for at, of in had.items() if was_dropped(of, step)}
        if (repeat := forgotten.get(step.step_number)) and was_dropped(repeat.of, step):
            yield Reread(repeat.step, repeat.of, repeat.tokens, is_repeat=True)
        elif again and isinstance(step, ActionStep) and _fetches(step):
            places = sorted({at + offset for at in again for offset in range(_RUN)})
            sources = {of.step_number: of for of in again.values()}
            [(most, _)] = Counter(of.step_number for of in again.values()).most_common(1)
            yield Reread(step, sources[most], count("\n".join(lines[at] for at in places)))
        holders.update(dict.fromkeys(runs.values(), step))
        if isinstance(step, ActionStep):  # The agent also has the lines that it wrote.
            for text in leaves(step.tool_args):
                if isinstance(text, str) and "\n" in text:
                    holders.update((run, step) for _, run in _runs(_lines(text)))


def _fetches(call: ActionStep) -> bool:
    """Whether it looks something up. A test that prints the same lines was not run for them."""
    parsed = ParsedCall(call)
    if call.state != "completed" or parsed.likely.written:
        return False
    only_reads = parsed.certain.access in ("read", "remote")
    return only_reads or bool(parsed.likely.read) or purpose_of(call) == "report"


def _lines(text: str) -> list[str]:
    return [line for line in shown_lines(text) if line.strip()]


def _runs(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Yield where each run of lines starts, and its hash."""
    bare = [line.strip() for line in lines]
    for at in range(len(bare) - _RUN + 1):
        if len(run := "\n".join(bare[at : at + _RUN])) >= _SHORTEST_RUN:
            yield at, hash(run)
