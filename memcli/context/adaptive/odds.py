"""How likely the next few calls are to use a name, or to quote a passage.

Each is a logistic model over a few signs. `python -m benchmarks._fit_odds` fits the weights.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from math import exp, fsum, log1p
from operator import mul

from memcli.context.adaptive.facts import NEVER, Name, Passage
from memcli.context.adaptive.knowledge import Knowledge

NAME_WEIGHTS = {
    "used lately": 1.11,
    "calls since it came up": -0.67,
    "its file is in use": 0.17,
    "base": -2.59,
    "used ever": 0.32,
    "used often": 0.5,
    "said ever": 0.25,
    "names beside it": -0.26,
    "repeated in that result": 0.28,
    "defined there": 0.29,
    "a file name": 0.79,
    "a number or hash": -0.75,
    "length": -0.17,
}
PASSAGE_WEIGHTS = {
    "base": -7.25,
    "calls since it was shown": -0.46,
    "passages beside it": 0.38,
    "source": 1.82,
    "from a long read": -0.53,
    "a diff": 0.55,
    "an edit's new text": 1.54,
    "the agent wrote it": -1.4,
    "its file is in use": 1.82,
    "its file was edited lately": -1.32,
    "pointed at": 2.62,
    "top of a file in use": 0.34,
    "has terms of edited lines": 0.53,
    "has terms of searches and failures": 0.91,
    "comments": -1.79,
    "from before the latest task": -0.56,
    "the agent edits by quoting": 1.44,
    "distinct lines": 0.16,
}

_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_HASH = re.compile(r"[0-9a-f.-]+")

Signs = tuple[float, ...]


def _lately(now: int, then: int, span: float = 6) -> float:
    """1 for just now, a half for `span` calls ago, and 0 for never."""
    return 0.0 if then == NEVER else span / (span + now - then)


def passing_signs(name: Name, now: int) -> Signs:
    in_use = _lately(now, name.file.touched) if name.file else 0
    return _lately(now, name.used, 10), log1p(now - name.came_up), in_use


def lasting_signs(word: str, name: Name) -> Signs:
    """Those that change only when the name comes up again."""
    return (
        1,
        name.used != NEVER,
        log1p(name.uses),
        name.said != NEVER,
        log1p(name.crowd),
        log1p(name.mentions),
        name.defined,
        "." in word and bool(_FILE_NAME.fullmatch(word)),
        bool(_HASH.fullmatch(word)),
        log1p(len(word)),
    )


def name_odds(knowledge: Knowledge) -> Iterator[tuple[str, Name, float]]:
    now = knowledge.now
    by_use, by_age, by_file, *lasting = NAME_WEIGHTS.values()
    for word, name in knowledge.names.items():
        if name.merit is None:
            name.merit = sum(map(mul, lasting_signs(word, name), lasting))
        use, age, file = passing_signs(name, now)
        yield word, name, 1 / (1 + exp(-name.merit - use * by_use - age * by_age - file * by_file))


def passage_odds(knowledge: Knowledge) -> Iterator[tuple[Passage, float]]:
    weights = list(PASSAGE_WEIGHTS.values())
    for passage, signs in passage_signs(knowledge):
        yield passage, 1 / (1 + exp(-sum(map(mul, signs, weights))))


def passage_signs(knowledge: Knowledge) -> Iterator[tuple[Passage, Signs]]:
    now, quoting = knowledge.now, _lately(knowledge.now, knowledge.last_edit, 30)
    live = [passage for passage in knowledge.passages if not passage.gone]
    spread: Counter[str] = Counter(chain.from_iterable(passage.terms for passage in live))
    edited = _heat(knowledge.edited_terms, now, spread, live)
    sought = _heat(knowledge.sought_terms, now, spread, live)
    for passage, edited_heat, sought_heat in zip(live, edited, sought, strict=True):
        file, line, shape = passage.file, passage.lines[0].number, passage.shape
        in_use, length = _lately(now, file.touched) if file else 0, log1p(passage.siblings)
        signs = (
            1,
            log1p(now - passage.time),
            length,
            shape == "source",
            length if shape == "source" else 0,
            shape == "diff",
            shape == "written",
            passage.own,
            in_use,
            _lately(now, file.edited) if file else 0,
            _lately(now, passage.pointed, 10),
            in_use if line and line < 25 else 0,
            edited_heat,
            sought_heat,
            passage.prose,
            passage.time <= knowledge.last_task,
            quoting,
            log1p(len(passage.keys)),
        )
        yield passage, signs


def _heat(
    times: dict[str, int], now: int, spread: Counter[str], live: list[Passage]
) -> list[float]:
    """How much of these terms each passage has. Recent and rare ones count most."""
    heat = {t: _lately(now, at) * 10 / (10 + spread[t]) for t, at in times.items() if t in spread}
    hot = frozenset(heat)
    # An exact sum does not depend on a set's order, which differs between processes.
    return [log1p(2 * fsum(map(heat.__getitem__, hot & passage.terms))) for passage in live]
