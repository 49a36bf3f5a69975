"""Choosing what to recall of a session, given what the agent still has and the room there is."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from operator import itemgetter

from memcli.analysis.authors import has_brief, is_users
from memcli.analysis.brief.excerpts import Chosen, Excerpt, Piece, Section, heading, size
from memcli.analysis.brief.state import is_said, left_open, working_state, written_plan
from memcli.analysis.brief.words import (
    agents_words,
    handed_over_words,
    pinned_words,
    summary_words,
    users_words,
)
from memcli.analysis.instructions import RULE
from memcli.analysis.summary import AgentSummary
from memcli.calls.describe import headline, is_notice, purpose_of
from memcli.calls.results import veto_of
from memcli.log.fold import LogState
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step
from memcli.text.sentences import telling_words

RECENT_STEPS = 400
"""Older calls are not looked at, unless they are pinned or have the user's words."""
_OLDER_MESSAGES = 40

_PINS_SHARE = 0.5
_USERS_SHARE = 0.75
_LONG_SHARE = 0.35
"""With no summary, a pasted plan or log would leave no room for what was found."""
_STATE_SHARE = 0.3
_GOAL_SHARE = _LAST_REPLY_SHARE = 0.07
_SHORT_MESSAGE = 300
_LEAST_VALUE = 0.005
"""A piece that adds less for each of its bytes is left out, even if there is room."""
_LAST_VALUE = 0.06
"""Beside a summary, the bar rises as the room fills, up to this."""
_PLAIN_WORD = re.compile(r"[(\"'*]*[^\W\d_]+(?:['\u2019-][^\W\d_]+)*[)\"'*.,;:!?]*")
_ONE_WORD = re.compile(r"\s*(?:\S{,6}|/?[A-Za-z:-]+[.!]?)\s*")
"""Such as "continue" or a slash command: away from its place it reads as a new job."""
_DISPUTE = re.compile(r"(?i)(?:no\W+)?(?:that|this)(?:.s| is) (?:wrong|incorrect|not true)\b")
_KNOWN, _CHOSEN = 0.15, 0.4
"""What is left of a word's worth if the agent still has it, and each time that it is chosen."""
_HALF_AGE = 100

Place = tuple[Excerpt, int]


def choose(
    log: LogState, summary: str, kept: Collection[int], room: int, *, stands_alone: bool = False
) -> Chosen:
    """Choose what an agent lacks that has only this summary and the steps numbered `kept`.

    Written out, it takes at most `room` bytes. What `stands_alone` is for an agent that saw none
    of the session: it also has the goal, the last reply and lines of the latest summary.
    """
    steps = [step for step in log.conversation() if step.kind not in ("system", "compaction")]
    start = steps[-1].step_number - RECENT_STEPS if steps else 0
    recent = [step for step in steps if step.step_number > start and not _retells(step)]
    older = [step for step in steps if step.step_number <= start and step.kind != "call"]
    older = [step for step in older[-_OLDER_MESSAGES:] if not _retells(step)]
    known = AgentSummary(summary)
    page = _Page(room)

    pins = [s for s in steps if s.step_number in log.pinned and s.step_number not in kept]
    _add_pins(page, [pinned_words(step) for step in pins if not _retells(step)])
    given = {*kept, *(each.step.step_number for each in page.chosen)}
    users = list(_users_excerpts(steps, start))
    if stands_alone:
        _add_goal(page, [each for each in users if each.step.step_number not in given])
    pasted = _add_users_words(page, users, known, given, _LONG_SHARE if stands_alone else 1)

    page.allow(_STATE_SHARE)
    for each in chain(working_state(recent), left_open(recent) if stands_alone else ()):
        if each.step.step_number not in given and not is_said(each, known):
            page.add([(each, at) for at, p in enumerate(each.pieces) if p.weight], each)

    standing = _without_refetched(_without_disputed(older + recent))
    said = [each for step in standing for each in agents_words(step)]
    said += written_plan(recent)
    has = [p.text for each in said if each.step.step_number in kept for p in each.pieces]
    said = [each for each in said if each.step.step_number not in given]
    if stands_alone:
        _add_last_reply(page, said)
        summaries = [s for s in log.conversation() if s.kind == "compaction" and s.text]
        # It is a second-hand account, unless it tells of steps that are too old to be looked at.
        said += (summary_words(each, 1 if start > 0 else 0.25) for each in summaries[-1:])
    page.allow(1)
    _add_most_telling(
        page, [*said, *pasted], AgentSummary("\n".join([summary, *has])), bool(summary)
    )
    return page.chosen


