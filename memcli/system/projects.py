"""Projects: which repository a folder belongs to."""

# ruff: noqa: PTH111, PTH112, PTH113, PTH117, PTH120  Unlike `Path`'s, these never raise.

from __future__ import annotations

import os
import re
from pathlib import Path

# Where worktrees are usually put. The group is the repository, or a folder for it alone.
_WORKTREE = re.compile(
    r"""(.+?) /? (?: \.claude/worktrees | \.worktrees ) /[^/]
      | (.+? / (?: conductor/workspaces | \.cursor/worktrees ) /[^/]+ ) /[^/]""",
    re.VERBOSE,
)


def project_of(folder: str) -> str:
    """Return the path of a folder's repository, or the folder itself if none is known."""
    return repository_of(folder) or _by_path(folder)


def repository_of(folder: str) -> str | None:
    """Return the main worktree of the repository that holds a folder, if both exist here.

    It reads git's own files, which is quicker than starting git, and needs no git.
    """
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        return None
    start = Path(os.path.realpath(folder))
    for top in (start, *start.parents):
        if top != start and is_shared(str(top)):
            break
        if os.path.isfile(top / ".git/HEAD"):
            return str(top)
        if own := _named_in(top / ".git"):
            common = _named_in(own / "commondir")  # A submodule has none.
            if common and common.name in (".git", ".bare"):
                return str(common.parent)
            return str(common or top) if os.path.isdir(own) else None
    return None


def is_shared(folder: str) -> bool:
    """Return whether a folder holds unrelated projects, even if it is a repository of dotfiles."""
    return folder in (os.path.dirname(folder), os.path.realpath(os.path.expanduser("~")))


def _named_in(file: Path) -> Path | None:
    """Return the folder that a `.git` or `commondir` file points to."""
    try:
        path = os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
        return Path(os.path.realpath(file.parent / path)) if path else None
    except (OSError, ValueError):
        return None


def _by_path(folder: str) -> str:
    found = _WORKTREE.match(folder.replace("\\", "/"))
    if not found:
        return folder
    base = folder[: len(found[1] or found[2])]
    return repository_of(base) or base
