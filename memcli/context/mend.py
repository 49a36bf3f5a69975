"""Mending a shortened request, so that it keeps a provider's lasting items and breaks no tie.

A policy sees only steps, and these items are in none. See `messages/ties.py` for the terms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memcli.messages.fields import Json
from memcli.messages.read import MESSAGE_TOKENS, Message, MessageGroup, size_of
from memcli.messages.rewrite import without_id
from memcli.messages.ties import COMPACTION, PROGRAMS, SETTINGS, Item, bodies_in, is_item
from memcli.text import Count


class Source(NamedTuple):
    """A turn of the caller's that has notable items."""

    turn: MessageGroup
    is_planned: bool
    """Whether a policy decided about it. If not, it came after the last cut."""
    stored: int
    """How many of its steps may be sent. The others were erased or hidden."""

    @property
    def is_whole(self) -> bool:
        return self.stored == len(self.turn.steps)


Tie = list[tuple[Source, Item]]
"""An item, and then those that name it: its result, and the calls that it made."""


class Mender:
    """Works out which items to put back into a request, and which to take out of it."""

    def __init__(
        self, sources: Sequence[Source], sent: Iterable[Message], room: float, count: Count
    ) -> None:
        """`room` is for the lasting items other than compactions and settings."""
        self._count = count
        self._sent: dict[object, list[Json]] = {}
        for item in _items(sent):
            self._sent.setdefault(item.key, []).append(item.body)
        self._restored: set[object] = set()
        self._removed: set[object] = set()
        self._untied: set[object] = set()
        self.tokens = 0
        """The size of what is put back."""
        self.compaction: MessageGroup | None = None
        """The turn of the newest compaction among those that were planned."""
        ties = _ties(sources)
        self._keep_lasting(sources, ties, room)
        for tie in reversed(ties):
            self._keep_together(tie)

    def mended(self, turn: MessageGroup, sent: list[Message]) -> list[Message]:
        """Return what to send of a turn, given what the policy would send of it."""
        shown = {_place(each): each for each in sent}
        pairs = [(shown.get(_place(own)), self._mended(own, shown)) for own in turn.messages]
        messages = [new for _, new in pairs if new]
        if all(new for old, new in pairs if old):
            return messages
        return [each.changed(body) for each in messages if (body := without_id(each.body))]

    def _keep_lasting(self, sources: Sequence[Source], ties: list[Tie], room: float) -> None:
        """Put back the newest compaction, all settings, and the newest of the rest that fit."""
        tied = {item.key: _needed(tie) for tie in ties for _, item in tie}
        for source in reversed(sources):
            planned = source.turn.notable if source.is_planned and source.stored else ()
            for item in reversed(planned):
                # A framework may hide which calls a program made, so it lasts until it ends.
                is_running = item.kind in PROGRAMS and len(tied.get(item.key, ())) < 2
                if not (item.lasts or is_running):
                    continue
                if item.kind == COMPACTION and not self.compaction:
                    self.compaction = source.turn
                    self._restore([item])
                elif item.kind in SETTINGS:
                    self._restore([item])
                elif item.kind != COMPACTION and not self._has(item):
                    wanted = [(source, item), *tied.get(item.key, ())]
                    size = self._size(needed := _with_company(wanted))
                    if size <= room and all(each.is_whole for each, _ in wanted):
                        room -= size
                        self._restore(needed)

    def _keep_together(self, tie: Tie) -> None:
        """Complete a tie if its newest item is sent. Otherwise take out what is left of it.

        A program's calls stay or go as the policy says, and count as direct calls without it.
        """
        if not (missing := [pair for pair in _needed(tie) if not self._has(pair[1])]):
            return
        if self._has(tie[-1][1]) and all(source.is_whole for source, _ in missing):
            self._restore(_with_company(missing))
        else:
            self._removed.update(item.key for _, item in _needed(tie))
            self._untied.update(item.key for _, item in tie)

    def _has(self, item: Item) -> bool:
        """Return whether an item is sent. A lasting one must be unchanged."""
        sent = self._sent.get(item.key, [])
        return item.key in self._restored or (item.body in sent if item.lasts else bool(sent))

    def _size(self, items: list[Item]) -> int:
        missing = {item.key: item.body for item in items if not self._has(item)}
        return sum(MESSAGE_TOKENS + size_of(body, self._count) for body in missing.values())

    def _restore(self, items: list[Item]) -> None:
        self.tokens += self._size(items)
        self._restored.update([item.key for item in items if not self._has(item)])

    def _mended(self, own: Message, shown: dict[object, Message]) -> Message | None:
        """Return one of the caller's messages as it is to be sent, if anything is left of it."""
        sent = shown.get(_place(own))
        before = list(_items([sent] if sent else []))
        restored = [item for item in _items([own]) if item.key in self._restored]
        kept = [*(item for item in before if item.key not in self._restored), *restored]
        after = [self._body(item) for item in kept if item.key not in self._removed]
        if after == [item.body for item in before]:
            return sent
        if is_item(own.body):
            return own.changed(after[0]) if after else None
        order = _order(bodies_in(own.body))
        after.sort(key=lambda body: order.get(id(body), order.get(body.get("type"), 0)))
        bare = {key: own.body[key] for key in ("type", "role", "name") if key in own.body}
        body = (sent.body if sent else bare) | {"content": after}
        return own.changed(body) if after or body.get("tool_calls") else None

    def _body(self, item: Item) -> Json:
        if item.key not in self._untied:
            return item.body
        return {key: each for key, each in item.body.items() if key != "caller"}


