"""`fit` and `record_reply`, from start to end.

A request is read (`messages/read.py`), recorded (`recording.py`), and shortened (`context/fit.py`).
"""

from __future__ import annotations

import json
import logging
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

from memcli.context.compaction import Cut, Policy
from memcli.context.dropped_media import DroppedMedia
from memcli.context.fit import FitRequest, FitResult, Fitter, SavedCut
from memcli.context.parts import Part, Sizer
from memcli.context.prompt import NumberedGroup, Prompt, Sent, SentMessage
from memcli.errors import BudgetError, InvalidError
from memcli.log.events import Request
from memcli.log.matching import StoredMessage, hashes_of, identity
from memcli.messages.deferred import loaded_tools
from memcli.messages.read import (
    Adapt,
    Message,
    MessageGroup,
    MessageReader,
    ModelReply,
    hash_of,
    plain,
)
from memcli.messages.rewrite import with_cache_marks
from memcli.messages.usage import request_of, side_counts
from memcli.session.notes import NotePlacer
from memcli.session.recording import (
    UNRECORDED,
    LastRequest,
    MayResend,
    Owns,
    RecordedMessages,
    Recording,
    complete,
    recordable,
)
from memcli.session.scopes import ConversationScope
from memcli.session.sent import RequestRecorder
from memcli.session.session import Session
from memcli.steps import Outgoing, Step
from memcli.store import erase, settings
from memcli.system.garbage import collector_paused
from memcli.text.units import plural
from memcli.values import fingerprint, to_json

_logger = logging.getLogger("memcli")
_LOST = "lost"
"""The hash of a request that memcli may have shortened, but no longer knows."""


