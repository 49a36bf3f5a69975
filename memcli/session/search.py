"""A search from end to end: bring the index up to date, ask it, rank, and cut snippets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from memcli.analysis.passages import Candidate
from memcli.analysis.search import (
    Highlighter,
    Hit,
    Origins,
    Query,
    Quota,
    Scores,
    around,
    best_first,
    by_topic,
    favouring_named,
    parse,
    render,
    scaled,
    with_meaning,
    with_neighbours,
)
from memcli.errors import InvalidError, StoreError
from memcli.session.listing import top_sessions
from memcli.session.session import Session
from memcli.steps import Step
from memcli.store import sessions
from memcli.store.codec import NUMBERS
from memcli.store.database import Database
from memcli.store.search import EVERY_KEY, Index, SearchScope, catch_up, scratch_copy, steps_at
from memcli.store.sessions import SessionInfo
from memcli.system.embeddings import Embedder, load_embedder, model_name
from memcli.text import words
from memcli.text.inflection import other_forms
from memcli.text.masking import masked_whole
from memcli.text.tokens import TokenCounter
from memcli.values import as_moment, as_state, as_text

TimeOrAge = datetime | timedelta | None
Nearest = Callable[[Index, int], dict[int, float]]

_CANDIDATES = 200
"""How many steps each way of matching puts forward, unless more hits than that are wanted."""
_READ = 40
"""How many of those are read, to rank their passages, unless more hits than that are wanted."""
_IN_ORDER, _EXACT = 1, 2
_NO_LIMIT = 2**31
_SHORTEST_LINE = 20  # In tokens, of a recalled hit.
_ESTIMATE_MARGIN = 0.75


@dataclass(frozen=True)
class _FairIndex(Index):
    """An index that adds each session's best steps to the best of all, which one may have."""

    quota: Quota

    def ranked(self, phrases: Iterable[str], limit: int, prefix: bool = False) -> dict[int, float]:
        scores = super().ranked(phrases, _NO_LIMIT, prefix)
        keys = list(scores)
        return {key: scores[key] for key in keys[:limit] + self.quota.choose(keys, limit)}


def search(
    session: Session,
    text: str,
    limit: int,
    *,
    tool: str | None = None,
    state: str | None = None,
    since: TimeOrAge = None,
    until: TimeOrAge = None,
    all_sessions: bool = False,
    within: Collection[SessionInfo] | None = None,
    per_session: int | None = None,
    semantic: bool | None = None,
) -> list[Hit]:
    """Search a session, all of its database, or the sessions `within`. The best hits come first.

    A `timedelta` means that long ago: for one imported session, by that session's own clock.
    A session with its sub-agents gets more than `per_session` hits only if the others leave room.
    """
    all_sessions = all_sessions or within is not None
    with session.log.read() as log:
        now = (None if all_sessions else log.now) or log.wall_clock
    scope = SearchScope(
        EVERY_KEY if all_sessions else log.session.keys,
        None if tool is None else words.readable(as_text(tool)).casefold(),
        None if state is None else as_state(state),
        as_moment(since, now),
        as_moment(until, now),
        None if all_sessions else session.at,
        sessions=None if within is None else {each.id for each in within},
    )
    return _search(session, text, limit, scope, semantic, per_session)


def search_among(session: Session, numbers: Collection[int], text: str, limit: int) -> list[Hit]:
    """Search just these steps of a session."""
    keys = session.info().keys
    scope = SearchScope(keys, at=session.at, among=[keys[0] + number for number in numbers])
    return _search(session, text, limit, scope, None)


