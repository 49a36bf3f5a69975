"""Passages: the stretches of a step that a search ranks, so that a long one can win with a part."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from memcli.analysis.authors import has_brief, is_users
from memcli.calls.scripts import inner_calls
from memcli.steps import ActionStep, DelegationStep, Step
from memcli.text import words
from memcli.text.shorten import GAP

_WIDTH = 600
_BREAKS = ((" #", ". ", "? ", "! ", " · "), (" - ", ": ", "; "), (" ",))
"""Where a passage may end, the best kind first."""

# How much a match counts, by whose words it is in.
_USER, _SAID, _REPORT, _RAW, _RETOLD, _LOOKUP = 1.25, 1.0, 0.8, 0.5, 0.5, 0.1
_LOOKUP_TOOLS = ("search_memory", "get_tool_result", "rolling_memory")
_LOOKUP_COMMAND = re.compile(r"\s*memcli (?:search|why|brief|handoff)\b")

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5
"""BM25's `k1` and `b`."""
_STEP_SHARE = 1 / 3
"""How much of a passage's score comes from its whole step, which says what it is about."""


class Passage(NamedTuple):
    """A stretch of a step's `content`."""

    text: str
    start: int
    is_thought: bool
    """Whether the agent said it before a call, and it is no part of the call."""
    is_cut_before: bool
    is_cut_after: bool
    match: int = 0
    """Where in `text` the first match is."""
    score: float = 0

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def around_match(self, width: int) -> Passage:
        """Return at most so many characters of it, with its first match."""
        skipped = max(min(self.match - width // 4, len(self.text) - width), 0)
        return self._replace(
            text=self.text[skipped : skipped + width],
            start=self.start + skipped,
            is_cut_before=self.is_cut_before or skipped > 0,
            is_cut_after=self.is_cut_after or skipped + width < len(self.text),
            match=self.match - skipped,
        )


class Candidate(NamedTuple):
    """A step that the index put forward."""

    step: Step
    content: str
    score: float
    """From 0 to 1."""
    is_settled: bool = False
    """Whether that rests on more than its own words, so that its passages cannot improve on it."""


def ranked(
    candidates: Mapping[int, Candidate], terms: Sequence[re.Pattern[str]], literal: str
) -> dict[int, list[Passage]]:
    """Return each candidate's passages that match, best first, or else the one that it opens with.

    They are scored by BM25 among the passages of all the candidates, and by whose words they are.
    The best candidate's first passage has a score of 1.
    """
    cuts = {key: list(_counted(each, terms, literal)) for key, each in candidates.items()}
    every = [counts for passages in cuts.values() for _, counts in passages]
    rarities = [_rarity(sum(map(bool, column)), len(every)) for column in zip(*every, strict=True)]
    fits = {key: [_bm25(*each, rarities) for each in passages] for key, passages in cuts.items()}
    best_of_all = max(map(max, fits.values()), default=0) or 1
    found: dict[int, list[Passage]] = {}
    for key, (step, _, score, is_settled) in candidates.items():
        best, weight = max(fits[key]), _weight(step)
        pairs = [(passage, fit) for (passage, _), fit in zip(cuts[key], fits[key], strict=True)]
        found[key] = []
        for passage, fit in [pair for pair in pairs if pair[1]] or pairs[:1]:
            if is_settled:
                mixed = score * (fit / best if best else 1)
            else:
                mixed = _STEP_SHARE * score + (1 - _STEP_SHARE) * fit / best_of_all
            is_said = passage.is_thought and weight != _LOOKUP
            found[key].append(passage._replace(score=mixed * (_SAID if is_said else weight)))
        found[key].sort(key=lambda each: (literal not in lower(each.text), -each.score))
    top = max((passages[0].score for passages in found.values()), default=0) or 1
    return {key: [p._replace(score=p.score / top) for p in each] for key, each in found.items()}


def joined(passages: Iterable[Passage]) -> str:
    """Return passages of one text in their order, with an ellipsis wherever some is left out."""
    ordered = sorted(passages, key=lambda passage: passage.start)
    text = GAP * ordered[0].is_cut_before + ordered[0].text
    for before, passage in pairwise(ordered):
        text += passage.text if before.end == passage.start else f"{GAP} {passage.text}"
    return text.rstrip() + GAP * ordered[-1].is_cut_after


def asks_memcli(step: Step) -> bool:
    """Whether a step only asks memcli, so that all in its answer stands elsewhere.

    Such a copy would crowd out the original, and outlast it if that is erased.
    """
    return isinstance(step, ActionStep) and all(
        name.endswith(_LOOKUP_TOOLS) or _LOOKUP_COMMAND.match(str(args.get("command", "")))
        for name, args in inner_calls(step).calls
    )


def is_brief(step: Step) -> bool:
    """Whether a step is a brief or a handoff that memcli gave the agent."""
    is_told = step.kind in ("message", "system", "task") and not is_users(step)
    return is_told and has_brief(step.text)


def lower(text: str) -> str:
    """The text in lower case and of the same length. Only `İ` would become two characters."""
    return text.replace("İ", "i").lower()


def _weight(step: Step) -> float:
    if asks_memcli(step):
        return _LOOKUP
    if step.kind == "compaction" or is_brief(step):
        return _RETOLD
    if is_users(step):
        return _USER
    if step.kind in ("call", "system") or step.who == "harness":
        return _RAW
    return _REPORT if isinstance(step, DelegationStep) else _SAID


def _counted(
    candidate: Candidate, terms: Sequence[re.Pattern[str]], literal: str
) -> Iterator[tuple[Passage, list[int]]]:
    """Yield every passage of a step, with how often it has each term."""
    text, lowered = candidate.content, lower(candidate.content)
    present = [term if term.search(lowered) else None for term in terms]
    thought = words.readable(getattr(candidate.step, "thought", None) or "")
    at = text.rfind(thought) if thought else len(text)
    parts = [(0, len(text[:at].removesuffix(" · ")), False), (at, at + len(thought), True)]
    exact = lowered.find(literal)
    whole = range(exact + 1, exact + len(literal)) if exact >= 0 else range(0)
    for first, last, is_thought in [part for part in parts if part[0] < part[1]] or parts[:1]:
        for start, end in _cut(text, first, last, whole):
            matches = [list(term.finditer(lowered, start, end)) if term else [] for term in present]
            places = [exact] if start <= exact < end else [m[0].start() for m in matches if m]
            match = min(places, default=start) - start
            passage = Passage(text[start:end], start, is_thought, start > first, end < last, match)
            yield passage, list(map(len, matches))


def _cut(text: str, start: int, last: int, whole: range) -> Iterator[tuple[int, int]]:
    """Yield the bounds of passages from `start` to `last`. None ends at a place in `whole`."""
    while last - start > _WIDTH:
        size = (last - start) // math.ceil((last - start) / _WIDTH)  # No scrap is left at the end.
        low, high = start + size * 2 // 3, start + min(size * 5 // 4, _WIDTH)
        breaks = (max(_after(mark, text, low, high) for mark in marks) for marks in _BREAKS)
        end = next(filter(None, breaks), high)
        if (end := whole.stop if end in whole else end) >= last:
            break
        yield start, end
        start = end
    yield start, last


def _after(mark: str, text: str, low: int, high: int) -> int:
    """Return the place after the first space of the last such mark, or 0 if there is none."""
    at = text.rfind(mark, low, high)
    return 0 if at < 0 else at + mark.index(" ") + 1


def _rarity(having: int, total: int) -> float:
    return math.log(1 + (total - having + 0.5) / (having + 0.5))


def _bm25(passage: Passage, counts: Sequence[int], rarities: Sequence[float]) -> float:
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(passage.text) / _WIDTH)
    return sum(rarity * n / (n + damping) for rarity, n in zip(rarities, counts, strict=True) if n)
