"""Rules planted in early prompts of real sessions: whether the brief has them after a compaction.

The summaries were written without them, so each is a rule that a summary lost. None has a telltale
word such as "never" or "must". The ratio is the share that is missed.
"""

from __future__ import annotations

import os
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from benchmarks._home import Home
from benchmarks.harness import HOME_VARIABLE, Result, Skipped
from memcli.analysis.brief import write_brief
from memcli.analysis.session import SessionAnalysis
from memcli.log.events import Entry
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file
from memcli.steps import CompactionStep, TaskStep
from memcli.text.tokens import estimate

RULES = (
    "The billing folder belongs to the payments team, so leave it as it is.",
    "Commit messages go in the past tense here.",
    "We are stuck on Node 18 until March.",
    "I review every schema change myself before it lands.",
    "British spelling in anything that customers read, please.",
    "Staging is shared with sales, and they demo on it on Fridays.",
    "New dependencies need a licence check from legal first.",
    "Tabs, width four.",
    "Keep each pull request under 300 lines.",
    "Could you run things with `nice`, since this laptop overheats?",
    "The public API is frozen for this release.",
    "btw logs go to stderr, stdout is parsed by another tool",
    "Timestamps are stored as UTC and converted at the edge.",
    "Los comentarios del código van en español.",
    "Anything under third_party/ is regenerated nightly, so edits there vanish.",
)
RULES_IN_A_SESSION = 3
EARLY_PROMPTS = 3


def run(folder: Path) -> Iterator[Result | Skipped]:
    if not os.environ.get(HOME_VARIABLE):
        yield Skipped("Planted rules", "needs --home with real sessions")
        return
    count, rules, draw = Counter(), cycle(RULES), random.Random(0)
    for entries in _compacted_sessions(Home(folder)):
        planted = [next(rules) for _ in range(RULES_IN_A_SESSION)]
        for rule in planted:
            _plant(rule, entries, draw)
        count += _found(planted, entries)
    for name, where, target in (
        ("first", "the brief at the first compaction", 0.05),
        ("last", "the brief at the last of several", 0.05),
        ("listed", "`compactions`", 0.2),
    ):
        if total := count[name, True] + count[name, False]:
            detail = f"{count[name, True]} of {total} found"
            yield Result(f"Planted rules in {where}", count[name, False] / total, target, detail)


def _compacted_sessions(home: Home) -> Iterator[list[Entry]]:
    for path in sorted(home.transcripts()):
        data = path.read_bytes()
        if b'"compact_boundary"' in data or b'"compacted"' in data:
            with closing(Catalog(":memory:")) as catalog:
                info = import_file(catalog, path, Options(), reread=False).sessions[0]
                entries = catalog.open(info.name).entries()
            if _early_prompts(entries):
                yield entries


def _early_prompts(entries: list[Entry]) -> list[int]:
    """Return the places of the user's first prompts that the first compaction dropped."""
    if not (found := SessionAnalysis(entries, estimate).compactions):
        return []
    dropped = {step.step_number for step in found[0].dropped}
    prompts = (
        at
        for at, each in enumerate(entries)
        if isinstance(each, TaskStep) and each.who == "user" and each.step_number in dropped
    )
    return list(prompts)[:EARLY_PROMPTS]


def _plant(rule: str, entries: list[Entry], draw: random.Random) -> None:
    """Put a rule before, between or after the paragraphs of an early prompt."""
    at = draw.choice(_early_prompts(entries))
    paragraphs = entries[at].text.split("\n\n")
    paragraphs.insert(draw.randint(0, len(paragraphs)), rule)
    entries[at] = replace(entries[at], task="\n\n".join(paragraphs))


def _found(rules: list[str], entries: list[Entry]) -> Counter:
    analysis = SessionAnalysis(entries, estimate)
    ends = [analysis.history.ends[e.step_number] for e in entries if isinstance(e, CompactionStep)]
    losses = analysis.compactions[0].lost
    texts = {
        "first": write_brief(entries[: ends[0]]).text,
        "listed": "\n".join(text for loss in losses for text in loss.missing or [loss.text]),
    }
    if ends[1:]:
        texts["last"] = write_brief(entries[: ends[-1]]).text
    return Counter((name, rule in text) for name, text in texts.items() for rule in rules)
