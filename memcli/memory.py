"""`Memory`, the public way to work with a session from Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast, overload

from memcli.errors import InvalidError, StoreError
from memcli.log.events import MarkName
from memcli.log.window import Limits
from memcli.session import backlog, erase
from memcli.session.rolling import RollingMemory
from memcli.session.session import Session
from memcli.steps import (
    STEP_TYPES,
    ActionStep,
    Exchange,
    Step,
    Task,
    with_lines,
)
from memcli.store.database import Database
from memcli.store.log import Clock, Log
from memcli.store.sessions import DEFAULT_SESSION
from memcli.store.upkeep import sweep
from memcli.system.locations import default_database
from memcli.text.tokens import DEFAULT_ENCODING, TokenCounter
from memcli.values import as_utc, wall_clock

if TYPE_CHECKING:
    from memcli.analysis.debate import Novelty, Statements
    from memcli.analysis.repeats import CallIndex, EarlierCall
    from memcli.analysis.search import Hit
    from memcli.calls.effects import Declaration
    from memcli.context.context import Context
    from memcli.context.fit import FitResult
    from memcli.context.policies import PolicySpec
    from memcli.session.fit import Conversation
    from memcli.store.log import LogFollower

S = TypeVar("S", bound=Step)
Ids = str | int | Iterable[str | int]


class Memory:
    """One session of a SQLite file, or `":memory:"`. Threads may share it, and processes the file.

    Without a `path` it is the database that the `memcli` command uses. Without a `session` it is
    `default`, in which notes and the memory tools keep to one conversation. Limits are stored with
    the session: passing one changes it, leaving it out keeps it, and None lifts it. A write has
    reached the disk when its method returns, but `fit` and `record_reply` go on if it fails. With
    `redact`, secrets are masked before they are stored, and the session goes on masking them
    whoever opens it later.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        session: str | None = None,
        *,
        max_size: int | EllipsisType | None = ...,
        max_age: timedelta | EllipsisType | None = ...,
        encoding: str = DEFAULT_ENCODING,
        clock: Clock | None = None,
        embedding_model: str | os.PathLike[str] | None = None,
        redact: bool = False,
    ) -> None:
        given: dict[str, Any] = {"max_size": max_size, "max_age": max_age}
        given = {name: limit for name, limit in given.items() if limit is not ...}
        Limits(**given)  # Refuses a bad limit before anything is opened.
        counter = TokenCounter(encoding)
        now = (lambda: as_utc(clock())) if clock else wall_clock
        name = DEFAULT_SESSION if session is None else session
        log = Log(Database(default_database() if path is None else path), name, now)
        model, is_named = os.fspath(embedding_model or ""), session is not None
        self._attach(Session(log, counter, model, redact=redact, is_named=is_named))
        sweep(log.db, now)
        if given:
            self._session.change_limits(given)

    def _attach(self, session: Session) -> None:
        self._session, self._log = session, session.log
        self._declared: dict[str, Declaration] = {}
        self._calls: LogFollower[CallIndex] | None = None
        self.rolling = RollingMemory(session)

    @property
    def session(self) -> str:
        return self._log.name

    def close(self) -> None:
        backlog.catch_up(self._log.db, wait=True)
        self._log.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, step: S) -> S:
        """Record a step, and return it as stored, with its number, id and time.

        A task whose id is known already, in the same direction and with the same peer, updates
        that task instead.
        """
        return self._session.add(step, whole=True)[0]

    def add_all(self, steps: Iterable[Step]) -> list[Step]:
        """Record steps in one commit: all of them, or none."""
        return self._session.add(*steps, whole=True)

    def update(
        self,
        id: str | int,
        *,
        state: str | None = None,
        response: str | None = None,
        error: str | None = None,
        task_id: str | None = None,
        extra: dict[str, Any] | None = None,
    ) -> Task:
        """Record news of a task or a late result. It keeps its position and age.

        Without a `state`, a response completes it and an error fails it. `task_id` is for a peer
        that assigns one after the request was stored; `extra` is merged into the step's.
        """
        return self._session.update_task(
            id,
            state=state,
            response=response,
            error=error,
            task_id=task_id,
            extra=extra,
            whole=True,
        )

    def get(self, id: str | int, lines: tuple[int, int] | None = None) -> Step:
        """Return the original step, whether or not it was pruned or compressed.

        With `lines`, the first and last counted from 1, its result is just those lines.
        """
        step = self._session.get(id)
        return step if lines is None else with_lines(step, *lines)

    def context(
        self, budget: int | None = None, policy: PolicySpec = "adaptive", *, at: int | None = None
    ) -> Context:
        """What a model is shown within `budget` tokens: now, or just after step `at`.

        `policy` is a name, one from `memcli.policies`, or a function from steps to steps.
        """
        from memcli.context.compaction import check_budget
        from memcli.context.policies import resolve

        check_budget(budget)
        return self._session.context(resolve(policy), budget, at)

    def fit(
        self,
        messages: Sequence[Any],
        budget: int | None = None,
        *,
        style: str = "openai",
        policy: PolicySpec = "adaptive",
        system: Any = None,
        tools: Any = None,
        reserve: int = 0,
        cache: bool = False,
    ) -> list[Any]:
        """Record your messages, and return those to send: the same, shortened to `budget` tokens.

        The style is `openai`, `anthropic` or `responses`. A `system` prompt that is sent apart,
        `tools` and `reserve` count towards the budget. `cache` adds Anthropic's cache marks.
        """
        from memcli.context.compaction import check_budget
        from memcli.context.policies import resolve
        from memcli.messages.read import check_style

        check_budget(budget, reserve)
        check_style(style)
        sent = self._conversation.fit(
            messages,
            budget,
            resolve(policy),
            style=style,
            system=system,
            tools=tools,
            reserve=reserve,
            cache=cache and style == "anthropic",
        )
        return [messages[source or 0] if body is None else body for source, body in sent]

    @property
    def last_fit(self) -> FitResult | None:
        """What `fit` did to the last request of this object, or None before the first."""
        return self._conversation.last_fit if "_conversation" in vars(self) else None

    def record_reply(self, reply: Any) -> None:
        """Record what a provider answered to the last `fit`: content, model and token counts."""
        from memcli.messages.read import read_reply

        self._conversation.record_reply(read_reply(reply))

    def check(self, tool: str, args: dict[str, Any] | None = None) -> EarlierCall | None:
        """Return the earlier call that asked the same, if any, and whether it is still fresh.

        It only advises. The step has its whole result, even if that has left the context.
        """
        call = self._session.as_stored(ActionStep(tool, {} if args is None else args))
        calls = self._calls = self._calls or self._follow_calls()
        with calls.caught_up() as index:
            return index.check(call, self._log.clock())

    def declare(
        self,
        tool: str,
        *,
        read_only: bool | None = None,
        volatile: bool = False,
        ttl: timedelta | None = None,
    ) -> None:
        """Tell this object's `check` that a tool changes nothing, or that its result changes.

        A volatile result is never fresh, unless a `ttl` says for how long it may be reused.
        """
        from memcli.calls.effects import Declaration

        if self._declared.get(tool) != (declared := Declaration(read_only, volatile, ttl)):
            self._declared[tool] = declared
            self._calls = None  # It changes the meaning of past calls too.

    def compress(self, *ids: Ids) -> list[Step]:
        """Replace these results with a short summary in contexts. The originals are kept.

        Ranges work, such as `"TR-2..TR-5"`.
        """
        return self._mark("compress", ids)

    def expand(self, *ids: Ids) -> list[Step]:
        """Show these steps in full in contexts, as far as the budget allows."""
        return self._mark("expand", ids)

    def release(self, *ids: Ids) -> list[Step]:
        """Leave compressed or expanded steps to the policy again."""
        return self._mark("release", ids)

    def pin(self, *ids: Ids) -> list[Step]:
        """Keep these steps in every context, in full."""
        return self._mark("pin", ids)

    def unpin(self, *ids: Ids) -> list[Step]:
        """Let contexts shorten or drop these steps again."""
        return self._mark("unpin", ids)

    def reset(self) -> None:
        """Hide all but the system prompt from contexts and statements. The history keeps it."""
        self._session.mark("reset")

    def forget(self, *ids: str | int) -> None:
        """Erase steps for good, from the file, its index and its log."""
        if ids:
            doomed = erase.steps_to_erase(self._session, ids, None)
            if not erase.erase_steps({self._session: doomed}).scrubbed:
                raise StoreError("The steps are gone, but a reader keeps their text in the file.")

    def erase(self) -> None:
        """Erase this session for good, with its sub-agents' sessions.

        This object stays usable, as an empty session with the same limits and masking.
        """
        vars(self).pop("_conversation", None)
        with self._session.backlog.lock:
            erased = erase.erase_session(self._session)
            self._session.backlog.clear()
        if not erased.scrubbed:
            raise StoreError("The session is gone, but a reader keeps its text in the file.")

    def limit_history(
        self,
        *,
        max_age: timedelta | EllipsisType | None = ...,
        max_bytes: int | EllipsisType | None = ...,
    ) -> None:
        """Erase the oldest steps past these limits, now and from now on. None lifts one.

        They also hold for the live sessions named `SESSION/…`, such as an adapter's threads.
        """
        erase.limit_history(self._session, erase.HistoryLimits(max_age, max_bytes))

    def search(
        self,
        text: str,
        limit: int = 20,
        *,
        tool: str | None = None,
        state: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        all_sessions: bool = False,
        semantic: bool | None = None,
    ) -> list[Hit]:
        """Find steps, the most relevant first. With an embedding model, by meaning too."""
        from memcli.session import search

        return search.search(
            self._session,
            text,
            limit,
            tool=tool,
            state=state,
            since=since,
            until=until,
            all_sessions=all_sessions,
            semantic=semantic,
        )

    def recall(self, text: str, budget: int = 500) -> str:
        """Return the best hits as dated lines for a prompt, within `budget` tokens."""
        from memcli.session import search

        return search.recall(lambda limit: self.search(text, limit), budget, self._session.counter)

    def statements(
        self,
        speaker: str,
        *,
        window: int = 3,
        exclude: str | Iterable[str] = ("moderator", "judge"),
        budget: int | None = 2000,
    ) -> Statements:
        """Return a speaker's own statements, the last few of others, and a transcript."""
        from memcli.analysis.debate import statements_for

        left_out = [exclude] if isinstance(exclude, str) else list(exclude)
        return statements_for(
            self._session.said(), speaker, window, left_out, budget, self._session.counter
        )

    def novelty(self, text: str, speaker: str | None = None) -> Novelty:
        """Return how new a draft is, compared with what this speaker, or anyone, has said."""
        from memcli.analysis.debate import novelty_of, said_by

        said = [each for each in self._session.said() if speaker is None or said_by(each, speaker)]
        return novelty_of(text, said, self._session.embedder)

    def history(self) -> list[Task]:
        """Return every task, in and out, oldest first. `pruned` says why one is not held."""
        return cast(list[Task], self.steps(Exchange))

    @overload
    def steps(self) -> list[Step]: ...
    @overload
    def steps(self, step_type: type[S]) -> list[S]: ...
    def steps(self, step_type: type[Step] = Step) -> list[Any]:
        """Return every step, or those of one type, oldest first."""
        kinds = [kind for kind, each in STEP_TYPES.items() if issubclass(each, step_type)]
        if not kinds:
            raise InvalidError(f"{step_type!r} is not a type of step.")
        return self._session.steps(*kinds)

    @property
    def action_count(self) -> int:
        """How many tool calls the session holds."""
        with self._log.read() as log:
            return log.count("call")

    @cached_property
    def _conversation(self) -> Conversation:
        from memcli.session.fit import Conversation

        return Conversation(self._session)

    def _mark(self, name: MarkName, given: tuple[Ids, ...]) -> list[Step]:
        ids = [one for each in given for one in ([each] if isinstance(each, str | int) else each)]
        return self._session.mark_ids(name, ids)

    def _follow_calls(self) -> LogFollower[CallIndex]:
        from memcli.analysis.repeats import CallIndex

        return self._session.follow(lambda: CallIndex(dict(self._declared)))


class _OpenMemory(Memory):
    """A memory of a session that is open already."""

    def __init__(self, session: Session) -> None:
        self._attach(session)


def memory_of(session: Session) -> Memory:
    """Return a memory of an open session, for a command that starts one of the integrations."""
    return _OpenMemory(session)


def session_of(memory: Memory) -> Session:
    """Return a memory's session, for memcli's own integrations. It may change in any release."""
    return memory._session


def beside(memory: Memory, name: str) -> Memory:
    """Return a memory of another session in the same open database. Nothing is written."""
    session = memory._session
    log = Log(session.log.db, name, session.log.clock)
    masks = session.backlog.read(lambda: session.masks, True)
    other = memory_of(Session(log, session.counter, session.embedding_model, redact=masks))
    other._declared.update(memory._declared)
    return other
