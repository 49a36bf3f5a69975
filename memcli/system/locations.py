"""Where memcli keeps its files, the variables that affect them, and how it creates them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath


def data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("memcli", appauthor=False)


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("memcli", appauthor=False)


def default_database() -> str:
    return os.environ.get("MEMCLI_DB") or str(data_folder() / "memory.db")


def working_folder() -> str:
    """The folder that the user is in. A shell stays in one that was deleted, such as a worktree."""
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return os.environ.get("PWD") or os.devnull


def is_offline() -> bool:
    """Whether the user has forbidden downloads into the cache."""
    return is_set("MEMCLI_OFFLINE")


def always_masks() -> bool:
    """Whether the user wants secrets masked before anything is stored."""
    return is_set("MEMCLI_REDACT")


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def create_private(path: Path) -> None:
    """Make sure that the file exists. A new one is for its owner alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        # Closing a descriptor drops every POSIX lock that this process has on the file, so
        # one that is there already, and may be an open database, is left unopened.
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield an empty private file, which replaces the target if the block raises nothing."""
    import tempfile

    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".memcli-")
    os.close(descriptor)
    draft = Path(name)
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. As in a shell, `~name` of no user is just a name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  `Path.expanduser` would raise.


def sqlite_uri(path: PurePath) -> str:
    """Return a file's URI. SQLite refuses a host, so a network share's server goes in the path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)