class Conversation:
    """A caller's list of messages, which memcli records and shortens. Threads may share it.

    All that it must know after a restart is in the database. If the database is locked or full,
    writes wait in the session's backlog, and requests go on meanwhile.

    `owns` says whether a step that an adapter stored itself stands for one of these messages.
    `may_resend` says whether the caller may still have the message of an erased step, given the
    step's number. If not, an equal message is recorded as new.
    """

    def __init__(
        self, session: Session, owns: Owns | None = None, may_resend: MayResend = lambda _: True
    ) -> None:
        self._session, self._backlog = session, session.backlog
        self._count = lru_cache(maxsize=4096)(session.counter)
        self._follower = session.follow(
            lambda: RecordedMessages(owns, self._erased(), may_resend, session.identity)
        )
        self._recorded = RecordedMessages(owns, [], may_resend, identity)
        """The log as it was last read."""
        self._masks = self._backlog.read(lambda: session.masks, False)
        self._reader = MessageReader(masked=self._masks)
        self._prompt: tuple[Any, list[MessageGroup]] = None, []
        self._fitter, self._requests = (
            Fitter(self._count),
            RequestRecorder(session.log, self._masks),
        )
        dropped = self._backlog.read(partial(session.setting, settings.DROPPED_MEDIA), None)
        self._fitter.dropped = DroppedMedia(**json.loads(dropped or "{}"))
        self.last_fit: FitResult | None = None
        self._last_request = LastRequest(
            None, _LOST if self._backlog.read(partial(session.setting, settings.CUT), None) else ""
        )
        self._estimate: int | None = None
        self._last_reply: object = None
        self._unanswered: object = None
        """The caller's own last message, until a reply to it is recorded."""
        self._session_id = 0

    def follow(
        self, messages: Sequence[Any], *, system: Any = None, adapt: Adapt | None = None
    ) -> None:
        """Record messages that are sent as they are."""
        with self._backlog.lock:
            turns = [*self._system(system), *self._reader.turns(messages, None, adapt)]
            self._record(turns, messages)
            self._note_request(turns, "", None)

    def fit(
        self,
        messages: Sequence[Any],
        budget: int | None,
        policy: Policy,
        *,
        style: str | None = None,
        system: Any = None,
        tools: Any = None,
        reserve: int = 0,
        adapt: Adapt | None = None,
        dialect: str | None = None,
        record: bool = True,
        cache: bool = False,
    ) -> list[Sent]:
        """Record the messages, and return what to send.

        `style` is the provider's message format. Without it, any format is accepted, and so is a
        result with no call. The call that carries a digest is then written in the style that
        `dialect` names, or else in that of the newest call.
        """
        with self._backlog.lock, collector_paused():
            system_turns, turns = self._system(system), self._reader.turns(messages, style, adapt)
            schemas = to_json(plain(tools)) if tools else ""
            groups = self._record([*system_turns, *turns], messages, write=record)
            if self._backlog.is_empty:  # Another process may have made a cut.
                self._fitter.saved = self._backlog.read(self._stored_cut, self._fitter.saved)
            system_messages = [each.messages[0] for each in system_turns]
            defers = "defer_loading" in schemas
            loaded = to_json(loaded_tools(plain(tools), turns)) if defers else schemas
            overhead = self._count(loaded) + sum(each.size(self._count) for each in system_messages)
            exact, saved = self._session.counter.exact, self._fitter.saved
            limit = budget and self._recorded.calibration.within(budget - reserve, exact)
            request = FitRequest(
                groups=groups[len(system_turns) :],
                system=groups[: len(system_turns)],
                marks=self._recorded.state,
                policy=policy,
                budget=budget,
                room=None if limit is None else limit - overhead,
                apart_hash=_schemas_hash(schemas)
                + "".join(m.hash.decode() for m in system_messages),
                style=style or dialect,
                has_tools=bool(tools),
            )
            try:
                prompt = self._fitter.fit(request, self._stored_parts)
            except BudgetError as error:
                raise _too_small(
                    budget or 0, reserve, limit or 0, error.needed + overhead
                ) from None
            is_new_cut = self._fitter.saved != saved
            compacted = is_new_cut if policy.bursts else _shortens(prompt)
            self.last_fit = FitResult(prompt.size + overhead, compacted, prompt, request)
            sent = (
                _with_cache_marks(prompt.sent(), messages, system, tools)
                if cache
                else prompt.sent()
            )
            self._store_request(request, prompt, sent, messages, self.last_fit, is_new_cut)
            self._note_request(turns, prompt.hash, prompt.size + overhead)
            _warn_if_cut(request, self.last_fit)
            return [Sent(each.source, each.body) for each in sent]

    def record_reply(self, reply: ModelReply, adapt: Adapt | None = None) -> None:
        """Record what the model answered to the last request, and what the provider counted."""
        try:
            turns = MessageReader(masked=self._masks).turns(reply.messages, None, adapt)
        except InvalidError as error:
            raise InvalidError(f"In the reply, {error}") from None
        reply_key = reply.id, reply.counts, [turn.identities for turn in turns]
        with self._backlog.lock:
            if reply_key == self._last_reply:
                return
            requests = _requests_of(reply, self._estimate if reply.is_one_prompt else None)
            scope = self._session.scopes.current()
            self._backlog.write(
                partial(self._store_reply, requests, turns, self._last_request, scope)
            )
            self._last_reply, self._estimate, self._unanswered = reply_key, None, None
        if scope and _is_answer(turns):
            self._session.scopes.end(scope)

    def steps(self) -> list[Step]:
        """Return the steps that were made from the caller's messages and are not undone."""
        with self._backlog.lock:
            recorded = self._backlog.read(self._caught_up, self._recorded)
            return list(filter(recorded.has, recorded.state.conversation()))

    def call(self, call_id: str | None) -> Outgoing | None:
        """Return the call with this id whose result no model has been sent. Ids may recur."""
        with self._backlog.lock:
            recorded = self._caught_up()
            for step in reversed(recorded.state.steps.values()):
                if isinstance(step, Outgoing) and step.call_id == call_id and recorded.has(step):
                    return None if "answer" in hashes_of(step) else step
        return None

    def complete(self) -> None:
        """End the open tasks, for a run that has answered them other than by a plain reply."""

        def write() -> None:
            with self._writing() as recorded:
                complete(self._session, recorded.open)

        self._backlog.write(write)

    def start_afresh(self) -> None:
        """Undo the stored conversation, so that the next is new even if it opens the same way."""

        def write() -> None:
            with self._writing() as recorded:
                steps = filter(recorded.has, recorded.state.conversation())
                self._session.mark("undo", [step for step in steps if step.kind != "system"])

        self._backlog.write(write)

    def _record(
        self, turns: list[MessageGroup], messages: Sequence[Any], *, write: bool = True
    ) -> list[NumberedGroup]:
        """Store a request's messages, and return them numbered, with the session's notes placed.

        It also begins their `ConversationScope`, which limits the steps that tools may reach.
        """
        last = messages[-1] if messages else None
        is_retry, self._unanswered = last is self._unanswered, last
        compare = partial(
            Recording,
            self._session,
            turns=turns,
            last_request=self._last_request,
            is_retry=is_retry,
        )
        recording = self._backlog.write(partial(self._store, compare)) if write else None
        if recording is None:
            self._backlog.read(self._caught_up, self._recorded)
            recording = compare(self._recorded)
        groups = recording.finish(self._count)
        numbers = {n for each in groups for n in each.numbers if n < UNRECORDED}
        non_system = [each for each in groups if each.role != "system"]
        newest = max(numbers.intersection(non_system[-1].numbers if non_system else ()), default=-1)
        identities = [step_identity for turn in turns for step_identity in turn.identities]
        scope = ConversationScope(self._session_id, numbers, newest, "".join(identities[-1:]))
        self._session.scopes.begin(scope, identities)
        if self._recorded.notes:
            # Messages that are not recorded here may be any part of the session's one conversation.
            is_shared = write and not self._session.is_named
            placer = NotePlacer(self._session, self._recorded, groups, self._count)
            groups = placer.placed(numbers if is_shared else None)
            numbers.update(each.numbers[0] for each in groups if each.turn is None)
            if write and (orphans := placer.orphans()):
                self._backlog.write(partial(self._session.mark, "undo", orphans))
        return groups

    def _store(self, compare: Callable[[RecordedMessages], Recording]) -> Recording:
        with self._writing() as recorded:
            recording = compare(recorded)
            recording.write()
            session_id = self._session_id or self._session.info().id
        self._session_id = session_id
        return recording

    def _store_request(
        self,
        request: FitRequest,
        prompt: Prompt,
        sent: list[SentMessage],
        given: Sequence[Any],
        result: FitResult,
        is_new_cut: bool,
    ) -> None:
        """Store what a request held, and in the same commit the cut, if it is new."""
        about = {"style": request.style, "policy": request.policy.name, "budget": request.budget}
        system = [number for each in request.system for number in each.numbers]
        facts = {"system": system, "compacted": result.compacted, "tokens": result.tokens}
        of_cut = {"cut": _hash(self._fitter.saved)} if prompt.cut else {}
        lines = self._requests.lines(prompt, sent, given, about | facts | of_cut)
        cut = to_json(self._fitter.saved) if is_new_cut else None
        has_dropped = self._fitter.note_dropped(request, prompt)
        dropped = to_json(asdict(self._fitter.dropped)) if has_dropped else None

        def write() -> None:
            with self._writing() as recorded:
                if cut:
                    self._session.set_setting(settings.CUT, cut)
                if dropped:
                    self._session.set_setting(settings.DROPPED_MEDIA, dropped)
                self._requests.store(lines, result, recorded.state.in_context)

        self._backlog.write(write)

    def _store_reply(
        self,
        requests: Sequence[Request],
        turns: Sequence[MessageGroup],
        last_request: LastRequest,
        scope: ConversationScope | None,
    ) -> None:
        session, numbers = self._session, []
        with self._writing() as recorded:
            for request in requests:
                session.add_request(request)
            after = last_request.after or recorded.latest
            for turn in turns:
                batch = None
                for at, step_identity in enumerate(turn.identities):
                    [step] = session.add(
                        recordable(session, turn, at, after, last_request.hash, batch)
                    )
                    after, batch = step_identity, getattr(step, "batch", None)
                    numbers.append(step.step_number)
            if _is_answer(turns):
                complete(session, recorded.open)
        if scope and numbers:
            scope.numbers.update(numbers)
            scope.newest, scope.ending = numbers[-1], after

    def _note_request(self, turns: Sequence[MessageGroup], hash: str, size: int | None) -> None:
        """Remember what was sent, for `record_reply` to store with the answer."""
        last = next((turn for turn in reversed(turns) if turn.role != "system"), None)
        self._last_request = LastRequest(last.identities[-1] if last else "", hash)
        self._estimate, self._last_reply = size, None

    @contextmanager
    def _writing(self) -> Iterator[RecordedMessages]:
        """Begin a transaction, and read the log before writing, so a rollback leaves that true."""
        with self._session.atomic():
            yield self._caught_up()

    def _caught_up(self) -> RecordedMessages:
        with self._follower.caught_up() as recorded:
            self._recorded = recorded
        self._session_id = self._follower.session_id
        return recorded

    def _system(self, given: Any) -> list[MessageGroup]:
        """Return the `system` argument as a turn, or no turn if it is empty."""
        if (content := plain(given) or None) != self._prompt[0]:
            if not isinstance(content, str | list | None):
                raise InvalidError(f"`system` must be text or blocks, not {type(given).__name__}.")
            message = Message({"role": "system", "content": content})
            self._prompt = (
                content,
                [MessageGroup((message,), masked=self._masks)] if content else [],
            )
        return self._prompt[1]

    def _erased(self) -> list[StoredMessage]:
        with self._session.log.read() as log:
            return erase.erased_messages(log)

    def _stored_parts(self, steps: dict[int, Step], sizer: Sizer) -> list[Part] | None:
        read = partial(self._requests.parts_of, _hash(self._fitter.saved), steps, sizer)
        return self._backlog.read(read, None)

    def _stored_cut(self) -> SavedCut | None:
        """Return the last cut. One of version 0.2 has other fields, and is made again."""
        stored = json.loads(self._session.setting(settings.CUT) or "[]")
        return SavedCut(Cut.from_json(stored[0]), stored[1]) if len(stored) == 2 else None


