"""Importing trace files as sessions.

`import_all` passes the files one by one to `import_file`. Its `_import` skips a file that is
unchanged. Otherwise `read_trace` turns the lines into runs, with the reader of their format in
`traces/readers/`. `_store` finds out which file this is, and `_store_runs` names each run and hands
it to `store/imports.py`, which writes the rows.

A `source` is the stored record of an imported file. A `stamp` is a file's size and times, with the
options that it was read with: while it stays the same, the file counts as unchanged.

The last three functions serve `replay`, `add` and `export`.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

from memcli.errors import ErasedError, InvalidError, TraceError
from memcli.log.events import Update
from memcli.log.runs import NeedsWholeFile, Run
from memcli.log.window import Playback
from memcli.session.catalog import Catalog
from memcli.session.session import Session
from memcli.steps import Step
from memcli.store import (
    erase,
    erased_copies,
    files,
    imports,
    masking,
    moved_files,
    sessions,
    upgrade,
    upkeep,
)
from memcli.store.database import Database
from memcli.store.files import ImportedFile
from memcli.store.sessions import SessionInfo
from memcli.system import progress
from memcli.system.garbage import collector_paused
from memcli.text.masking import redact_json
from memcli.text.units import plural
from memcli.traces import check_format, read_records, read_trace
from memcli.traces.format import (
    Bookmark,
    EmptyError,
    NoMemoryError,
    Pieces,
    Reading,
    Skipped,
    Trace,
)
from memcli.traces.native import ABOUT_A_RUN, parse_line

_EXTENSIONS = re.compile(r"(?i)(\.(gz|zstd?|xz|bz2|jsonl?|ndjson|eval|traj|txt|log))+$")
STDIN = "standard input"
_BOOKMARK_SIZE = 2_000_000
"""A smaller file is soon read again, so it gets a bookmark only while it is known to grow."""
_PIECE_SIZE = 16_000_000
"""How much of a larger file is read and stored at a time, which bounds the memory that it takes."""
_BOOKMARKS_KEPT = 3
"""A piece that needs an earlier line, as a late answer does, is read from an earlier bookmark."""
_VERSIONS = [2, sessions.READERS]
"""The versions that a bookmark must match. Raise the first when a reader's state changes."""


_NOT_ENTERED = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"}
_SIDE_FILE = re.compile(
    r"(?:^|/)(?:tool-results/(?:[^/]*\.txt|toolu_[^/]*)|agent-[^/]*\.meta\.json"
    r"|workflows/[^/]+/journal\.jsonl|[^/]*\.jsonl\.record|custom-title\.json|sessions-index\.json"
    r"|ui_messages\.json|task_metadata\.json|context_history\.json|[^/]*\.compaction\.json"
    r"|session-state/[^/]+/(?!events\.jsonl$).+|projects/[^/]+/memory/[^/]*\.md)$"
)
"""What Claude Code, Cline and Copilot keep beside their sessions, such as long results."""


@dataclass(frozen=True)
class Options:
    """How to import a file. `session` is the name to give it, in place of the file's."""

    session: str | None = None
    format: str | None = None
    strict: bool = False
    direction: Literal["in", "out"] = "out"
    growing: bool = False
    restore: bool = False
    """Whether to import again what was erased."""
    redact: bool = False
    """Whether to mask secrets before storing."""
    scrub: bool = True
    """Whether to clear replaced text from the database's files at once. Else call `scrub`."""


@dataclass
class Imported:
    """What importing one file did, and what the user should hear of."""

    sessions: list[SessionInfo] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    unknown: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    """Problems that lost no step."""
    new_steps: int = 0
    superseded: list[tuple[str, str]] = field(default_factory=list)
    """For each run that was rewritten: the session that has the old one, and that with the new."""
    misread: dict[str, str] = field(default_factory=dict)
    """For those of the old sessions that an older memcli misread: what to tell the user."""
    revisions: list[str] = field(default_factory=list)
    """What changed in stored sessions, other than by growing."""
    replaced_text: bool = False
    """Whether stored text was replaced. The database's files hold it until they are scrubbed."""
    refused: bool = False
    """Whether the file could not be read at all."""
    is_empty: bool = False
    """Whether that is only because it holds no step."""
    source: ImportedFile | None = None
    """The file's record, if anything was read from it."""
    runs: dict[str, Run] = field(default_factory=dict)
    """The runs that were read, by session: none of an unchanged file, and only from `Run.start`."""


