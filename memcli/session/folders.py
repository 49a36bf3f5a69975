"""Importing many files: finding them in folders, and going on past those that are no traces."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from memcli.errors import TraceError
from memcli.session import masking
from memcli.session.catalog import Catalog
from memcli.session.collector import collector_paused
from memcli.session.importing import (
    STDIN,
    Imported,
    Options,
    identify,
    import_file,
    join_twins,
    scrub,
)
from memcli.store import files, upkeep
from memcli.traces.format import EmptyError, NoMemoryError, Skipped

_NOT_ENTERED = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}
_SIDE_FILE = re.compile(
    r"(?:^|/)(?:tool-results/(?:[^/]*\.txt|toolu_[^/]*)|agent-[^/]*\.meta\.json"
    r"|[^/]*\.jsonl\.record|custom-title\.json|sessions-index\.json"
    r"|ui_messages\.json|task_metadata\.json|context_history\.json|[^/]*\.compaction\.json"
    r"|session-state/[^/]+/(?!events\.jsonl$).+|projects/[^/]+/memory/[^/]*\.md)$"
)
"""What Claude Code, Cline and Copilot keep beside their sessions, such as long results."""


def files_under(path: Path, catalog: Catalog, skipped: list[Skipped]) -> Iterator[Path]:
    """A file itself, or a folder's files in order of name. Links to folders are not followed."""
    if not path.exists():
        raise TraceError(f"{path}: there is no such file or folder. Check the path.")
    if not path.is_dir():
        yield path
        return

    def unreadable(error: OSError) -> None:
        skipped.append(Skipped(str(error.filename), None, str(error.strerror)))

    own = {f"{catalog.db.path}{suffix}" for suffix in ("", "-wal", "-shm")}
    for folder, folders, names in os.walk(path, onerror=unreadable):
        folders[:] = sorted(set(folders) - _NOT_ENTERED)
        for file in (Path(folder, name) for name in sorted(names)):
            if not file.is_file():
                skipped.append(Skipped(str(file), None, "not a regular file"))
            elif str(whole := file.absolute()) not in own and not _SIDE_FILE.search(
                whole.as_posix()
            ):
                yield file


def import_all(
    catalog: Catalog, files: Iterable[Path | BinaryIO], options: Options
) -> list[Imported]:
    """Import each file. Text that edits replaced is scrubbed once, at the end."""
    told = join_twins(catalog)
    results = [import_or_skip(catalog, file, replace(options, scrub=False)) for file in files]
    # An import that was interrupted may have left its own scrubbing undone.
    if upkeep.is_erasing(catalog.db):
        told += scrub(catalog)
    for first in results[:1]:
        first.revisions[:0] = told
    return results


def import_or_skip(catalog: Catalog, file: Path | BinaryIO, options: Options) -> Imported:
    """Import a file. One that cannot be read is reported, and not tried again until it changes."""
    shown = str(file) if isinstance(file, Path) else STDIN
    db, path, stamp = catalog.db, None, None
    try:
        path, stamp = identify(file, options)
        if path and not options.restore and (reason := files.refusal(db, path, stamp)):
            return Imported(skipped=[Skipped(shown, None, json.loads(reason))], refused=True)
        with collector_paused():
            result = import_file(catalog, file, options, reread=False)
            result.runs = {}  # A folder's worth would not fit in memory.
    except TraceError as error:
        reason = f"line {error.line}: {error.reason}" if error.line else error.reason
        is_empty = isinstance(error, EmptyError)
        if path and db.exists and not isinstance(error, EmptyError | NoMemoryError):
            masks = masking.is_wanted(db, path, None, asked=options.redact)
            kept = masking.unquoted(reason) if masks else reason
            files.save_refusal(db, path, stamp, json.dumps(kept))
        return Imported(skipped=[Skipped(shown, None, reason)], refused=True, is_empty=is_empty)
    return result
