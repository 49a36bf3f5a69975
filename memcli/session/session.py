"""One session, as commands, adapters and `Memory` work with it. This is no public API."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from memcli.analysis.transcript import shown_states
from memcli.errors import InvalidError, TooLargeError
from memcli.log.events import Entry, Mark, MarkName, Request, Update, up_to
from memcli.log.matching import FIT, identity
from memcli.session import project_notes
from memcli.session.oversize import with_result_cut
from memcli.session.scopes import Scopes
from memcli.steps import (
    STEP_TYPES,
    DelegationStep,
    MessageStep,
    Step,
    Task,
    TaskStep,
)
from memcli.store import erase, sessions
from memcli.store.log import Log, PastLog, TokenCounts, V
from memcli.store.log import LogFollower as LogFollower
from memcli.store.masking import is_masked, keep_masked
from memcli.store.reader import Reader
from memcli.store.sessions import SessionInfo
from memcli.store.writer import Writer
from memcli.system.garbage import collector_paused
from memcli.system.locations import always_masks
from memcli.text.masking import MASK, masked_whole
from memcli.text.tokens import TokenCounter
from memcli.values import as_state, as_text, check_extra

if TYPE_CHECKING:
    from memcli.analysis.brief import Brief
    from memcli.context.compaction import Policy
    from memcli.context.context import Context
    from memcli.session.backlog import Backlog
    from memcli.session.contexts import Contexts
    from memcli.session.sent import SentRequest
    from memcli.system.embeddings import Embedder


S = TypeVar("S", bound=Step)
E = TypeVar("E", bound=Entry)
T = TypeVar("T")
P = ParamSpec("P")

_KEPT_BUILDERS = 4
_NEWEST_STEPS = 50


def _in_snapshot(
    method: Callable[Concatenate[Reader, P], T],
) -> Callable[Concatenate[Session, P], T]:
    """Make a method of `Reader` into one of `Session`, which takes a snapshot for each call."""

    def read(session: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with session.log.read() as log:
            return cast(T, getattr(log, method.__name__)(*args, **kwargs))  # It may be overridden.

    return read


class Session:
    """One session of a database, to read and to write.

    Each method is one snapshot or one commit, unless it is called within `atomic`.
    """

    def __init__(
        self,
        log: Log,
        counter: TokenCounter,
        embedding_model: str = "",
        *,
        redact: bool = False,
        is_named: bool = True,
    ) -> None:
        self.log, self.name, self.counter = log, log.name, counter
        self.is_named = is_named
        """False if nobody chose its name. Then it may hold the conversations of many users."""
        self.scopes = Scopes()
        self.embedding_model = embedding_model or os.environ.get("MEMCLI_EMBEDDING_MODEL", "")
        self._asked_to_mask = redact or always_masks()
        self._builders = lru_cache(_KEPT_BUILDERS)(self._builder)

    def as_of(self, step: int) -> Session:
        """Return this session as it was after a step. That one takes no writes."""
        self.check_step(step)
        return Session(PastLog(self.log, step), self.counter, self.embedding_model)

    @property
    def at(self) -> int | None:
        """The step that it is seen as of, if any."""
        return self.log.at

    @property
    def address(self) -> tuple[object, str]:
        """A value that is equal for all objects that stand for the same stored session."""
        return self.log.db.path or self.log.db, self.name

    def info(self) -> SessionInfo:
        return self.log.info()

    def now(self) -> datetime | None:
        """Return the time that the session ages by: for an imported one, that of its last step."""
        with self.log.read() as log:
            return log.now

    entries_after = _in_snapshot(Reader.entries_after)
    state = _in_snapshot(Reader.state)
    marks = _in_snapshot(Reader.marks)
    has_sent = _in_snapshot(Reader.has_sent)
    steps = _in_snapshot(Reader.steps)
    step = _in_snapshot(Reader.step)
    numbers = _in_snapshot(Reader.numbers)
    get = _in_snapshot(Reader.get)
    get_all = _in_snapshot(Reader.get_all)
    matches = _in_snapshot(Reader.matches)
    with_task_id = _in_snapshot(Reader.with_task_id)
    unfinished = _in_snapshot(Reader.unfinished)
    working_calls = _in_snapshot(Reader.working_calls)
    last_update = _in_snapshot(Reader.last_update)
    rolling = _in_snapshot(Reader.rolling)
    tally = _in_snapshot(Reader.tally)
    setting = _in_snapshot(Reader.setting)

    def said(self) -> list[MessageStep]:
        """Return the messages that are part of the conversation, in its order."""
        return cast(list[MessageStep], self.state("message").conversation())

    def shown_states(self, steps: Sequence[Step]) -> list[str]:
        """Return the state to show for each step. A prompt with a reply is `answered`."""
        # The last reply is nearly always among the newest steps, so the others are seldom read.
        reads = (self.steps("message", "call", last=count) for count in (_NEWEST_STEPS, None))
        return shown_states(steps, (step for read in reads for step in reversed(read)))

    def count_tokens(self, steps: Sequence[Step]) -> TokenCounts:
        return self.log.count_tokens(steps, self.counter)

    def follow(self, new_view: Callable[[], V]) -> LogFollower[V]:
        """Return a follower, which keeps a view of the log up to date."""
        return LogFollower(self.log, new_view)

    def entries(self) -> list[Entry]:
        """Return the log. The mark of each of `fit`'s cuts has the digest as its text."""
        with self.log.read() as log:
            entries = log.entries()
            if not log.session.imported and log.event_ids("cut"):
                from memcli.session.sent import with_digests

                return with_digests(log, entries)
        return entries

    def sent_request(self, number: int | None = None) -> SentRequest | None:
        """Return the request of `fit` with this number, or without one the latest, if any."""
        from memcli.session.sent import find_request

        with self.log.read() as log:
            return find_request(log, number)

    def sent_context(self, request: SentRequest, *, and_later: bool = False) -> Context:
        """Return a request as a context. With `and_later`, the steps since then follow it."""
        from memcli.session.sent import context_of

        with self.log.read() as log:
            return context_of(request, log.entries(), self.counter, and_later=and_later)

    def context(self, policy: Policy, budget: int | None, at: int | None = None) -> Context:
        if policy.name == "recorded":
            seen = self if at is None else self.as_of(at)
            request = seen.sent_request()
            if request and budget in (None, request.budget):
                return seen.sent_context(request, and_later=True)
        at = self.at if at is None else at
        if at is None:
            return self._builders(policy, budget).context()
        from memcli.context.builder import Replay

        self.check_step(at)
        return Replay(up_to(self.entries(), at), policy, budget, self.counter).context()

    @collector_paused()
    def brief(
        self,
        *,
        compacting: bool = False,
        summary: str | None = None,
        kept: Iterable[int] = (),
        lookup_tool: str | None = None,
    ) -> Brief:
        """Return what to remind the agent of after a compaction, as `write_brief` does."""
        from memcli.analysis.brief import write_brief
        from memcli.analysis.brief.choice import RECENT_STEPS
        from memcli.calls.describe import purpose_of_tool

        with self.log.read() as log:
            # The last steps may be compactions, which the brief does not count.
            old = log.tool_names(max(log.session.steps - RECENT_STEPS - 10, 0))
            plain = {n for n, tool in old.items() if purpose_of_tool(tool) != "instruction"}
            entries = log.entries(kinds=STEP_TYPES, without=plain - log.marks().pinned)
        return write_brief(
            entries,
            compacting=compacting,
            summary=summary,
            kept=kept,
            lookup_tool=lookup_tool,
            project_notes=self.project_notes(),
        )

    def project_notes(self) -> str:
        """Return the notes pinned for its project, as a masked section of a brief, or ""."""
        return project_notes.written(project_notes.of_session(self.log.db, self.info()))

    def check_step(self, number: int) -> None:
        last = self.info().steps
        if type(number) is not int or not 0 <= number <= last:
            raise InvalidError(f"There is no step {number!r}: the session's last is {last}.")

    @cached_property
    def embedder(self) -> Embedder | None:
        from memcli.system.embeddings import load_embedder

        return load_embedder(self.embedding_model) if self.embedding_model else None

    @cached_property
    def backlog(self) -> Backlog:
        """The queue for a running agent's writes, so that a broken database cannot stop it."""
        from memcli.session.backlog import backlog_of

        return backlog_of(self.log)

    @cached_property
    def masks(self) -> bool:
        """Whether secrets are masked before they are stored, by request now or earlier."""
        with self.log.read() as log:
            return self._asked_to_mask or is_masked(log)

    def as_stored(self, entry: E) -> E:
        """Return a step or an event in the form that the log would have it, to compare the two."""
        return masked_whole(entry) if self.masks else entry

    def identity(self, step: Step) -> str:
        """Return a hash that a caller's step shares with the stored one, masked or not."""
        return identity(self.as_stored(step))

    def storable(self, log: Writer, entry: E) -> E:
        """Return the form of an entry to write. All but imported entries go through here."""
        if self.masks:
            keep_masked(log)
        return self.as_stored(entry)

    def atomic(self) -> AbstractContextManager[object]:
        """Return a context in which no one else writes, and all writes are one commit."""
        return self.log.db.writing

    def create(self) -> None:
        with self.log.write():
            pass

    def add(self, *steps: S, whole: bool = False) -> list[S]:
        """Record steps. A known task, with the same peer and direction, is updated instead.

        A result that is too large is refused if it must be `whole`, and else cut to its ends.
        """
        for step in steps:
            _check_step(step)
        with self.log.write() as log:
            stored = [_add(log, self.storable(log, step), whole) for step in steps]
            if not self.is_named:
                self._place_notes(log, stored)
        self.scopes.adopt([s.step_number for s in stored if FIT not in s.extras])
        return stored

    def _place_notes(self, log: Writer, steps: Sequence[Step]) -> None:
        """Store what `step_before_note` returns, for each note among these steps."""
        for note in (step for step in steps if step.kind == "note"):
            if scope := self.scopes.current():
                before = scope.newest
            else:
                before = -1 if self.scopes.has_fitted else 0
            log.set_setting(f"note {note.step_number}", str(before))

    def step_before_note(self, note: Step) -> int | None:
        """Return the newest step of the conversation in which a note was added, if known.

        It is 0 for a note that came before any request, and -1 if the conversation was unknown.
        """
        stored = self.setting(f"note {note.step_number}")
        return None if stored is None else int(stored)

    def update(self, news: Update, *, whole: bool = False) -> Task:
        """Record an update of a task, and return the task. `whole` is as for `add`."""
        with self.log.write() as log:
            return _update(log, self.storable(log, news), whole)

    def update_task(
        self,
        id: str | int,
        *,
        state: str | None = None,
        response: str | None = None,
        error: str | None = None,
        task_id: str | None = None,
        extra: dict[str, Any] | None = None,
        whole: bool = False,
    ) -> Task:
        """Check a caller's values, and record them as an update of the task with this id."""
        check_extra(extra)
        given = response, error or None, None if task_id == "" else task_id
        response, error, task_id = (None if text is None else as_text(text) for text in given)
        step = self.get(id, prefixes=False)
        if not isinstance(step, Task):
            raise InvalidError(f"{step.handle} is a {step.kind}, and only tasks can be updated.")
        new_state = as_state(state) if state else None
        news = Update(step.step_number, new_state, response, error, task_id, extra)
        return self.update(news, whole=whole)

    def mark_ids(self, name: MarkName, ids: Iterable[str | int]) -> list[Step]:
        """Mark the steps that these ids and ranges name, and return them."""
        steps = self.get_all(ids)
        if not steps:
            raise InvalidError(f"Name at least one step to {name}.")
        self.mark(name, steps)
        return steps

    def mark(self, name: MarkName, steps: Iterable[Step] = (), text: str | None = None) -> None:
        """Record a mark on steps. With no steps nothing is written, unless it is a reset."""
        steps = list(steps)
        if name == "compress" and (kept := [s for s in steps if s.kind in ("system", "task")]):
            raise InvalidError(
                f"{kept[0].handle} is a system prompt or a task, which stay as they are."
            )
        if (numbers := tuple(step.step_number for step in steps)) or name == "reset":
            with self.log.write() as log:
                log.add_event(self.storable(log, Mark(name, numbers, text, log.wall_clock)))
                if name == "reset" and erase.has_expired_messages(log):
                    log.session.epoch += 1  # It hides those too, and no view is fed them.

    def add_request(self, request: Request) -> None:
        with self.log.write() as log:
            log.refuse_if_imported()
            log.add_event(self.storable(log, replace(request, timestamp=log.wall_clock)))

    def set_setting(self, name: str, value: str) -> None:
        with self.log.write() as log:
            log.set_setting(name, value)

    def set_parent(self, name: str) -> None:
        """Make this stored session that of a sub-agent, which is erased with its parent."""
        sessions.set_parent(self.log.db, self.name, name)

    def change_limits(self, given: dict[str, Any]) -> None:
        """Change these limits of the rolling memory. If they are the same, nothing is written."""
        stored = self.info()
        if not stored.id or replace(stored.limits, **given) != stored.limits:
            with self.log.write() as log:
                log.set_limits(replace(log.session.limits, **given))

    def _builder(self, policy: Policy, budget: int | None) -> Contexts:

        from memcli.session.contexts import Contexts  # Most commands need none of it.

        return Contexts(self.log, policy, budget, self.counter)


