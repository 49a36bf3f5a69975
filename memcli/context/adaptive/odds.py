"""How likely the next few calls are to use a name, or to quote a passage.

Each is a logistic model over a few signs. `python -m benchmarks.fit_odds` fits the weights.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import exp, log1p, sqrt
from operator import mul

from memcli.context.adaptive.knowledge import NEVER, Knowledge, Name, Passage

NAME_WEIGHTS = {
    "base": -4.0,
    "used lately": 2.0,
    "used ever": 1.0,
    "used often": 1.0,
    "said lately": 2.0,
    "said ever": 0.5,
    "calls since it was seen": -0.5,
    "seen often": 0.5,
    "names beside it": -0.2,
    "repeated in that result": 0.2,
    "defined there": 0.5,
    "seen in a failure": 0.5,
    "its file is in use": 0.5,
    "its file was edited": 0.5,
    "a file name": 0.5,
    "has a dot": 0.0,
    "a number or hash": 0.0,
    "has a hyphen": 0.0,
    "length": 0.0,
}
PASSAGE_WEIGHTS = {
    "base": -4.0,
    "calls since it was shown": -0.5,
    "passages beside it": -0.5,
    "source": 1.0,
    "matches": 0.0,
    "diff": 0.0,
    "written": 0.0,
    "its file is in use": 1.0,
    "its file was edited lately": 1.0,
    "its file was edited ever": 0.5,
    "its file was named lately": 0.5,
    "its file was read often": 0.0,
    "shown often": 0.5,
    "edited before": 0.5,
    "near an edit": 0.5,
    "pointed at": 1.0,
    "top of a file in use": 1.0,
    "has names in use": 1.0,
    "has names that were said": 1.0,
    "beside such names": 0.5,
    "from before the latest task": 0.0,
    "the agent edits by quoting": 0.5,
    "distinct lines": 0.3,
}

_FILE_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*\.[a-z]{1,4}")
_HASH = re.compile(r"[0-9a-f.-]+")


def chance(signs: Sequence[float], weights: dict[str, float]) -> float:
    return 1 / (1 + exp(-sum(map(mul, signs, weights.values()))))


def _lately(now: int, then: int, span: float = 6) -> float:
    """1 for just now, a half for `span` calls ago, and 0 for never."""
    return 0.0 if then == NEVER else span / (span + now - then)


def name_signs(word: str, name: Name, now: int) -> tuple[float, ...]:
    file, is_file = name.file, "." in word and bool(_FILE_NAME.fullmatch(word))
    return (
        1,
        _lately(now, name.used, 10),
        name.used != NEVER,
        log1p(name.uses),
        _lately(now, name.said, 10),
        name.said != NEVER,
        log1p(now - max(name.seen, name.used, name.said)),
        log1p(name.sightings),
        log1p(name.crowd),
        log1p(name.mentions),
        name.defined,
        name.in_failure and _lately(now, name.seen),
        _lately(now, max(file.read, file.edited)) if file else 0,
        _lately(now, file.edited, 20) if file else 0,
        is_file,
        "." in word and not is_file,
        bool(_HASH.fullmatch(word)),
        "-" in word,
        log1p(len(word)),
    )


def passage_signs(knowledge: Knowledge) -> Iterator[tuple[Passage, tuple[float, ...]]]:
    now = knowledge.now
    live = [passage for passage in knowledge.passages if not passage.gone]
    used, said = _focus(knowledge, live)
    both = [0, 0, *map(max, used, said), 0, 0]
    for at, passage in enumerate(live):
        file, line = passage.file, passage.lines[0].number
        in_use = _lately(now, max(file.read, file.edited)) if file else 0
        file_name = knowledge.names.get(file.name) if file else None
        last = line + len(passage.lines) + 2 if line else 0
        pointed = (
            (when for to, when in file.pointers.items() if line - 4 <= to <= last)
            if file and line
            else ()
        )
        nearest = (
            min((abs(line - to) for to in file.edited_lines), default=999) if file and line else 999
        )
        yield (
            passage,
            (
                1,
                log1p(now - passage.time),
                log1p(passage.siblings),
                passage.shape == "source",
                passage.shape == "matches",
                passage.shape == "diff",
                passage.shape == "written",
                in_use,
                _lately(now, file.edited) if file else 0,
                file is not None and file.edited != NEVER,
                _lately(now, max(file_name.said, file_name.used), 10) if file_name else 0,
                log1p(file.reads) if file else 0,
                log1p(passage.showings),
                _lately(now, passage.edited, 30),
                20 / (20 + nearest),
                _lately(now, max(pointed, default=NEVER), 10),
                in_use if line and line < 25 else 0,
                used[at],
                said[at],
                max(both[at], both[at + 1], both[at + 3]),
                passage.time <= knowledge.last_task,
                _lately(now, knowledge.last_edit, 30),
                log1p(len(passage.keys)),
            ),
        )


def _focus(knowledge: Knowledge, live: list[Passage]) -> tuple[list[float], list[float]]:
    """For each passage, how much its names were used, and said, of late. Rare ones count most."""
    now, spread = knowledge.now, Counter(word for passage in live for word in passage.names)
    heat = {
        word: (
            _lately(now, name.used) / sqrt(spread[word]),
            _lately(now, name.said, 12) / sqrt(spread[word]),
        )
        for word, name in knowledge.names.items()
        if word in spread and max(name.used, name.said) != NEVER
    }
    found = [[heat[word] for word in passage.names if word in heat] for passage in live]
    used = [log1p(3 * sum(each[0] for each in heats)) for heats in found]
    return used, [log1p(3 * sum(each[1] for each in heats)) for heats in found]
