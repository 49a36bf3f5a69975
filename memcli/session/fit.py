"""A conversation that a caller holds: memcli shortens its messages, and the log follows them."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from memcli.context.compaction import Cut, Policy
from memcli.context.fit import FitRequest, Fitter, NumberedGroup, SavedCut, Sent
from memcli.errors import BudgetError, InvalidError
from memcli.log.events import Request
from memcli.log.matching import StoredMessage, hashes_of, identity
from memcli.messages.read import (
    Adapt,
    Message,
    MessageGroup,
    MessageReader,
    ModelReply,
    hash_of,
    plain,
)
from memcli.messages.usage import request_of
from memcli.session.recording import (
    UNRECORDED,
    LastRequest,
    MayResend,
    Owns,
    RecordedMessages,
    Recording,
    complete,
    noted_by,
    recordable,
)
from memcli.session.scopes import ConversationScope
from memcli.session.session import Session
from memcli.steps import BY_MODEL, WRITTEN_IN, Outgoing, Step, is_models_note
from memcli.store import erase
from memcli.system.garbage import collector_paused
from memcli.text.masking import redact
from memcli.text.units import plural
from memcli.values import to_json

_LOST = "lost"
"""Stands for a request that memcli may have shortened, but no longer knows."""


class Conversation:
    """All that it must know after a restart is in the database. Threads may share it.

    What the database cannot take waits in the session's backlog, and requests go on meanwhile.

    `owns` accepts the steps that an adapter has made from the same messages in another way.
    `may_hold` refuses the numbers of erased steps that the caller has lost too: a message like one
    of those is new.
    """

    def __init__(
        self, session: Session, owns: Owns | None = None, may_hold: MayResend = lambda _: True
    ) -> None:
        self._session, self._backlog = session, session.backlog
        self._count = lru_cache(maxsize=4096)(session.counter)
        self._cursor = session.follow(
            lambda: RecordedMessages(owns, self._erased(), may_hold, session.identity)
        )
        self._ours = RecordedMessages(owns, [], may_hold, identity)
        """The log as it was last read."""
        self._masks = self._backlog.read(lambda: session.masks, False)
        self._reader = MessageReader(masked=self._masks)
        self._prompt: tuple[Any, list[MessageGroup]] = None, []
        self._fitter = Fitter(self._count)
        self._asked = LastRequest(
            None, _LOST if self._backlog.read(partial(session.setting, "cut"), None) else ""
        )
        self._estimate: int | None = None
        self._replied: object = None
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
    ) -> list[Sent]:
        """What to send. Without a `style`, messages may be in any, and need not pair up.

        A call that memcli makes up is then in the style that `dialect` names, or else in theirs.
        """
        with self._backlog.lock, collector_paused():
            apart, turns = self._system(system), self._reader.turns(messages, style, adapt)
            schemas = to_json(plain(tools)) if tools else ""
            passages = self._record([*apart, *turns], messages, write=record)
            ours, cut = self._ours, self._fitter.saved
            if self._backlog.is_empty:  # Another process may have made a cut.
                cut = self._backlog.read(self._stored_cut, cut)
            beside = self._count(schemas) + sum(t.messages[0].size(self._count) for t in apart)
            seed = _digest(schemas) + "".join(t.messages[0].hash.decode() for t in apart)
            limit = budget and ours.allowance.within(budget - reserve, self._session.counter.exact)
            room = None if limit is None else limit - beside
            self._fitter.saved = cut
            try:
                prompt = self._fitter.fit(
                    FitRequest(
                        passages[len(apart) :],
                        passages[: len(apart)],
                        ours.state,
                        policy,
                        budget,
                        room,
                        seed,
                        style or dialect,
                    )
                )
            except BudgetError as error:
                raise _too_small(budget or 0, reserve, limit or 0, error.needed + beside) from None
            if self._fitter.saved != cut:
                stored = to_json(self._fitter.saved)
                self._backlog.write(partial(self._session.set_setting, "cut", stored))
            self._note_request(turns, prompt.fingerprint, prompt.size + beside)
            return prompt.sent()

    def record_reply(self, reply: ModelReply, adapt: Adapt | None = None) -> None:
        """Record what the model answered to the last request, and what the provider counted."""
        try:
            turns = MessageReader(masked=self._masks).turns(reply.messages, None, adapt)
        except InvalidError as error:
            raise InvalidError(f"In the reply, {error}") from None
        request = request_of(reply.counts or {}, model=reply.model, key=uuid.uuid4().hex)[0]
        told = reply.id, reply.counts, [turn.identities for turn in turns]
        with self._backlog.lock:
            if told == self._replied:
                return
            if request:
                request = replace(request, estimate=self._estimate if reply.is_one_prompt else None)
            scope = self._session.scopes.current()
            self._backlog.write(partial(self._store_reply, request, turns, self._asked, scope))
            self._replied, self._estimate, self._unanswered = told, None, None
        if scope and _is_answer(turns):
            self._session.scopes.end(scope)

    def steps(self) -> list[Step]:
        """The steps that were made from the caller's messages, and still stand."""
        with self._backlog.lock:
            ours = self._backlog.read(self._caught_up, self._ours)
            return list(filter(ours.has, ours.state.conversation()))

    def call(self, call_id: str | None) -> Outgoing | None:
        """The call with this id whose result no model has been sent. Ids may recur."""
        with self._backlog.lock:
            ours = self._caught_up()
            for step in reversed(ours.state.steps.values()):
                if isinstance(step, Outgoing) and step.call_id == call_id and ours.has(step):
                    return None if "answer" in hashes_of(step) else step
        return None

    def complete(self) -> None:
        """End the open tasks, for a run that has answered them other than by a plain reply."""

        def write() -> None:
            with self._writing() as ours:
                complete(self._session, ours.open)

        self._backlog.write(write)

    def start_afresh(self) -> None:
        """Undo the stored conversation, so that the next is new even if it opens the same way."""

        def write() -> None:
            with self._writing() as ours:
                said = filter(ours.has, ours.state.conversation())
                self._session.mark("undo", [step for step in said if step.kind != "system"])

        self._backlog.write(write)

    def _record(
        self, turns: list[MessageGroup], messages: Sequence[Any], *, write: bool = True
    ) -> list[NumberedGroup]:
        """Store a request's turns, and return them with their notes. It enters their scope."""
        last = messages[-1] if messages else None
        is_retry, self._unanswered = last is self._unanswered, last
        compare = partial(
            Recording, self._session, turns=turns, asked=self._asked, is_retry=is_retry
        )
        recording = self._backlog.write(partial(self._store, compare)) if write else None
        if recording is None:
            self._backlog.read(self._caught_up, self._ours)
            recording = compare(self._ours)
        passages = recording.finish(self._count)
        numbers = {n for each in passages for n in each.numbers if n < UNRECORDED}
        spoken = [each for each in passages if each.role != "system"]
        newest = max(numbers.intersection(spoken[-1].numbers if spoken else ()), default=-1)
        identities = [said for turn in turns for said in turn.identities]
        scope = ConversationScope(self._session_id, numbers, newest, "".join(identities[-1:]))
        self._session.scopes.begin(scope, identities)
        if self._ours.notes:
            passages = self._with_notes(passages, numbers, is_recorded=write)
            numbers.update(each.numbers[0] for each in passages if each.turn is None)
        return passages

    def _store(self, compare: Callable[[RecordedMessages], Recording]) -> Recording:
        with self._writing() as ours:
            recording = compare(ours)
            recording.write()
            session_id = self._session_id or self._session.info().id
        self._session_id = session_id
        return recording

    def _store_reply(
        self,
        request: Request | None,
        turns: Sequence[MessageGroup],
        asked: LastRequest,
        scope: ConversationScope | None,
    ) -> None:
        session, numbers = self._session, []
        with self._writing() as ours:
            if request:
                session.add_request(request)
            after = asked.after or ours.latest
            for turn in turns:
                batch = None
                for at, said in enumerate(turn.identities):
                    [step] = session.add(
                        recordable(session, turn, at, after, asked.fingerprint, batch)
                    )
                    after, batch = said, getattr(step, "batch", None)
                    numbers.append(step.step_number)
            if _is_answer(turns):
                complete(session, ours.open)
        if scope and numbers:
            scope.numbers.update(numbers)
            scope.newest = numbers[-1]

    def _note_request(
        self, turns: Sequence[MessageGroup], fingerprint: str, size: int | None
    ) -> None:
        last = next((turn for turn in reversed(turns) if turn.role != "system"), None)
        self._asked = LastRequest(last.identities[-1] if last else "", fingerprint)
        self._estimate, self._replied = size, None

    @contextmanager
    def _writing(self) -> Iterator[RecordedMessages]:
        """The view is read before anything is written, so it holds nothing that is rolled back."""
        with self._session.atomic():
            yield self._caught_up()

    def _caught_up(self) -> RecordedMessages:
        with self._cursor.caught_up() as ours:
            self._ours = ours
        self._session_id = self._cursor.session_id
        return ours

    def _system(self, given: Any) -> list[MessageGroup]:
        """A system prompt that is sent apart, as a turn."""
        if (content := plain(given) or None) != self._prompt[0]:
            if not isinstance(content, str | list | None):
                raise InvalidError(f"`system` must be text or blocks, not {type(given).__name__}.")
            message = Message({"role": "system", "content": content})
            self._prompt = (
                content,
                [MessageGroup((message,), masked=self._masks)] if content else [],
            )
        return self._prompt[1]

    def _with_notes(
        self, passages: list[NumberedGroup], held: set[int], *, is_recorded: bool
    ) -> list[NumberedGroup]:
        """The turns with their notes. `held` has the numbers of the turns' steps.

        A model's note follows its call, and goes with it. Any other stands before the first turn
        that was recorded after it. Turns that are not recorded may be any part of one conversation.
        """
        ours, removed = self._ours, self._ours.state.removed
        # Notes of version 0.2 and earlier do not say who wrote them, but their calls do.
        noted = ours.noted | {noted_by(s) for p in passages if p.turn for s in p.turn.steps}
        models = [note for note in ours.notes if is_models_note(note) or note.text in noted]
        by_model = {note.step_number for note in models}
        others = [
            note
            for note in reversed(ours.notes)
            if note.step_number not in removed
            and note.step_number not in by_model
            and (not is_recorded or self._is_for(note, held))
        ]
        unplaced = [note for note in models if removed.get(note.step_number) in (None, "undo")]
        placed = []
        for passage in passages:
            number = passage.numbers[0] if passage.numbers and passage.role != "system" else 0
            while others and others[-1].step_number < number:
                placed.append(NumberedGroup(None, [others.pop()], self._count))
            placed.append(passage)
            if unplaced and passage.turn and passage.turn.calls:
                placed += self._notes_of(passage, unplaced)
        if is_recorded and (gone := [note for note in unplaced if note.step_number not in removed]):
            self._backlog.write(partial(self._session.mark, "undo", gone))
        return [*placed, *(NumberedGroup(None, [note], self._count) for note in reversed(others))]

    def _notes_of(self, passage: NumberedGroup, unplaced: list[Step]) -> Iterator[NumberedGroup]:
        """The notes that a reply's calls wrote, which are taken out of `unplaced`."""
        for call in passage.steps:
            text = noted_by(call)
            if text is not None:
                text = redact(text) if self._masks else text
                own = [note for note in reversed(unplaced) if note.text == text][:1]
            elif coded := [note for note in unplaced if WRITTEN_IN in note.extras]:
                said = self._session.identity(call)
                own = [note for note in coded if note.extras[WRITTEN_IN] == said]
            else:
                continue
            for note in own:
                unplaced.remove(note)
                quoted_in = None if text is None else call
                yield NumberedGroup(
                    None, [note.unchecked_copy(extra=BY_MODEL)], self._count, quoted_in
                )

    def _is_for(self, note: Step, held: set[int]) -> bool:
        """Whether a note is for a request. In an unnamed session, it is for one conversation."""
        if self._session.is_named:
            return True
        ours, number = self._ours, note.step_number
        stored = self._backlog.read(partial(self._session.step_before_note, note), -1)
        before = ours.before_note[number] if stored is None else stored
        if before and before not in held:
            return False
        # Two users may open with the same words, so what came next must be the same too.
        is_after_reply = before in ours.state.steps and ours.state.steps[before].kind != "task"
        return is_after_reply or number not in ours.after_note or ours.after_note[number] in held

    def _erased(self) -> list[StoredMessage]:
        with self._session.log.read() as log:
            return erase.erased_messages(log)

    def _stored_cut(self) -> SavedCut | None:
        """Return the last cut. One of version 0.2 has other fields, and is made again."""
        stored = json.loads(self._session.setting("cut") or "[]")
        return SavedCut(Cut.from_json(stored[0]), stored[1]) if len(stored) == 2 else None


def _is_answer(turns: Sequence[MessageGroup]) -> bool:
    """Whether a reply ends its run, since it has no call that awaits a result."""
    return bool(turns) and not any(None in turn.results for turn in turns)


@lru_cache(maxsize=4)
def _digest(schemas: str) -> str:
    return hash_of(json.loads(schemas or "null"))


def _too_small(budget: int, reserve: int, limit: int, needed: int) -> BudgetError:
    ratio = (budget - reserve) / limit if limit > 0 else 1
    needed = max(math.ceil((needed + 1) * ratio) + reserve, budget + 1)
    return BudgetError(
        f"What must be sent, with the system prompt, the tools and the reserve, does not fit a"
        f" budget of {plural(budget, 'token')}. It needs {needed:,}."
        " Raise the budget, or unpin something.",
        needed,
    )