def _add(log: Writer, step: S, whole: bool) -> S:
    if step.kind != "note":
        log.refuse_if_imported()
    if isinstance(step, TaskStep | DelegationStep) and step.task_id and step.task_id != MASK:
        for known in log.with_task_id(step.task_id):
            if (known.kind, known.peer) == (step.kind, step.peer):
                return cast(S, _update(log, Update.from_repeat(known, step), whole))
    time = step.timestamp or log.wall_clock
    try:
        return log.add_step(step, time)
    except TooLargeError:
        if whole:
            raise
        return log.add_step(with_result_cut(step), time)


def _update(log: Writer, news: Update, whole: bool) -> Task:
    log.refuse_if_imported()
    news = replace(news, timestamp=news.timestamp or log.wall_clock)
    try:
        log.add_event(news)
    except TooLargeError:
        if whole:
            raise
        log.add_event(with_result_cut(news))
    return cast(Task, log.step(news.target))


def _check_step(step: object) -> None:
    if not isinstance(step, Step) or not hasattr(step, "kind"):
        raise InvalidError(f"A memory takes steps, such as TaskStep, not {step!r:.80}.")
    # A subclass is read back as its base, which has no place for fields of the subclass's own.
    base = STEP_TYPES[step.kind]
    if type(step) is not base and (own := vars(step).keys() - base.__dataclass_fields__):
        names = ", ".join(sorted(own))
        raise InvalidError(f"A {base.__name__} has no place for {names}. Put that in `extra`.")