def import_all(
    catalog: Catalog, files: Iterable[Path | BinaryIO], options: Options
) -> list[Imported]:
    """Import each file. Text that edits replaced is scrubbed once, at the end."""
    notices = _join_duplicates(catalog)
    sized, results = [(file, _size(file)) for file in files], []
    with progress.task("Importing", sum(size for _, size in sized)):
        for file, size in sized:
            with progress.part(size):
                results.append(import_or_skip(catalog, file, replace(options, scrub=False)))
    # An import that was interrupted may have left its own scrubbing undone.
    if upkeep.is_erasing(catalog.db):
        notices += scrub(catalog)
    for first in results[:1]:
        first.revisions[:0] = notices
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
            result.runs = {}  # The runs of a whole folder would not fit in memory.
    except TraceError as error:
        reason = f"line {error.line}: {error.reason}" if error.line else error.reason
        is_empty = isinstance(error, EmptyError)
        if path and db.exists and not isinstance(error, NoMemoryError):
            masks = masking.should_mask(db, path, None, asked=options.redact)
            kept = masking.unquoted(reason) if masks else reason
            files.save_refusal(db, path, stamp, None if is_empty else json.dumps(kept))
        return Imported(skipped=[Skipped(shown, None, reason)], refused=True, is_empty=is_empty)
    return result


def import_file(
    catalog: Catalog, file: Path | BinaryIO, options: Options, *, reread: bool
) -> Imported:
    """Store what is new in a file. Unless `reread`, one that looks unchanged is not opened.

    A file that has grown is read from its bookmark, where that gives the same as reading it all.
    """
    joined = _join_duplicates(catalog)
    result = _import(catalog.db, file, options, reread=reread)
    result.revisions[:0] = joined
    if options.scrub and result.replaced_text:
        result.revisions += scrub(catalog)
    return result


def _import(db: Database, file: Path | BinaryIO, options: Options, *, reread: bool) -> Imported:
    path, stamp = identify(file, options)
    shown = str(file) if isinstance(file, Path) else STDIN
    source = _first_named(files.sources(db, path=path), options.session)
    if source and masking.should_mask(db, path, None, asked=options.redact):
        masking.mask_source(db, source)
    saved = json.loads(source.skipped or "[]") if source else []
    skipped = [Skipped(shown, *item) for item in saved]
    if source and stamp and source.stamp == stamp and not (reread or options.restore):
        stored = files.sessions_of(db, source)
        if not any(session.partial for session in stored):
            return Imported(stored, skipped)

    copied = files.copy_of(db, path, stamp) if path and not source else None
    is_current = copied and Path(copied.path).exists() and not (reread or options.restore)
    if copied and is_current and _first_named([copied], options.session):
        if masking.should_mask(db, path, None, asked=options.redact):
            masking.mask_source(db, copied)
        return Imported(files.sessions_of(db, copied))

    since, size = _bookmark(db, source, options) if source else None, _size(file)
    read = partial(
        read_trace,
        file,
        name=shown,
        format=options.format,
        strict=options.strict,
        direction=options.direction,
        growing=options.growing,
        bookmark=bool(path and (options.growing or since or size >= _BOOKMARK_SIZE)),
    )
    store = partial(_store, db, path=path, stamp=stamp, shown=shown, options=options)
    # A file is refused whole under `strict`, and the start of a stored one would look cut short.
    if size > _PIECE_SIZE and not (reread or options.strict or options.restore):
        with suppress(NeedsWholeFile):
            if since or not source:
                return _in_pieces(read, store, size, source, since, skipped)
        source = _first_named(files.sources(db, path=path), options.session)
    elif since:
        with suppress(NeedsWholeFile):
            return store(source, read(since=since, skipped=skipped))
    return store(source, read())