def recall(
    find: Callable[[int], list[Hit]],
    budget: int,
    counter: TokenCounter,
    *,
    most_bytes: int = _NO_LIMIT,
    origins: Origins | None = None,
) -> str:
    """Return the best passages that `find` gives as lines for a prompt, within a budget."""
    _check_count("budget", budget)
    hits = find(budget // _SHORTEST_LINE + 1)
    tokens = budget if counter.exact else int(budget * _ESTIMATE_MARGIN)
    return render(
        hits, lambda text: len(text.encode()) <= most_bytes and counter(text) <= tokens, origins
    )


def masked_hits(hits: Iterable[Hit], text: str) -> Iterator[Hit]:
    """Yield the hits of a search for `text` with their steps masked, and their passages cut anew.

    A step that matched only inside a secret is left out, or searching would confirm a guess.
    """
    highlighter = Highlighter(parse(text, lambda _: False))
    for hit in hits:
        if (step := masked_whole(hit.step)) == hit.step:
            yield hit
            continue
        content = words.content(step)
        (found,) = highlighter.passages({0: Candidate(step, content, 1)}).values()
        snippet, highlights = highlighter.snippet(content, found[0])
        if highlights or not hit.highlights or highlighter.snippet(words.party(step))[1]:
            passages = tuple(p._replace(score=p.score * hit.passages[0].score) for p in found)
            yield replace(hit, step=step, snippet=snippet, highlights=highlights, passages=passages)


def _search(
    session: Session,
    text: str,
    limit: int,
    scope: SearchScope,
    semantic: bool | None,
    per_session: int | None = None,
) -> list[Hit]:
    db, model = session.log.db, session.embedding_model
    _check_count("limit", limit)
    if not isinstance(text, str):
        raise InvalidError(f"A search takes text, not {text!r:.80}.")
    embed = load_embedder(model) if semantic or (model and semantic is None) else None
    if not text.strip() or not limit:
        return []

    def find(db: Database, nearest: Nearest | None) -> list[Hit]:
        with db.reading as sql:
            index, quota = Index(sql, scope), Quota(_NO_LIMIT, lambda _: None)
            if per_session and per_session < limit:
                quota = _quota(sessions.every(db), per_session)
                index = _FairIndex(sql, scope, quota)
            query = parse(text, index.occurs)
            return _find(index, query, min(limit, _NO_LIMIT), nearest, quota) if query.terms else []

    try:
        nearest = _catch_up(db, scope, text, model, embed)
    except StoreError:  # Read-only, full or locked: none is a reason not to answer.
        with closing(scratch_copy(db, scope.keys)) as copy:
            return find(copy, _catch_up(copy, scope, text, model, embed))
    return find(db, nearest)


def _quota(every: list[SessionInfo], most: int) -> Quota:
    tops = top_sessions(every)
    names = {each.id: tops[each.name].name for each in every}
    return Quota(most, lambda key: names.get(key // NUMBERS))


def _catch_up(
    db: Database, scope: SearchScope, text: str, model: str, embed: Embedder | None
) -> Nearest | None:
    """Index what is new. With a model, embed it too, and return the search by meaning."""
    catch_up(db, scope.keys, scope.sessions)
    if embed is None:
        return None
    from memcli.store import search_vectors  # It imports NumPy.

    search_vectors.catch_up(db, scope, model_name(model), embed)
    return partial(search_vectors.nearest, model_name(model), embed([text])[0])


def _find(
    index: Index, query: Query, limit: int, nearest: Nearest | None, quota: Quota
) -> list[Hit]:
    most = max(limit, _CANDIDATES)
    in_order = index.ranked([query.phrase], most)
    # Steps with the words in order outrank all others, so with enough of them we are done.
    if quota.count(in_order) >= limit:
        return _hits(index, query, in_order, set(in_order), limit, quota)
    forms = [form for term in query.terms for form in other_forms(term, index.words_starting)]
    if in_order and query.is_one_word and not (nearest or forms):  # No other step can match.
        return _hits(index, query, in_order, set(in_order), limit, quota)
    scores = _by_words(index, query, forms, most)
    if nearest:
        scores = with_meaning(scores, nearest(index, most), most)
    speakers = index.speakers(around(scores))
    if not in_order and not query.is_one_word:
        scores = with_neighbours(scores, speakers)
    scores = dict.fromkeys(in_order, 0.0) | favouring_named(scores, speakers, query)
    return _hits(index, query, scores, set(in_order), limit, quota, scores if nearest else speakers)


def _by_words(index: Index, query: Query, forms: list[str], most: int) -> dict[int, float]:
    terms = dict.fromkeys([*query.terms, *forms])
    scores = index.ranked(terms, most)
    # BM25 weighs a word over all sessions, so it takes a name that fills this one for rare.
    if scores and index.speakers(scores):
        topics = [term for term in terms if not index.is_speaker(term)]
        if len(topics) < len(terms):
            return by_topic(index.ranked(topics, most), scores)
    return scores or index.ranked(query.beginnings, most, prefix=True)


def _hits(
    index: Index,
    query: Query,
    scores: Scores,
    in_order: set[int],
    limit: int,
    quota: Quota,
    settled: Container[int] = (),
) -> list[Hit]:
    """Return the exact matches, then the steps with the words in order, then the rest.

    Each of these goes by its best passage. The scores of the `settled` rest on more than words.
    """
    scores, tiers = scaled(scores), dict.fromkeys(in_order, _IN_ORDER)
    found: dict[int, Candidate] = {}
    names, exact = dict[int, str](), set[int]()
    keys = best_first({key: score + tiers.get(key, 0) for key, score in scores.items()})
    for key, session, step in _steps(index, query, keys):
        enough = exact if key in in_order else found
        if len(found) >= _READ and len(enough) >= limit and quota.count(enough) >= limit:
            break
        found[key] = Candidate(step, text := words.content(step), scores[key], key in settled)
        names[key] = session.name
        if key in in_order and query.is_in(f"{words.party(step)} {text}".lower()):
            tiers[key] = _EXACT
            exact.add(key)
    highlighter, hits = Highlighter(query), []
    passages = highlighter.passages(found)
    scores = {key: tiers.get(key, 0) + passages[key][0].score for key in found}
    for key in quota.choose(sorted(found, key=lambda key: -scores[key]), limit):
        (step, text, *_), best = found[key], tuple(passages[key])
        snippet, marks = highlighter.snippet(text, best[0])
        hits.append(Hit(step, scores[key], snippet, names[key], marks, key in exact, best))
    return hits


def _steps(
    index: Index, query: Query, keys: Iterable[int]
) -> Iterator[tuple[int, SessionInfo, Step]]:
    """Yield the steps with these keys. In the past, skip those that only match as they are now."""
    scope, highlighter = index.scope, Highlighter(query)
    if scope.at is None:
        yield from steps_at(index.sql, keys)
        return
    for key, session, then in steps_at(index.sql, keys, scope.at):
        ((*_, now),) = steps_at(index.sql, [key])
        text = f"{words.party(then)} {words.content(then)}"
        has_words = now.parts == then.parts or highlighter.snippet(text)[1]
        if has_words and scope.state in (None, getattr(then, "state", None)):
            yield key, session, then


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 0:
        raise InvalidError(f"A {name} must be a whole number from 0 up, not {value!r}.")
