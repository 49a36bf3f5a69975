"""Projects: which repository a folder belongs to. In doubt, a folder is a project of its own."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH117, PTH120  These never raise.

from __future__ import annotations

import os
import re
from pathlib import Path

_WORKTREE = re.compile(r"(.+?)(?:/\.claude/worktrees|/?\.worktrees)/[^/]")
"""The usual places for worktrees: inside their repository, or beside it."""
_WORKSPACE = re.compile(r"(.+?/conductor/workspaces/[^/]+)(?:/|$)")
"""Conductor keeps the worktrees of each repository in a folder of their own."""
_HOME = re.compile(r"(?:\w:|/mnt/\w)?/(?:home|Users)(?:/[^/]+)?|/root|~")
_ORIGIN = re.compile(r'^\[remote "origin"\][^\[]*?^\s*url\s*=\s*(\S+)', re.MULTILINE)
_REMOTE = re.compile(r"(?:\w+://)?(?:[^/]*@)?([\w-][\w.-]+)[:/]+(.*?\w)(?:\.git)?/*")


def project_of(folder: str) -> str:
    """Return the path of a folder's repository, or the folder itself if none is known."""
    return repository_of(folder) or workspaces_of(folder) or _by_worktree_path(folder) or folder


def repository_of(folder: str) -> str | None:
    """Return the main worktree of the repository that holds a folder, if both exist here.

    It reads git's own files, which is quicker than starting git, and needs no git.
    """
    if not exists(folder):
        return None
    start = Path(os.path.realpath(folder))
    for top in (start, *start.parents):
        if top != start and is_shared(str(top)):
            break
        if os.path.isfile(top / ".git/HEAD"):
            return _storable(top)
        if own := _named_in(top / ".git"):
            common = _named_in(own / "commondir")  # A submodule has none.
            if common and common.name in (".git", ".bare"):
                return _storable(common.parent)
            return _storable(common or top) if os.path.isdir(own) else None
    return None


def worktree_of(path: str) -> str | None:
    """Return the top folder of the worktree on this computer that a path lies in."""
    above = Path(path).parents if os.path.isabs(path) else ()
    return next((str(top) for top in above if os.path.exists(top / ".git")), None)


def workspaces_of(folder: str) -> str | None:
    """Return the folder in which a tool keeps this workspace, with the repository's others."""
    found = _WORKSPACE.match(folder)
    return found[1] if found else None


def exists(path: str) -> bool:
    """Return whether a path from a trace, which may be another computer's, is a whole one here."""
    return os.path.isabs(path) and os.path.exists(path)


def is_shared(folder: str) -> bool:
    """Return whether a folder holds unrelated projects, even if it is a repository of dotfiles."""
    home = os.path.realpath(os.path.expanduser("~"))
    is_a_home = _HOME.fullmatch(folder.replace("\\", "/"))
    return bool(is_a_home) or folder in (home, os.path.dirname(folder))


def is_spare(folder: str) -> bool:
    """Return whether a folder looks like a worktree, and so is a poor name for a project."""
    return "worktrees" in folder or workspaces_of(folder) is not None


def origin(repository: str) -> str | None:
    """Return the address of a repository's `origin`."""
    found = _ORIGIN.search(_read(Path(repository, ".git/config")))
    return found[1] if found else None


def remote_key(address: str | None) -> str | None:
    """Return a hash of a remote's host and path, which is the same over SSH and HTTPS."""
    if not (found := _REMOTE.fullmatch((address or "")[:1000].casefold())) or "/.." in found[0]:
        return None
    from hashlib import sha256

    return sha256(ascii(found.groups()).encode()).hexdigest()[:16]


def _by_worktree_path(folder: str) -> str | None:
    found = _WORKTREE.match(folder.replace("\\", "/"))
    if not found or is_shared(base := folder[: found.end(1)]):
        return None
    # A plain folder's `.worktrees` may serve all the repositories in it.
    is_plain = exists(base) and folder.startswith(".worktrees", len(base) + 1)
    return repository_of(base) or (None if is_plain else base)


def _named_in(file: Path) -> Path | None:
    """Return the folder that a `.git` or `commondir` file points to."""
    path = _read(file).removeprefix("gitdir: ").rstrip("\r\n")
    return Path(os.path.realpath(file.parent / path)) if path and "\0" not in path else None


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()) if os.path.isfile(file) else ""
    except (OSError, UnicodeError):  # On Windows, not all bytes can be decoded.
        return ""


def _storable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