def _in_pieces(
    read: Callable[..., Trace],
    store: Callable[..., Imported],
    size: int,
    source: ImportedFile | None,
    since: Bookmark | None,
    skipped: list[Skipped],
) -> Imported:
    """Import a large file as if it were growing. What is stored stays if that is interrupted.

    Raises `NeedsWholeFile` if its format has no bookmarks, a line refers far back, or a piece
    cannot be read by itself.
    """
    bookmarks, pieces, result = [since], Pieces(since.size if since else 0), Imported()
    while pieces.end is not None:
        end = pieces.end + _PIECE_SIZE
        # With no new bookmark, each piece would only read the same lines again.
        lines = [each and each.line for each in bookmarks]
        is_stuck = lines.count(lines[-1]) == _BOOKMARKS_KEPT
        pieces.end = end if end < size and not is_stuck else None
        piece = partial(read, growing=True, bookmark=True) if pieces.end else read
        earlier, result.runs = result, {}
        for start in reversed(dict(zip(lines, bookmarks, strict=True)).values()):
            with suppress(NeedsWholeFile, TraceError):
                trace = piece(since=start, skipped=skipped if start else (), pieces=pieces)
                result = store(source, trace, is_all=not pieces.end)
                break
        if result is earlier:
            if pieces.end and pieces.lacks_bookmark and not any(bookmarks):
                bookmarks.append(None)  # Some places allow none, so a longer piece may do.
                continue
            raise NeedsWholeFile
        source, skipped = result.source, trace.skipped
        bookmarks = [*bookmarks, trace.bookmark][-_BOOKMARKS_KEPT:]
        del trace
        result.new_steps += earlier.new_steps
        result.replaced_text |= earlier.replaced_text
        result.revisions[:0], result.superseded[:0] = earlier.revisions, earlier.superseded
        progress.advance(_PIECE_SIZE if pieces.end else 0)
    return result


def _store(
    db: Database,
    source: ImportedFile | None,
    trace: Trace,
    *,
    path: str | None,
    stamp: str | None,
    shown: str,
    options: Options,
    is_all: bool = True,
) -> Imported:
    """Store a trace under the imported file that it belongs to, which may have moved."""
    if upkeep.is_erasing(db):  # Copies of a step are known only once its own erasing is done.
        db.in_batches(erase.erase_next_batch)
    known = None if source else _known_file(db, path, stamp, trace, options)
    if not is_all and (known or not trace.bookmark):  # A piece would pass for an older copy.
        raise NeedsWholeFile
    moved = known.source if known else None
    masks = masking.should_mask(db, path, trace.hash, asked=options.redact, moved=moved)
    trace, other_forms = _in_both_forms(db, trace, masks=masks)
    if known and masks:
        masking.mask_source(db, known.source)
    if known and known.is_copy and not (options.restore and files.erased_runs(db, known.source)):
        return _as_copy(db, known.source, trace, path, stamp)
    if moved:
        source = files.save_source(db, replace(moved, path=path or moved.path, stamp=None))
    same_file = [] if options.restore else files.sources(db, path=path, hash=trace.hash)
    # Under whatever name, a file that something was erased from is still that file.
    source = source or next((each for each in same_file if files.erased_runs(db, each)), None)
    source = source or _register(db, path, trace, options.session)
    if masks:
        masking.mask_source(db, source)
    if options.restore:
        files.allow_erased(db, source)
    before = files.sessions_of(db, source)
    result = Imported(skipped=trace.skipped, unknown=trace.unknown, notices=trace.notices)
    is_whole = _store_runs(db, source, trace, other_forms, result, shown, restore=options.restore)
    _note_misread(db, source, trace, before, result)
    skipped_lines = json.dumps([item[1:] for item in trace.skipped])
    done = replace(source, hash=trace.hash, skipped=skipped_lines)
    if path == source.path and is_all and not options.growing:
        done.stamp = stamp
    end = trace.bookmark if is_whole else None
    bookmark = json.dumps([_VERSIONS, vars(end)]) if end else None
    files.finish(db, done, bookmark, is_all=is_all)
    result.source = done
    result.sessions = [s for s in files.sessions_of(db, source) if s.name in result.runs]
    old_counts = [each.steps for each in before if each.name in result.runs]
    result.new_steps = max(sum(session.steps for session in result.sessions) - sum(old_counts), 0)
    return result


