"""What an import prints: the files found, its progress, its summary and its problems."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from memcli.cli.env import Env
from memcli.cli.output import notice, say
from memcli.errors import TraceError
from memcli.session.imports import Imported
from memcli.session.session import Session
from memcli.system import shells
from memcli.text.units import plural

_MOST_LISTED = 20


def discover_traces() -> Iterator[Path]:
    """Find the traces of the agents on this computer, and say where they are."""
    from memcli.system.agents import AGENTS, traces_here

    if not (found := list(traces_here())):
        names = ", ".join(dict.fromkeys(agent.title for agent in AGENTS))
        raise TraceError(
            f"No sessions were found in the usual folders of {names}. Name a file or a folder, or"
            " try `memcli replay sample:checkout`."
        )
    for agent, files in found:
        folder = os.path.commonpath([file.parent for file in files])
        notice(f"{agent.title}: {plural(len(files), 'file')} in {folder}")
    return (file for _, files in found for file in files)


def print_summary(env: Env, results: Sequence[Imported]) -> None:
    read = [result for result in results if result.sessions]
    names = list(dict.fromkeys(session.name for result in read for session in result.sessions))
    added, lines = sum(r.new_steps for r in read), sum(len(r.skipped) for r in read)
    found = f"{plural(len(read), 'file')}, {plural(len(names), 'session')}"
    say(f"{found}: {plural(added, 'new step')}.")
    if lines or len(read) < len(results):
        say(f"Skipped {plural(len(results) - len(read), 'file')} and {plural(lines, 'line')}.")
    next_command = f"use {shells.quote(names[0])}" if len(names) == 1 else "sessions"
    say(f"Try {env.typed(next_command)}.", "dim")


def import_json(env: Env, results: Sequence[Imported]) -> dict[str, Any]:
    names = dict.fromkeys(session.name for result in results for session in result.sessions)
    return {
        # Read again, since a later file may have turned out to be a session's parent.
        "sessions": [_session_json(env.catalog.open(name)) for name in names],
        "skipped": [skip._asdict() for result in results for skip in result.skipped],
        "notices": _notices(results),
    }


def _session_json(session: Session) -> dict[str, Any]:
    info = session.info()
    about = {"name": info.name, "format": info.format, "parent": info.parent}
    return about | {"calls": info.outgoing, **session.tally()._asdict()}


def report_problems(*results: Imported) -> None:
    """Say on standard error what was skipped, not understood or replaced."""
    skipped = [skip for result in results for skip in result.skipped]
    for path, line, reason in skipped[:_MOST_LISTED]:
        notice(f"{path}{f':{line}' if line else ''}: skipped: {reason}")
    if len(skipped) > _MOST_LISTED:
        notice(f"Skipped {len(skipped) - _MOST_LISTED:,} more. --json lists them all.")
    notices = _notices(results)
    for each in notices[:_MOST_LISTED]:
        notice(each)
    if len(notices) > _MOST_LISTED:
        notice(f"And {len(notices) - _MOST_LISTED:,} more. --json lists them all.")
    if unknown := sum((result.unknown for result in results), Counter[str]()):
        listed = ", ".join(f"{kind} ({count:,})" for kind, count in unknown.most_common(10))
        notice(f"Passed over record types that memcli does not know: {listed}.")
    for result in results:
        for old, new in result.superseded:
            rewritten = f"The file behind {old!r} was rewritten with another run"
            what = result.misread.get(old, rewritten)
            notice(f"{what}. That session stays; the new one is {new!r}.")


def _notices(results: Sequence[Imported]) -> list[str]:
    notices = [each for result in results for each in result.notices]
    return notices + [each for result in results for each in result.revisions]
