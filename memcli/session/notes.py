"""Which notes go with a request, and where they stand among its messages."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from memcli.context.prompt import NumberedGroup
from memcli.session.recording import RecordedMessages, noted_by
from memcli.session.session import Session
from memcli.steps import BY_MODEL, WRITTEN_IN, Step, is_models_note
from memcli.text import Count
from memcli.text.masking import redact


class NotePlacer:
    """Puts a session's notes among the messages of one request.

    A model's note follows its call, and goes with it. Any other stands before the first message
    that was recorded after it.
    """

    def __init__(
        self,
        session: Session,
        recorded: RecordedMessages,
        groups: list[NumberedGroup],
        count: Count,
    ) -> None:
        self._session, self._recorded, self._groups, self._count = session, recorded, groups, count
        # Notes of version 0.2 and earlier do not say who wrote them, but their calls do.
        calls = (step for group in groups if group.turn for step in group.turn.steps)
        texts, removed = recorded.noted | set(map(noted_by, calls)), recorded.state.removed
        self._users: list[Step] = []
        self._models: list[Step] = []
        for note in recorded.notes:
            is_models = is_models_note(note) or note.text in texts
            # A model's note that went with its call comes back with it.
            if removed.get(note.step_number) in ((None, "undo") if is_models else (None,)):
                (self._models if is_models else self._users).append(note)

    def placed(self, conversation: set[int] | None) -> list[NumberedGroup]:
        """Return the messages with their notes.

        Given the numbers of a conversation's steps, it leaves out the notes of other conversations.
        """
        waiting = [
            note
            for note in reversed(self._users)
            if conversation is None or self._belongs_to(conversation, note)
        ]
        placed = []
        for group in self._groups:
            number = group.numbers[0] if group.numbers and group.role != "system" else 0
            while waiting and waiting[-1].step_number < number:
                placed.append(NumberedGroup(None, [waiting.pop()], self._count))
            placed.append(group)
            if self._models and group.turn and group.turn.calls:
                placed += self._written_by(group)
        return [*placed, *(NumberedGroup(None, [note], self._count) for note in reversed(waiting))]

    def orphans(self) -> list[Step]:
        """Return the model's notes that `placed` found no call for, and that the log still has."""
        removed = self._recorded.state.removed
        return [note for note in self._models if note.step_number not in removed]

    def _written_by(self, reply: NumberedGroup) -> Iterator[NumberedGroup]:
        """Yield the notes that a reply's calls wrote, each only once."""
        session = self._session
        for call in reply.steps:
            text = noted_by(call)
            if text is not None:
                stored = (
                    redact(text) if session.backlog.read(lambda: session.masks, False) else text
                )
                own = [note for note in reversed(self._models) if note.text == stored][:1]
            elif in_code := [note for note in self._models if WRITTEN_IN in note.extras]:
                identity = session.backlog.read(partial(session.identity, call), None)
                own = [note for note in in_code if note.extras[WRITTEN_IN] == identity]
            else:
                continue
            for note in own:
                self._models.remove(note)
                marked = note.unchecked_copy(extra=BY_MODEL)
                yield NumberedGroup(None, [marked], self._count, None if text is None else call)

    def _belongs_to(self, conversation: set[int], note: Step) -> bool:
        recorded, number = self._recorded, note.step_number
        stored = self._session.backlog.read(partial(self._session.step_before_note, note), -1)
        before = recorded.before_note[number] if stored is None else stored
        if before and before not in conversation:
            return False
        # Two users may open with the same words, so what came next must be the same too.
        steps, after = recorded.state.steps, recorded.after_note.get(number)
        is_after_reply = before in steps and steps[before].kind != "task"
        return is_after_reply or after is None or after in conversation
