"""The steps that a digest is made from: how old each is, and what has since become of its files."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from memcli.calls.effects import Edit, same_file
from memcli.context.adaptive.notes import Notes


@dataclass(eq=False)
class File:
    """Steps go by their place in the history."""

    path: str
    name: str
    age: int
    """Since it was last read or changed."""
    edits: list[tuple[int, Edit]] = field(default_factory=list)
    """Newest first."""
    overwritten: int = -1
    replaced: int = -1
    """Where it was last overwritten, or read whole."""
    doubted: int = -1
    """Where it was last changed in ways unknown."""


class History:
    def __init__(self, steps: Sequence[Notes]) -> None:
        """`steps` are oldest first. An age is how many calls came after."""
        self.steps = steps
        self.places = {notes: at for at, notes in enumerate(steps)}
        self.ages: list[int] = []
        self._files: dict[str, list[File]] = {}
        self._by_path: dict[str | None, File | None] = {}
        age = 0
        for at, notes in reversed(list(enumerate(steps))):
            self.ages.append(age)
            self._note_files(notes, at, age)
            age += bool(notes.step.id)
        self.ages.reverse()

    def since(self, age: int) -> Iterator[tuple[int, Notes, int]]:
        """The steps that are younger than this, with their places and ages."""
        start = bisect_left(self.ages, True, key=lambda each: each < age)
        return ((at, self.steps[at], self.ages[at]) for at in range(start, len(self.steps)))

    def file(self, path: str | None) -> File | None:
        if path not in self._by_path:
            namesakes = self._files.get(path.rpartition("/")[2], ()) if path else ()
            self._by_path[path] = next(
                (f for f in namesakes if same_file(f.path, path or "")), None
            )
        return self._by_path[path]

    def fixed_by(self, failure: Notes) -> str | None:
        """The id of the first later call that tried the same, and did not fail."""
        later = self.steps[self.places[failure] + 1 :]
        return next((n.step.id for n in later if n.has_worked and n.aim == failure.aim), None)

    def _note_files(self, notes: Notes, at: int, age: int) -> None:
        """Called newest first."""
        did, worked = notes.did, not notes.has_failed
        for path in did.read:
            file = self._touched(path, age)
            if not did.partial and worked and notes.shows_all:
                file.replaced = max(file.replaced, at)
        for edit in did.edits:
            self._touched(edit.path, age).edits += [(at, edit)] * worked
        # A command that failed may or may not have got as far as writing.
        for path in (*did.changed, *did.overwritten):
            file = self._touched(path, age)
            file.doubted = max(file.doubted, at)
            if worked and path in did.overwritten:
                file.overwritten, file.replaced = max(file.overwritten, at), max(file.replaced, at)

    def _touched(self, path: str, age: int) -> File:
        if (file := self.file(path)) is None:
            file = self._by_path[path] = File(path, path.rpartition("/")[2], age)
            self._files.setdefault(file.name, []).append(file)
        return file