def _store_runs(
    db: Database,
    source: ImportedFile,
    trace: Trace,
    other_forms: dict[str, Run],
    result: Imported,
    shown: str,
    *,
    restore: bool,
) -> bool:
    """Store a file's runs, and return whether it still has all that their sessions have.

    A lone run has the file's name, several are `name/1`, …, and sub-agents `parent/agent-1`.
    """
    is_whole = True
    names: dict[str, str] = {}
    siblings: Counter[str | None] = Counter()
    alone = sum(run.parent_key is None for run in trace.runs) == 1
    ordered = sorted(trace.runs, key=lambda run: run.parent_key is not None)
    unplaced = _unplaced_runs(db, source, trace)
    stored_keys = {session.run for session in files.sessions_of(db, source)}
    for run in ordered:
        parent = names.get(run.parent_key) if run.parent_key else None
        siblings[parent] += 1
        if parent:
            name = f"{parent}/agent-{siblings[parent]}"
        else:
            name = source.name if alone else f"{source.name}/{siblings[None]}"
        if run.name and not alone and not parent:
            name = _printable(run.name)  # Several exports in one file keep their own names.
        wanted = SessionInfo(
            name,
            format=trace.format,
            source=source.id,
            run=run.key,
            parent=parent or run.parent_name,
        )
        try:
            if run.key in unplaced:
                raise ErasedError("steps of its file were erased; --restore imports it again")
            if parent and parent not in result.runs and run.key not in stored_keys:
                raise ErasedError("its parent was erased; --restore imports it again")
            is_last, other = run is ordered[-1], other_forms.get(run.key)
            stored = imports.store_run(
                db, run, wanted, restore=restore, is_last=is_last, other_form=other
            )
        except ErasedError as error:
            result.skipped.append(Skipped(shown, None, f"session {name!r}: {error}"))
            names[run.key] = name
            continue
        names[run.key], result.runs[stored.name] = stored.name, run
        _note_outcome(result, run, stored, shown)
        is_whole &= stored.merge.run is None
    return is_whole


def _note_outcome(result: Imported, run: Run, stored: imports.StoreResult, shown: str) -> None:
    if stored.superseded:
        result.superseded.append((stored.superseded.name, stored.name))
    if edited := stored.merge.edited:
        result.replaced_text = True
        result.revisions.append(
            f"{shown}: replaced {plural(edited, 'edited step')} in session {stored.name!r}."
        )
    if kept := stored.merge.kept:
        result.revisions.append(
            f"{shown}: session {stored.name!r} keeps {plural(kept, 'step')} that the file no"
            " longer has. `memcli forget` erases steps."
        )
    if run.partial:
        result.notices.append(
            f"{shown}: it was exported from a partial session, so steps may be missing."
        )
    if stored.left_out:
        result.notices.append(
            f"{shown}: left out {plural(stored.left_out, 'step')} that you erased from a copy"
            " of this trace. --restore imports it whole."
        )


def _note_misread(
    db: Database, source: ImportedFile, trace: Trace, before: list[SessionInfo], result: Imported
) -> None:
    # Where the file itself has changed, that explains a session that no longer matches it.
    unchanged = [s for s in before if source.hash == trace.hash or s.format != trace.format]
    keys = {run.key for run in trace.runs}
    misread = upgrade.replace_misread(db, unchanged, result.runs, keys, dict(result.superseded))
    for old, (new, notice) in misread.items():
        result.misread[old] = notice
        if (old, new) not in result.superseded:
            result.superseded.append((old, new))


