"""A run: one session's entries from a trace, as it passes between files and the store."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from memcli.log.events import Entry
from memcli.log.window import Limits
from memcli.steps import Reason


class NeedsWholeFile(Exception):  # It is no error: the file is then read whole.
    """A reader's signal that what follows a bookmark depends on what lies before it."""


class Start(NamedTuple):
    """How much of a run lies before the bookmark that its file was read from."""

    steps: int = 0
    facts: int = 0
    """How many of the facts that follow the last of those steps also lie before the bookmark."""
    is_all: bool = False
    """Whether the whole run lies before the bookmark."""


@dataclass
class Run:
    """The entries of one session in a trace, with what the trace says about that session."""

    key: str
    """Tells this run from the others in its file, and stays the same as the file grows."""
    entries: list[Entry] = field(default_factory=list)
    """Those after `start`. An event's targets are positions among all the run's steps, from 1."""
    title: str | None = None
    parent_key: str | None = None
    """For a sub-agent whose parent is in the same file: the `key` of that run."""
    trace_id: str | None = None
    """The producer's own id for the run, where other files may refer to it."""
    parent_trace_id: str | None = None
    """For a sub-agent whose parent is in another file: the `trace_id` of that run."""
    task_id: str | None = None
    """For a sub-agent: the `task_id` of its parent's delegation, if that is not its `trace_id`."""
    project: str | None = None
    """The folder that the agent worked in. The store works out the repository from it."""
    remote: str | None = None
    """The address of its repository's remote."""
    branch: str | None = None
    model: str | None = None
    """For a run whose requests do not name one."""
    start: Start = field(default_factory=Start)
    is_key_unique: bool = False
    """Whether `key` is an id that no other run has, and not only a place in the file."""

    # Only memcli's own format has these.
    name: str | None = None
    parent_name: str | None = None
    partial: bool = False
    """Whether it was exported before its own import had finished."""
    limits: Limits | None = None
    pruned: dict[int, Reason] | None = None
    """All that had left the rolling memory, where the limits alone do not tell."""