class _Page:
    """What has been chosen so far, and the bytes that it takes."""

    def __init__(self, room: int) -> None:
        self.chosen: dict[Excerpt, set[int]] = {}
        self._sizes: dict[Excerpt | Section, int] = {}
        self._room = self._limit = room
        self._used = 0

    @property
    def left(self) -> int:
        return self._limit - self._used

    @property
    def fullness(self) -> float:
        return self._used / self._room

    def allow(self, share: float) -> None:
        """Let what is added next take this share of the whole room, at most."""
        self._limit = min(self._used + int(share * self._room), self._room)

    def has(self, place: Place) -> bool:
        return place[1] in self.chosen.get(place[0], ())

    def add(self, places: Iterable[Place], *bare: Excerpt) -> bool:
        """Add all of these pieces if they fit, or else none. A `bare` excerpt needs none."""
        grown = {each: set(self.chosen.get(each, ())) for each in bare}
        for each, at in places:
            grown.setdefault(each, set(self.chosen.get(each, ()))).add(at)
        sizes: dict[Excerpt | Section, int] = {}
        for each, indexes in grown.items():
            sizes |= {each: size(each.written(indexes)), each.section: size(heading(each.section))}
        more = sum(new - self._sizes.get(key, 0) for key, new in sizes.items())
        if more > self.left:
            return False
        self.chosen |= grown
        self._sizes |= sizes
        self._used += more
        return True


def _retells(step: Step) -> bool:
    texts = (step.thought or "", step.result) if isinstance(step, ActionStep) else step.parts
    return any(map(has_brief, texts))


def _without_refetched(steps: Sequence[Step]) -> Iterator[Step]:
    """Leave out the calls and notices that only brought a delegation's answer."""
    done = [s for s in steps if isinstance(s, DelegationStep) and s.state == "completed"]
    ids = [step.task_id for step in done if step.task_id]
    for step in steps:
        if purpose_of(step) != "report" or not any(id in step.text[:500] for id in ids):
            yield step


def _add_pins(page: _Page, pins: list[Excerpt]) -> None:
    """Add the start of each pinned step before the rest of any."""
    page.allow(_PINS_SHARE)
    for at in range(max((len(each.pieces) or 1 for each in pins), default=0)):
        pins = [
            each
            for each in pins
            if page.add([(each, at)] if at < len(each.pieces) else [], each)
            and at + 1 < len(each.pieces)
        ]


def _add_goal(page: _Page, users: Sequence[Excerpt]) -> None:
    """Add the start of the first message that says more than a word."""
    page.allow(_GOAL_SHARE)
    for each in users:
        text = " ".join(piece.text for piece in each.pieces)
        if "\n" not in each.label and not _ONE_WORD.fullmatch(text):
            each.section = Section.GOAL
            for at in range(len(each.pieces)):
                if not page.add(_with_context(each, at)):
                    break
            return


def _add_last_reply(page: _Page, said: Sequence[Excerpt]) -> None:
    """Add the two ends of the agent's last reply, with what it meant to do next."""
    page.allow(_LAST_REPLY_SHARE)
    replies = [each for each in said if each.section is Section.SAID and not each.is_quoted]
    for each in [e for e in replies if any(len(p.words) > 2 for p in e.pieces)][-1:]:
        each.section, count = Section.LAST, len(each.pieces)
        for at in sorted(range(count), key=lambda at: min(at + 0.5, count - 1 - at)):
            if len(each.pieces[at].words) > 2 and not page.add(_with_context(each, at)):
                break


