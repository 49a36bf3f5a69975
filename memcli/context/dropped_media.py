"""Images and files that `fit` leaves out although its plan has room for them.

One that a request has dropped stays dropped, and providers limit a request's bytes and images.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memcli.messages.content import inline_data, media_kind
from memcli.messages.fields import Json
from memcli.messages.read import Message

_LIMITS = {"anthropic": (32_000_000, 100), "gemini": (20_000_000, 3000)}
"""The most bytes and images in one request."""
_OPENAI_LIMITS = 50_000_000, 500
_BYTES_PER_TOKEN = 6
"""What is kept free for text, for each token of the budget."""


class Attachment(NamedTuple):
    """An image or a file among a caller's messages."""

    key: str
    """What it is known by in later requests."""
    block: Json
    numbers: tuple[int, ...]
    """The steps that it may belong to."""
    is_wanted: bool
    """Whether it is in the newest turn, or was pinned or expanded."""


@dataclass
class DroppedMedia:
    """The attachments that earlier requests left out. It is saved as JSON."""

    settings: str = ""
    """The policy and budget that they were dropped under. With others, they get a new chance."""
    since: dict[str, int] = field(default_factory=dict)
    """For each key, the step of the last reply then. Rewinding past that undoes the drop."""

    def holding(self, settings: str, numbers: Collection[int]) -> set[str]:
        """Return the keys that stay dropped in a request of these steps."""
        since = self.since if settings == self.settings else {}
        return {key for key, number in since.items() if number in numbers}

    def updated(
        self, settings: str, given: Sequence[Attachment], sent: Iterable[Message], reply: int
    ) -> DroppedMedia:
        """Return what is dropped after a request, whose last reply has the step number `reply`."""
        since = dict(self.since) if settings == self.settings else {}
        kept = {each.key for each in among(given, sent)}
        for each in given:
            if each.key in kept:
                since.pop(each.key, None)
            else:
                since.setdefault(each.key, max(reply, each.numbers[0]))
        return DroppedMedia(settings, since) if since else DroppedMedia()


def among(given: Sequence[Attachment], messages: Iterable[Message]) -> list[Attachment]:
    """Return the attachments that these messages hold. Rewriting a message copies no block."""
    held = {id(block) for message in messages for block in message.media}
    return [each for each in given if id(each.block) in held]


def to_drop(
    planned: Sequence[Attachment], dropped: Collection[str], provider: str, budget: int
) -> list[Attachment]:
    """Return those to leave out: what was dropped before, and the oldest of any that are too many.

    Past a limit it drops down to half, so that a prompt cache does not miss at every request.
    """
    gone = [each for each in planned if each.key in dropped and not each.is_wanted]
    kept = [each for each in planned if each.key not in dropped or each.is_wanted]
    most_bytes, most_images = _LIMITS.get(provider, _OPENAI_LIMITS)
    most_bytes -= min(budget * _BYTES_PER_TOKEN, most_bytes // 4)
    for measure, most in ((_bytes, most_bytes), (_images, most_images)):
        if (total := sum(map(measure, kept))) <= most:
            continue
        # One that is too large by itself goes first, since no other could make room for it.
        for each in sorted(kept, key=lambda each: (measure(each) <= most, each.is_wanted)):
            if total <= (most if each.is_wanted else most // 2):
                break
            if measure(each):
                total -= measure(each)
                gone.append(each)
                kept.remove(each)
    return gone


def _bytes(attachment: Attachment) -> int:
    return len(inline_data(attachment.block))


def _images(attachment: Attachment) -> int:
    return media_kind(attachment.block) == "images"