def _unplaced_runs(db: Database, source: ImportedFile, trace: Trace) -> set[str]:
    """Return the runs that may hold erased steps, since the file now splits up differently."""
    keys = {run.key for run in trace.runs}
    if source.hash != trace.hash or files.erased_runs(db, source) <= keys:
        return set()
    return keys - {session.run for session in files.sessions_of(db, source)}


def identify(file: Path | BinaryIO, options: Options) -> tuple[str | None, str | None]:
    """Return a file's real path, and a stamp of its state and options. A pipe has neither."""
    if not isinstance(file, Path):
        return None, None
    try:
        stamp = files.stamp_of(file, options.format, options.direction, options.strict)
    except OSError as error:
        raise TraceError(f"{error.strerror}. Check the path.", str(file)) from None
    return (str(file.resolve()), stamp) if file.is_file() else (None, None)


def _first_named(candidates: list[ImportedFile], name: str | None) -> ImportedFile | None:
    return next((source for source in candidates if name in (None, source.name)), None)


def _bookmark(db: Database, source: ImportedFile, options: Options) -> Bookmark | None:
    version, fields = json.loads(files.bookmark(db, source) or "[null, null]")
    if options.restore or version != _VERSIONS:
        return None
    found = Bookmark(**fields)
    return found if check_format(options.format or found.format) == found.format else None


def _size(file: Path | BinaryIO) -> int:
    with suppress(OSError):  # Reading it will say what is wrong.
        return file.stat().st_size if isinstance(file, Path) else 0
    return 0


def _known_file(
    db: Database, path: str | None, stamp: str | None, trace: Trace, options: Options
) -> moved_files.KnownFile | None:
    """Find the imported file that has a new file's session, unless another name was asked for."""
    trace_id = next((run.trace_id for run in trace.runs if run.parent_key is None), None)
    known = None
    if path and (copied := files.copy_of(db, path, stamp)):
        # An old copy stays one when the newer file has gone, unless they were the same.
        takes_over = copied.hash == trace.hash and not Path(copied.path).exists()
        known = moved_files.KnownFile(copied, is_copy=not takes_over)
    elif trace_id:
        runs_for = partial(_as_stored, db, trace=trace)
        known = moved_files.find_known(db, path, trace.format, trace_id, runs_for)
    return known if known and _first_named([known.source], options.session) else None


def _as_copy(
    db: Database, source: ImportedFile, trace: Trace, path: str | None, stamp: str | None
) -> Imported:
    """Store nothing of a file that has nothing newer, and do not open it again."""
    if path:
        files.save_copy(db, path, stamp, source)
    stored = files.sessions_of(db, source)
    runs = {run.key: run for run in trace.runs}
    result = Imported(stored, trace.skipped, trace.unknown, trace.notices)
    result.runs = {each.name: runs[each.run] for each in stored if each.run in runs}
    return result


def _register(db: Database, path: str | None, trace: Trace, name: str | None) -> ImportedFile:
    """Return the record for a new path: that of an equal file elsewhere, or a new one."""
    stem = _stem(Path(path)) if path else "stdin"
    with db.writing:
        if raced := _first_named(files.sources(db, path=path), name):
            return raced
        for same in files.sources(db, hash=trace.hash):
            same_name = not path or not same.path or _stem(Path(same.path)) == stem
            if same.name == name or (name is None and same_name):
                moved = path and not (same.path and Path(same.path).exists())
                return replace(same, path=path) if path and moved else same
        if name is None:
            exported = trace.runs[0].name if len(trace.runs) == 1 else None
            name = files.free_name(db, *([_printable(exported)] if exported else []), stem)
        elif sessions.named(db, sessions.check_name(name)):
            raise InvalidError(
                f"Session {name!r} exists already, and is not from this file."
                " Name another with --session, or leave that out."
            )
        return files.save_source(db, ImportedFile(0, path or "", name, hash=trace.hash))


def _stem(path: Path) -> str:
    """Return a file's name without its endings, or its folder's if all files have that name."""
    is_generic = path.name in ("events.jsonl", "api_conversation_history.json")
    is_in_own_folder = is_generic and path.parent.parent.name in ("session-state", "tasks")
    return _printable(path.parent.name if is_in_own_folder else _EXTENSIONS.sub("", path.name))


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else "_" for c in name).strip() or "trace"


