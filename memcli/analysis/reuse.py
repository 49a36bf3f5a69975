"""How much of each request a prompt cache would serve."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from memcli.context.parts import Part, Sizer
from memcli.messages.content import text_of
from memcli.messages.read import MESSAGE
from memcli.messages.write import Message, to_openai


class PromptCache:
    """Serves the leading messages that a request shares with the one before.

    It goes by parts, and renders only the first that differs.
    """

    def __init__(self, sizer: Sizer) -> None:
        self._sizer = sizer
        self._parts: tuple[Part, ...] = ()
        self._tokens = 0

    def send(self, parts: tuple[Part, ...], tokens: int) -> int:
        """The tokens of this request that are cached."""
        before, all_of_it = self._parts, self._tokens
        self._parts, self._tokens = parts, tokens
        if before and not before[-1].text and parts[: len(before)] == before:
            return all_of_it
        pairs = zip(before, parts, strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        differing = [*before[same : same + 1], *parts[same : same + 1]]
        if any(part.text for part in differing):
            while same and parts[same - 1].text:  # A run of texts is one message.
                same -= 1
        elif len(differing) == 2:
            return self._sizer.total(parts[:same]) + self._shared(differing)
        return self._sizer.total(parts[:same])

    def _shared(self, turns: Sequence[Part]) -> int:
        """A call is still cached when only its result has changed."""
        pairs = zip(*(to_openai([part.steps], {}) for part in turns), strict=False)
        return sum(self._size(one) for one, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _size(self, message: Message) -> int:
        asked = (text for c in message.get("tool_calls", ()) for text in c["function"].values())
        return MESSAGE + sum(map(self._sizer.count, (text_of(message["content"]), *asked)))
