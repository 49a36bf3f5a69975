"""Masking a trace before it is stored. A file that was masked once always is."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from memcli.log.events import steps_in
from memcli.log.runs import Run
from memcli.machine.locations import always_masks
from memcli.store import erased_copies, files, masking
from memcli.store.database import Database
from memcli.store.files import Source
from memcli.text.masking import masked_title, masked_whole, redact, redact_json
from memcli.traces.format import Trace

_QUOTATION = re.compile(r"""(?<!\w)["'{\[].*""", re.DOTALL)


def is_wanted(
    db: Database, path: str | None, digest: str | None, *, asked: bool, home: Source | None = None
) -> bool:
    """Whether to mask a file. `home` is the source that has its session from another path."""
    if asked or always_masks():
        return True
    known = [*files.sources(db, path=path, digest=digest), *filter(None, [home])]
    return any(masking.progress(db, each) for each in known)


def mask_stored(db: Database, source: Source) -> None:
    """Mask what earlier imports of a file stored, so that the masked file still matches it."""
    if masking.progress(db, source) != "done":
        lines = [(line, unquoted(reason)) for line, reason in json.loads(source.skipped or "[]")]
        masking.mask_source(db, source, json.dumps(lines) if lines else source.skipped)


def with_twins(db: Database, trace: Trace, *, masks: bool) -> tuple[Trace, dict[str, Run]]:
    """The trace to store; and by key, its runs in the other form, if that may have been erased."""
    if masks:
        return _masked_trace(trace), {run.key: run for run in trace.runs}
    may_be = masking.any_file_masked(db) and erased_copies.any_erased(db)
    return trace, {run.key: _masked_run(run) for run in trace.runs if may_be}


def as_stored(db: Database, source: Source, trace: Trace) -> list[Run]:
    """A trace's runs in the form that this source's sessions have: masked, or not."""
    return list(map(_masked_run, trace.runs)) if masking.progress(db, source) else trace.runs


def _masked_trace(trace: Trace) -> Trace:
    state = vars(trace.bookmark) if trace.bookmark else None
    return replace(
        trace,
        runs=list(map(_masked_run, trace.runs)),
        skipped=[each._replace(reason=unquoted(each.reason)) for each in trace.skipped],
        bookmark=trace.bookmark if json.dumps(redact_json(state)) == json.dumps(state) else None,
    )


def unquoted(reason: str) -> str:
    """Why a line was skipped, without the quote from it. Cut short, a secret may not look it."""
    return _QUOTATION.sub("…", redact(reason))


def _masked_run(run: Run) -> Run:
    task = next((step.text for step in steps_in(run.entries) if step.kind == "task"), "")
    return replace(
        masked_whole(run),
        key=run.key,
        parent_key=run.parent_key,
        title=run.title and masked_title(run.title, task),
        entries=list(map(masked_whole, run.entries)),
    )