def _users_excerpts(steps: Sequence[Step], start: int) -> Iterator[Excerpt]:
    """Yield the user's words. A veto's reason is given once, with the call if that is recent."""
    went_ahead = _went_ahead([step for step in steps if step.step_number > start])
    reasons: set[str] = set()
    for at, step in enumerate(steps):
        yield from handed_over_words(step)
        if not is_users(step) or _retells(step):
            continue
        if (reason := veto_of(step)) is not None:
            if step.step_number <= start or (not reason and step.step_number in went_ahead):
                continue
            reasons.add(reason)
        elif step.text in reasons:
            reasons.remove(step.text)
            continue
        elif _is_retyped(step, steps[at + 1 : at + 3]):
            continue
        yield from users_words(step, steps[at - 1] if at else None, step.step_number in went_ahead)


def _is_retyped(step: Step, later: Sequence[Step]) -> bool:
    """Whether the user stopped a message and sent it again, with more or with another last word."""
    start = step.text.strip().rpartition(" ")[0]
    after = next((each for each in later if not is_notice(each)), None)
    if after is None:
        return False
    is_next = step.kind == after.kind == "task" and is_users(after)
    return is_next and len(start) > 30 and after.text.startswith(start)


def _without_disputed(steps: Sequence[Step]) -> list[Step]:
    """Leave out the replies that the user at once called wrong."""
    disputed = {
        step.step_number
        for step, after in pairwise(steps)
        if step.kind == "message" and is_users(after) and _DISPUTE.match(after.text)
    }
    return [step for step in steps if step.step_number not in disputed]


def _went_ahead(steps: Sequence[Step]) -> set[int]:
    """Return the numbers of the refused calls that were later made after all."""
    calls = [step for step in steps if isinstance(step, Outgoing)]
    refused = [call for call in calls if call.state == "rejected"]
    tools = {call.who for call in refused}
    made = {headline(c): c.step_number for c in calls if c.who in tools and c.state == "completed"}
    return {c.step_number for c in refused if made.get(headline(c), 0) > c.step_number}


def _add_users_words(
    page: _Page, said: list[Excerpt], known: AgentSummary, given: Collection[int], long_share: float
) -> list[Excerpt]:
    """Add what the user typed and the agent lacks. Return the messages that have pasted text.

    Once `long_share` of the room is full, a long message gives only what is worded as a rule.
    """
    page.allow(_USERS_SHARE)
    later, pasted = _LaterWords(said), []
    ranked: list[tuple[float, Excerpt, list[int]]] = []
    for number, each in enumerate(said):
        if each.step.step_number in given:
            continue
        # Only the very words count as kept: a paraphrase may have lost a "not" or an "only".
        lacking = [at for at, p in enumerate(each.pieces) if not known.quotes(p.text)]
        # A session's first messages set its terms, and its last are still being worked on.
        rank = 1 + 1 / (1 + min(number, len(said) - 1 - number) / 5)
        ends = list(accumulate(len(p.text) for p in each.pieces))
        if not ends:
            ranked.append((rank / 2, each, []))
        elif ends[-1] <= _SHORT_MESSAGE:
            if lacking and ("\n" in each.label or not _ONE_WORD.fullmatch(each.step.text)):
                need = max(_need(each.pieces[at], known) for at in lacking)
                ranked.append((rank * need, each, lacking))
        else:
            for at in lacking:
                piece = each.pieces[at]
                inside = min(ends[at] - len(piece.text), ends[-1] - ends[at])
                if inside < 100 or _is_prose(piece.text):
                    need = _need(piece, known) / (1 + inside / 1_000) ** 0.5
                    ranked.append((rank * need, each, [at]))
            for piece in each.pieces:
                piece.weight = 0.4
            pasted.append(each)
    seen: set[tuple[str, ...]] = set()
    for _, each, indexes in sorted(ranked, key=itemgetter(0))[::-1]:
        texts = (each.label, *(each.pieces[at].text for at in indexes))
        if page.fullness > long_share and each in pasted and not RULE.search(texts[-1]):
            continue
        if page.left > sum(map(len, texts)) and texts not in seen:
            places = [(each, at) for at in indexes]
            places += list(later.about(places))
            if page.add([near for place in places for near in _with_context(*place)], each):
                seen.add(texts)
    return pasted


