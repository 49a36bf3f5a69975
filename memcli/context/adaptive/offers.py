"""Everything that a compaction could keep, ranked by what it is worth for its tokens."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

from memcli.context.adaptive import odds
from memcli.context.adaptive.facts import Passage
from memcli.context.adaptive.knowledge import Knowledge
from memcli.context.frame import Frame

Offer = tuple[float, str | Passage | int]
"""A worth for each token, and a name, a passage, or the index of a turn to list."""

TASK_TOKENS = 200
HEADING_TOKENS = 18
GAP_TOKENS = 7
PLACE_TOKENS = 5

# Worths are on the scale of the odds: the chance that a coming call would miss the thing.
_TASK_WORTH = 0.8
_LEDGER_WORTH = 0.03
_MARKED_WORTH = 0.5
_READ_WORTH = 0.04
"""Of source just read, whatever the odds say: an agent reads what it is about to work on."""
_READ_CALLS = 4
_WAITING_WORTH = 0.003
"""Of source that was read and has not been edited since."""
_PASSAGE_SHARE = 0.6
"""An edit tends to quote several passages, and is served only if all of them are kept."""
_OWN_NAME_SHARE = 0.02
_EASY_NAME_SHARE = 0.04

_LISTED_TURNS = 150
_LISTED_TASKS = 40
_CHARACTERS_PER_TOKEN = 3.6


def best_first(frame: Frame, knowledge: Knowledge) -> list[Offer]:
    offers = [*_names(frame, knowledge), *_passages(knowledge), *_turns(frame, knowledge)]
    return sorted(offers, key=itemgetter(0), reverse=True)


def _names(frame: Frame, knowledge: Knowledge) -> Iterator[Offer]:
    count = frame.sizer.count
    for word, name, worth in odds.name_odds(knowledge):
        if name.holders:
            tokens = count(word)
            if not name.from_tool:
                worth *= _OWN_NAME_SHARE
            elif (tokens < 3 or len(word) < 8) and not word[-1].isdigit():
                worth *= _EASY_NAME_SHARE
            yield worth / (tokens + 1), word


def _passages(knowledge: Knowledge) -> Iterator[Offer]:
    for passage, chance in odds.passage_odds(knowledge):
        worth = _PASSAGE_SHARE * chance
        if passage.shape == "source":
            recency = _READ_CALLS / (_READ_CALLS + knowledge.now - passage.time)
            waiting = passage.file is not None and passage.file.edited < passage.time
            worth += (_READ_WORTH * recency + _WAITING_WORTH * waiting) * (1 - 0.7 * passage.prose)
        yield worth / (passage.size / _CHARACTERS_PER_TOKEN + PLACE_TOKENS), passage


def _turns(frame: Frame, knowledge: Knowledge) -> Iterator[Offer]:
    turns = frame.transcript.turns
    tasks = [index for index in frame.transcript.tasks if index < frame.length][-_LISTED_TASKS:]
    for age, index in enumerate(reversed(tasks)):
        tokens = min(frame.sizer.whole(turns[index]).cost, TASK_TOKENS)
        yield _TASK_WORTH / (1 + age) / (tokens + GAP_TOKENS), index
    for index in range(max(frame.length - _LISTED_TURNS, 0), frame.length):
        step = turns[index][0]
        if step.kind not in ("task", "system"):
            marked = step.kind == "note" or frame.is_compressed(step.step_number)
            worth = _MARKED_WORTH if marked else _LEDGER_WORTH
            yield worth / (1 + knowledge.age_of(step.step_number) / 2) / HEADING_TOKENS, index
