"""The daily commands on a whole home folder, each with its check for new files."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from benchmarks._home import Home, find_ccusage
from benchmarks.harness import Result, Skipped, compare
from memcli.session.catalog import Catalog


def parse(home: Home) -> None:
    for path in home.transcripts():
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    json.loads(line)


def first_day(home: Home) -> None:
    for file in home.database.parent.glob(f"{home.database.name}*"):
        file.unlink()
    home.memcli(b"new steps", "import")
    home.memcli(b"err", "search", "--all", "err")


def start(home: Home) -> bytes:
    """The event of a new session in the project that has the most."""
    with closing(Catalog(home.database)) as catalog:
        projects = Counter(each.project for each in catalog.every() if each.project)
    event = {"hook_event_name": "SessionStart", "source": "startup", "session_id": "new"}
    return json.dumps(event | {"cwd": projects.most_common(1)[0][0]}).encode()


def run(folder: Path) -> Iterator[Result | Skipped]:
    home = Home(folder)
    yield compare(
        "`import` and the first `search --all` / `json.loads`",
        partial(first_day, home),
        partial(parse, home),
        target=8,
        rounds=3,
    ).held_to(14)
    by_day = partial(home.memcli, b"Requests", "usage", "--all", "--by", "day")
    ccusage = find_ccusage()
    for name, ours, report, target in (
        ("`usage --all --by day` / `ccusage daily`", by_day, "daily", 0.5),
        (
            "`sessions` / `ccusage session`",
            partial(home.memcli, b"Title", "sessions"),
            "session",
            0.45,
        ),
    ):
        if ccusage:
            theirs = partial(home.ccusage, ccusage, report)
            found = compare(name, ours, theirs, target=target, rounds=9)
            yield found.held_to(0.55) if report == "session" else found
        else:
            yield Skipped(name, "ccusage is not on the PATH: npm install -g ccusage@20.0.24")
    yield compare(
        "the hook at a session's start / `sessions`",
        partial(home.memcli, b"latest sessions", "hook", "run", "claude-code", given=start(home)),
        partial(home.memcli, b"Title", "sessions"),
        target=1,
        rounds=9,
    )
    yield compare(
        "`usage --all --by tool` again / `--by day`",
        partial(home.memcli, b"Results", "usage", "--all", "--by", "tool"),
        by_day,
        target=3,
        rounds=9,
    )