def _hash(cut: SavedCut | None) -> str:
    return fingerprint(to_json(cut))


def _shortens(prompt: Prompt) -> bool:
    return any(part.form != "whole" for part in prompt.parts)


def _with_cache_marks(
    sent: list[SentMessage], given: Sequence[Any], *sent_apart: Any
) -> list[SentMessage]:
    before = [given[each.source or 0] if each.body is None else each.body for each in sent]
    marked = zip(sent, before, with_cache_marks(before, *sent_apart), strict=True)
    return [each if new is old else each._replace(body=new, key=None) for each, old, new in marked]


def _warn_if_cut(request: FitRequest, result: FitResult) -> None:
    """Tell the caller if a message of the user's that awaits its reply could not be sent whole."""
    for group in takewhile(lambda each: each.role != "reply", reversed(request.groups)):
        if group.role == "user" and not result.whole_numbers.issuperset(group.numbers):
            _logger.warning(
                "The user's message %s has %s tokens, and was shortened to fit the budget of %s.",
                group.steps[0].handle,
                f"{group.least_size:,}",
                f"{request.budget or 0:,}",
            )


def _requests_of(reply: ModelReply, estimate: int | None) -> list[Request]:
    """Return the requests that a reply counts: any side requests, and then its own."""
    counts = reply.counts or {}
    own = counts | {"model": reply.model, "estimate": estimate}
    requests = (
        request_of(each, model=each["model"], key=uuid.uuid4().hex)[0]
        for each in (*side_counts(counts, None, reply.model), own)
    )
    return list(filter(None, requests))


def _is_answer(turns: Sequence[MessageGroup]) -> bool:
    """Return whether a reply ends its run, since it has no call that awaits a result."""
    return bool(turns) and not any(None in turn.results for turn in turns)


@lru_cache(maxsize=4)
def _schemas_hash(schemas: str) -> str:
    return hash_of(json.loads(schemas or "null"))


def _too_small(budget: int, reserve: int, limit: int, needed: int) -> BudgetError:
    """Return the error for a budget that is too small, with the budget that would do."""
    ratio = (budget - reserve) / limit if limit > 0 else 1
    needed = max(math.ceil((needed + 1) * ratio) + reserve, budget + 1)
    return BudgetError(
        f"What must be sent, with the system prompt, the tools and the reserve, does not fit a"
        f" budget of {plural(budget, 'token')}. It needs {needed:,}."
        " Raise the budget, or unpin something.",
        needed,
    )
