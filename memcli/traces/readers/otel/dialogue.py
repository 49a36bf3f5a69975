"""One conversation, from prompts that each repeat the ones before."""

from __future__ import annotations

from collections import Counter, defaultdict

from memcli.messages.builder import RunBuilder
from memcli.messages.content import result_of
from memcli.traces.readers.otel.exported import tell_heard
from memcli.traces.readers.otel.messages import Asked, Message

_USERS = ("user", "human")


class Dialogue:
    def __init__(self, run: RunBuilder, traced: set[tuple[str, str]] | None) -> None:
        """A call that only prompts have is a step unless it is in `traced`, or that is None."""
        self._run, self._traced = run, traced
        self._said: Counter[str] = Counter()
        self._made: defaultdict[tuple[str, str], list[Asked]] = defaultdict(list)
        self._latest: list[Asked] = []
        self._prompt: list[Message] = []
        self.answer: str | None = None
        """The model's last words, while it is the user's turn."""

    def read_prompt(self, prompt: list[Message]) -> None:
        said: Counter[str] = Counter()
        to_come = Counter(call.gist for message in prompt for call in message.calls)
        waiting = list(self._latest)
        for message in prompt:
            if message.calls:
                waiting = self._recall(message, to_come)
            _answer(waiting, message)
            if message.kind:
                tell_heard(self._run, message)
            elif message.role in ("system", "developer"):
                self._run.system(message.text)
            elif message.role in _USERS:
                said[message.text] += 1
                is_new = said[message.text] > self._said[message.text]
                if is_new or (message is prompt[-1] and self._follows_answer(prompt[:-1])):
                    self._run.user(message.text)
        self._said |= said
        self._prompt, self.answer = prompt, None

    def read_reply(self, reply: list[Message], *, with_calls: bool) -> None:
        self._run.respond()
        self._latest = [call for message in reply for call in message.calls]
        for message in reply:
            self._run.say(message.text)
        for asked in self._latest:
            self._make(asked, is_step=with_calls and not asked.has_span)
        self.answer = None if self._latest else reply[-1].text

    def calls(self) -> list[Asked]:
        return [call for alike in self._made.values() for call in alike]

    def _follows_answer(self, before: list[Message]) -> bool:
        """Whether a prompt's last message is new, where the history is cut or on the server."""
        if not self.answer:
            return False
        if any(message.role == "assistant" for message in before):
            return before[-1].text == self.answer
        return before == self._prompt[:-1]

    def _recall(self, message: Message, to_come: Counter[tuple[str, str]]) -> list[Asked]:
        """The calls that a prompt's message repeats. Any that no reply had are made now."""
        known = []
        self._run.respond()
        for asked in message.calls:
            made, back = self._made[asked.gist], to_come[asked.gist]
            to_come[asked.gist] -= 1
            if len(made) < back:
                self._make(
                    asked, is_step=self._traced is not None and asked.gist not in self._traced
                )
                known.append(asked)
            else:
                known.append(made[-back])
        return known

    def _make(self, asked: Asked, *, is_step: bool) -> None:
        self._made[asked.gist].append(asked)
        if is_step:
            asked.call = self._run.call(asked.name, asked.arguments, asked.id)


def _answer(waiting: list[Asked], message: Message) -> None:
    for call_id, output in message.results:
        found = [each for each in waiting if each.id == call_id]
        for asked in (found or [each for each in waiting if not (each.id and call_id)])[:1]:
            waiting.remove(asked)
            if asked.call and asked.call.result is None:
                asked.call.result = result_of(output)
