"""A tool dashboard: text with a `[TR-n]` entry for each call, under a banner."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from memcli.log.runs import Run
from memcli.messages.tool_calls import Result, state_of
from memcli.traces.builder import RunBuilder
from memcli.traces.format import NOT_UTF8, UNDECODABLE, Format, Reading, Record

_BANNER = re.compile(r"\s*=+ ?ACTIVE TOOL RESULTS ?=+\s*", re.I)
_FOOTER = re.compile(r"\s*Token Usage: ~?[\d,]+ ?/", re.I)
_LABEL = re.compile(r"\s*\[(TR-\d+)\] ?(.*)", re.I)
_HEADING = re.compile(r"(\S+) - ([\w-]+)(?: \(~?[\d,]+ tokens?\).*|\W*)", re.I)
_SECTION = re.compile(r"(Input|Result|Output|Error):[ ]?(.*)", re.I)
_COMPRESSED = "[COMPRESSED]"


@dataclass
class _Entry:
    label: str
    heading: str
    body: list[str] = field(default_factory=list)


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    runs = []
    for number, lines in enumerate(_dashboards(list(_whole_lines(records, reading))), 1):
        builder = RunBuilder(reading, str(number))
        for entry in _entries(lines):
            builder.respond()
            _read_entry(builder, entry)
        runs.append(builder.build())
    return runs


def _whole_lines(records: Iterable[Record], reading: Reading) -> Iterator[str]:
    for number, line in records:
        if reading.growing and not line.endswith("\n"):
            return
        if UNDECODABLE in line:
            reading.skip(number, NOT_UTF8)
        yield line.replace(UNDECODABLE, "").removesuffix("\n")


def _dashboards(lines: list[str]) -> list[list[str]]:
    """The lines under each banner; all of them where the banner was left off."""
    starts = [index for index, line in enumerate(lines) if _BANNER.fullmatch(line)]
    ends = [*starts[1:], len(lines)]
    return [lines[start + 1 : end] for start, end in zip(starts, ends, strict=False)] or [lines]


def _entries(lines: list[str]) -> Iterable[_Entry]:
    footers = [index for index, line in enumerate(lines) if _FOOTER.match(line)]
    if footers and not any(map(_LABEL.match, lines[footers[-1] :])):
        lines = lines[: footers[-1]]
    entries: dict[str, _Entry] = {}
    body: list[str] = []
    for line in lines:
        found = _LABEL.match(line)
        if found and found[1] not in entries and _starts_entry(found[2].strip(), body):
            entries[found[1]] = _Entry(found[1].upper(), found[2].strip(), body := [])
        else:
            body.append(line)
    return entries.values()


def _starts_entry(heading: str, above: list[str]) -> bool:
    """Whether a label starts an entry, and is not merely mentioned in an output."""
    set_apart = not above or not above[-1].strip()
    return set_apart or bool(_HEADING.fullmatch(heading)) or heading.upper().endswith(_COMPRESSED)


def _read_entry(builder: RunBuilder, entry: _Entry) -> None:
    heading = _HEADING.fullmatch(entry.heading)
    if heading is None or entry.heading.upper().endswith(_COMPRESSED):
        summary = "\n".join([entry.heading, *entry.body]).strip()
        if summary.upper().endswith(_COMPRESSED):
            summary = summary[: -len(_COMPRESSED)].rstrip()
        builder.call("unknown", None, entry.label).result = Result(summary)
        return
    sections = _sections(entry.body, failed=state_of(heading[2]) == "failed")
    call = builder.call(heading[1], sections.get("input"), entry.label)
    call.result = Result(sections.get("output"), sections.get("error"), state_of(heading[2]))


def _sections(body: list[str], *, failed: bool) -> dict[str, str]:
    """An entry's sections. Each comes once and in order, so the same words in an output stay."""
    expected = ["input", "result", "output", "error"]
    sections: dict[str, list[str]] = {"output": []}
    lines = sections["output"]
    for line in body:
        found = _SECTION.match(line)
        if found and (name := found[1].lower()) in expected:
            expected = expected[expected.index(name) + 1 :] if failed or name != "output" else []
            lines = sections[name] = [found[2]]
            if name == "result":  # it only repeats the status
                lines = sections["output"]
        else:
            lines.append(line)
    texts = {name: "\n".join(lines).strip("\n") for name, lines in sections.items()}
    return {name: text for name, text in texts.items() if text}


def detect(head: Sequence[Record]) -> bool:
    for record in head:
        line = record.value[:1000].strip()
        label = _LABEL.match(line)
        if _BANNER.fullmatch(line) or (label and _HEADING.fullmatch(label[2])):
            return True
    return False


FORMAT = Format("dashboard", detect, read, text=True)