def _items(messages: Iterable[Message]) -> Iterator[Item]:
    return (Item(each.index, body) for each in messages for body in bodies_in(each.body))


def _place(message: Message) -> object:
    """Return what tells a message from the others of its turn, and from its other half."""
    return message.index, message.role


def _order(blocks: list[Json]) -> dict[object, int]:
    """Return the place of each block by its `id()`, and for changed blocks, of each type."""
    by_type = {block.get("type"): at for at, block in enumerate(blocks)}
    return {**by_type, **{id(block): at for at, block in enumerate(blocks)}}


def _ties(sources: Sequence[Source]) -> list[Tie]:
    """Return the ties, oldest first. A call and its result are one step, and need none."""
    ties: list[Tie] = []
    by_id: dict[str | None, Tie] = {}
    for source in sources:
        paired = {id(each) for each in (*source.turn.calls, *source.turn.results)}
        for item in source.turn.notable:
            own = [] if id(item.body) in paired else item.ids
            for named in {*own, item.caller, item.approval} & by_id.keys():
                if by_id[named][0][1].kind != item.kind:  # If not, the id was used again.
                    by_id[named].append((source, item))
            ties.append([(source, item)])
            by_id.update((each, ties[-1]) for each in own if item.is_known_by(each))
    return [tie for tie in ties if len(tie) > 1]


def _needed(tie: Tie) -> Tie:
    """Return a tie without the calls that its first item made."""
    ids = tie[0][1].ids
    return [pair for pair in tie if pair[1].caller not in ids]


def _with_company(wanted: list[tuple[Source, Item]]) -> list[Item]:
    """Return these items with those of their own turns that they cannot be sent without."""
    found = []
    for source, item in wanted:
        items = list(_items(source.turn.messages))
        ids = {id for id in item.ids if item.is_ordinary or id == item.body.get("call_id")}
        for at, each in enumerate(items):
            if each.body is item.body or ids.intersection(each.ids):
                found += [*_leading(items, at), each]
    return found


def _leading(items: list[Item], at: int) -> list[Item]:
    """Return what must come before an item of the Responses API: reasoning, or a search's call."""
    start = at
    while start and items[start - 1].source != items[start].source:
        before = items[start - 1]
        is_search = (before.kind, items[start].kind) == ("tool_search_call", "tool_search_output")
        if before.kind != "reasoning" and not is_search:
            break
        start -= 1
    return items[start:at]