def _with_context(each: Excerpt, at: int) -> list[Place]:
    return [(each, index) for index in sorted({at, *each.pieces[at].needs})]


def _need(piece: Piece, known: AgentSummary) -> float:
    """How much the agent needs a sentence of the user's. A question was most likely answered."""
    is_question = piece.text.endswith("?")
    factors = (piece.is_in(known), is_question, not _is_prose(piece.text))
    return 0.5 ** sum(factors) * min(len(piece.words) / 3, 1)


def _is_prose(text: str) -> bool:
    """Whether a line reads as a sentence, and not as pasted code or output."""
    words = text.split()
    plain = sum(map(bool, map(_PLAIN_WORD.fullmatch, words)))
    return plain >= max(0.6 * len(words), 3) or sum(c > "\u2e7f" and c.isalpha() for c in text) > 3


class _LaterWords:
    """Finds what the user said later on the same subject, which may have lifted a rule."""

    def __init__(self, said: Sequence[Excerpt]) -> None:
        self._with: dict[str, list[Place]] = defaultdict(list)
        for each in said:
            for at, piece in enumerate(each.pieces):
                for word in piece.words if _is_prose(piece.text) else ():
                    self._with[word].append((each, at))

    def about(self, places: Iterable[Place]) -> Iterator[Place]:
        """Yield for each statement the later sentence that shares most of its rare words."""
        for each, at in places:
            piece, shared = each.pieces[at], defaultdict[Place, float](float)
            for word in sorted(piece.words) if not piece.text.endswith("?") else ():
                for other in self._with[word][-20:]:
                    if other[0].order > each.order:
                        shared[other] += 1 / len(self._with[word])
            best = max(shared, key=lambda p: (shared[p], p[0].order), default=None)
            if best and shared[best] >= 0.08 * max(len(piece.words), 4):
                yield best


def _add_most_telling(
    page: _Page, said: list[Excerpt], known: AgentSummary, is_sparing: bool
) -> None:
    """Add the piece that tells most that is new for its size, until the rest adds little."""
    pieces = [(each, at) for each in said for at, p in enumerate(each.pieces) if p.weight]
    counts = Counter(word for each, at in pieces for word in each.pieces[at].words)
    total = len(pieces) + 50
    worth = {word: math.log(total / count, total) for word, count in counts.items()}
    chosen = (each.pieces[at].text for each, indexes in page.chosen.items() for at in indexes)
    for word in telling_words("\n".join([known.text, *chosen])) & worth.keys():
        worth[word] *= _KNOWN
    last = max((each.step.step_number for each in said), default=0)

    def value(each: Excerpt, at: int) -> float:
        new = [each.pieces[p[1]] for p in _with_context(each, at) if not page.has(p)]
        words = set().union(*(p.words for p in new))
        cost = sum(len(p.text) for p in new) + 25 + len(each.label) * (each not in page.chosen)
        weight = each.pieces[at].weight / (1 + (last - each.step.step_number) / _HALF_AGE)
        return weight * math.fsum(worth.get(word, 0) for word in words) / cost

    heap = [(-value(*place), n) for n, place in enumerate(pieces)]
    heapq.heapify(heap)
    while heap and page.left > 40:
        if -heap[0][0] < max(_LEAST_VALUE, _LAST_VALUE * page.fullness**3 * is_sparing):
            return
        best, n = heapq.heappop(heap)
        each, at = pieces[n]
        if (now := value(each, at)) < -best:
            heapq.heappush(heap, (-now, n))
        elif not each.pieces[at].is_in(known) and page.add(_with_context(each, at)):
            for word in each.pieces[at].words:
                worth[word] *= _CHOSEN