def _in_both_forms(db: Database, trace: Trace, *, masks: bool) -> tuple[Trace, dict[str, Run]]:
    """Return the trace to store, and its runs masked the other way if those may be erased."""
    if masks:
        return _masked_trace(trace), {run.key: run for run in trace.runs}
    may_be = masking.any_file_masked(db) and erased_copies.any_erased(db)
    return trace, {run.key: masking.masked_run(run) for run in trace.runs if may_be}


def _as_stored(db: Database, source: ImportedFile, trace: Trace) -> list[Run]:
    """Return a trace's runs in the form that this file's sessions have: masked, or not."""
    return list(map(masking.masked_run, trace.runs)) if masking.progress(db, source) else trace.runs


def _masked_trace(trace: Trace) -> Trace:
    state = vars(trace.bookmark) if trace.bookmark else None
    return replace(
        trace,
        runs=list(map(masking.masked_run, trace.runs)),
        skipped=[each._replace(reason=masking.unquoted(each.reason)) for each in trace.skipped],
        bookmark=trace.bookmark if json.dumps(redact_json(state)) == json.dumps(state) else None,
    )


def _join_duplicates(catalog: Catalog) -> list[str]:
    notices = upgrade.join_duplicates(catalog.db)
    return notices and notices + scrub(catalog)


def scrub(catalog: Catalog) -> list[str]:
    """Clear replaced text from the database's files. Returns what to tell the user."""
    if upkeep.finish_erasing(catalog.db):
        return []
    return [
        "Another program is reading the database, so its files still hold the replaced text."
        " Close it, and run `memcli doctor --repair`."
    ]


def files_under(path: Path, catalog: Catalog, skipped: list[Skipped]) -> Iterator[Path]:
    """Yield a file itself, or a folder's files by name. Links to folders are not followed."""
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


def set_limits(session: Session, run: Run, limits: dict[str, Any]) -> None:
    """Work an imported session's rolling memory out afresh, with these limits changed."""
    with session.log.write() as log:
        log.session.set_limits(replace(log.session.limits, **limits))
        log.set_pruned(Playback(log.session.limits, log.entries()).pruned)
        if log.session.limits == run.limits:
            imports.restore_pruning(log, run)


def add_lines(session: Session, stream: BinaryIO) -> tuple[list[Step], list[Skipped]]:
    """Record trace lines in a live session, each as it arrives. Returns the steps they touched."""
    reading, touched, taken = Reading(STDIN), {}, 0
    for number, value in read_records(stream, reading):
        try:
            with session.log.write() as writer:
                writer.refuse_if_imported()
                reading.line = number
                entry = parse_line(value, writer, reading)
                entry = entry and session.storable(writer, entry)
                if isinstance(entry, Step):
                    step = writer.add_step(entry, entry.timestamp or writer.wall_clock)
                    touched[step.step_number] = step
                elif entry:
                    writer.add_event(replace(entry, timestamp=entry.timestamp or writer.wall_clock))
                    if isinstance(entry, Update):
                        touched[entry.target] = writer.step(entry.target)
            taken += 1
        except (TraceError, InvalidError) as error:
            if session.info().imported:
                raise
            reading.skip(number, str(error))
    if not taken:
        _, line, reason = next(iter(reading.skipped), (STDIN, None, "there are no lines"))
        raise TraceError(f"{reason}. Nothing was recorded.", STDIN, line)
    return list(touched.values()), reading.skipped


def stored_run(stored: Session) -> Run:
    """Return a session as a run, with all that importing it again needs."""
    with stored.log.read() as reader:
        entries, session, pruned = reader.entries(), reader.session, reader.pruned()
    run = Run("", entries, session.title, name=session.name, limits=session.limits)
    run.parent_name, run.partial = session.parent, bool(session.partial)
    vars(run).update({name: getattr(session, name) for name in ABOUT_A_RUN})
    run.project = session.folder
    run.pruned = None if pruned == Playback(session.limits, entries).pruned else pruned
    return run
