"""Writing a file that the user asked for."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from memcli.cli.env import Env
from memcli.errors import InvalidError
from memcli.machine.locations import drafting, expanded


def write_file(env: Env, path: Path, pieces: Iterable[str]) -> None:
    """Write all of it or nothing, for its owner alone, as the database is."""
    target = expanded(path).resolve()
    if target == expanded(env.path).resolve():
        raise InvalidError(f"{path} is the database itself. Name another file.")
    if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
        with path.open("w", encoding="utf-8") as stream:
            stream.writelines(pieces)
        return
    if not target.parent.is_dir():
        raise InvalidError(f"{path}: the folder {path.parent} does not exist.")
    with (
        drafting(target) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as stream,
    ):
        stream.writelines(pieces)
