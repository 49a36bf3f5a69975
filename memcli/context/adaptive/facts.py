"""What the policy remembers of names, files and passages. Time is counted in calls."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from memcli.context.adaptive.text import Line
from memcli.context.transcript import Turn

NEVER = -1000


class Value(NamedTuple):
    """A name as one call had it, such as with its path."""

    step: int
    turn: Turn
    """The version of the call that it was taken from."""
    text: str
    tokens: int
    names: list[str]


@dataclass(slots=True)
class Name:
    from_tool: bool
    """Whether a tool showed it first. If not, the agent or the user can come up with it again."""
    holders: list[int] = field(default_factory=list)
    """The step numbers of the latest calls that held it."""
    came_up: int = NEVER
    used: int = NEVER
    uses: float = 0.0
    """A decaying count of the calls whose arguments had it, as of `used`."""
    said: int = NEVER
    sightings: int = 0
    crowd: int = 0
    """How many names the result had that showed it last."""
    mentions: int = 0
    """How often that result had it."""
    defined: bool = False
    file: File | None = None
    merit: float | None = None
    """The lasting part of its odds, once worked out."""
    value: Value | None = None
    """As it was last kept, which the next compaction will most likely want again."""


@dataclass(slots=True, eq=False)
class File:
    path: str
    touched: int = NEVER
    """When it was last read or edited."""
    edited: int = NEVER
    doubted: int = NEVER
    """When something last changed it in ways unknown."""
    passages: list[Passage] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(slots=True, eq=False, kw_only=True)
class Passage:
    step: int
    order: int
    time: int
    lines: list[Line]
    shape: str
    """`written`, for an edit's new text, or the shape of the result."""
    file: File | None
    siblings: int
    """How many passages its call had."""
    keys: frozenset[str]
    terms: frozenset[str]
    size: int
    prose: float
    """The share of its lines that are comments."""
    own: float = 0.0
    """The share of its lines that the agent wrote."""
    pointed: int = NEVER
    """When a compiler or a search last gave the number of one of its lines."""
    dead: frozenset[int] = frozenset()
    """The indexes of lines that an edit has since replaced."""
    gone: bool = False
