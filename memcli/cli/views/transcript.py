"""Showing a conversation in the terminal or as Markdown. Stored text always stays text."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from markdown_it import MarkdownIt
from rich.console import Console
from rich.text import Text

from memcli.analysis.transcript import AGENT, CallEntry, Speech, TranscriptEntry, Undone
from memcli.calls.describe import headline
from memcli.cli.output import one_line, safe
from memcli.cli.sections import Section, sections
from memcli.cli.views.table import fit_width, print_line
from memcli.steps import Step
from memcli.text.units import plural
from memcli.values import local

_STYLES = {"asked": "bold blue", "said": "bold green", "aside": "bold dim"}
_LONGEST_WRAPPED = 5_000
_LONGEST_PARSED = 100_000
_ACTIVE = {"html_block", "html_inline", "image"}
_OTHER_SCHEME = re.compile(r"(?i)(?!https?:)[^/?#]*:")


def print_dialogue(out: Console, entries: Iterable[TranscriptEntry], *, full: bool) -> None:
    """Print a conversation. Unless it is `full`, each result and aside takes one line."""
    speaker = None
    for entry in entries:
        if isinstance(entry, Undone):
            out.print(Text(f"\n{entry}", "dim italic"))
            speaker = None
            continue
        who, kind = (entry.speaker, entry.kind) if isinstance(entry, Speech) else (AGENT, "said")
        if who != speaker or kind != "said":
            _print_heading(out, speaker := who, _STYLES[kind], entry.step)
        elif isinstance(entry, Speech):
            out.print()
        if isinstance(entry, CallEntry):
            _print_call(out, entry, full)
        elif kind == "aside" and not full:
            size = plural(entry.text.count("\n") + 1, "line")
            print_line(out, Text(f"  {size}: {one_line(entry.text)}" if entry.text else "", "dim"))
        else:
            _print_indented(out, entry.text, "  │ " if kind == "asked" else "  ")


def _print_heading(out: Console, speaker: str, style: str, step: Step) -> None:
    time = f" · {local(step.timestamp):%Y-%m-%d %H:%M}" if step.timestamp else ""
    name = one_line(speaker, 40)
    out.print(Text.assemble("\n", (name, style), (f"  step {step.step_number}{time}", "dim")))


def _print_call(out: Console, call: CallEntry, full: bool) -> None:
    step = call.step
    asked = fit_width(one_line(headline(step)), out.width - len(step.handle) - 3)
    print_line(out, Text.assemble("→ ", (step.handle, "cyan"), f" {asked}"))
    if not full:
        print_line(out, Text(f"  └ {one_line(call.outcome)}", "red" if call.step.failed else "dim"))
        return
    for section in _call_sections(step):
        out.print(Text(f"  {section.label}", "red" if section.label == "Error" else "dim"))
        _print_indented(out, section.text, "  │ ")


def _call_sections(call: Step) -> list[Section]:
    """The sections that are not empty. A thought is left out, as it is shown as speech."""
    return [each for each in sections(call) if each.content and each.label != "Thought"]


def _print_indented(out: Console, text: str, margin: str) -> None:
    """Print a text wrapped, after a margin. Rich would take seconds over a megabyte."""
    width = max(out.width - len(margin), 20)
    for line in safe(text).strip("\n").expandtabs(4).split("\n"):
        if len(line) <= width:
            pieces = [line]
        elif len(line) <= _LONGEST_WRAPPED:
            pieces = textwrap.wrap(line, width, break_on_hyphens=False)
        else:
            pieces = [line[at : at + width] for at in range(0, len(line), width)]
        out.file.writelines(f"{margin}{piece}".rstrip() + "\n" for piece in pieces)


def markdown(title: str, entries: Iterable[TranscriptEntry]) -> Iterator[str]:
    """Yield a conversation as pieces of one Markdown document."""
    yield f"# {_escaped(title, 120)}\n"
    parser, speaker = _LinkFindingParser(), None
    for entry in entries:
        if isinstance(entry, Undone):
            yield f"\n*{entry}*\n"
        elif isinstance(entry, CallEntry):
            if speaker != AGENT:
                yield f"\n## {(speaker := AGENT)}\n"
            yield _markdown_call(entry)
        elif entry.kind == "aside":
            yield _collapsible(
                f"{entry.speaker}, step {entry.step.step_number}", _fenced(entry.text)
            )
        else:
            if entry.speaker != speaker or entry.kind == "asked":
                yield f"\n## {_escaped(speaker := entry.speaker, 40)}\n"
            yield f"\n{_quoted(entry.text, parser)}"


def _markdown_call(call: CallEntry) -> str:
    step = call.step
    summary = f"{step.handle} {one_line(headline(step), 100)} → {one_line(call.outcome, 100)}"
    body = "\n".join(f"{each.label}\n\n{_fenced(each.text)}" for each in _call_sections(step))
    return _collapsible(summary, body)


def _collapsible(summary: str, body: str) -> str:
    return f"\n<details>\n<summary>{html.escape(summary, False)}</summary>\n\n{body}\n</details>\n"


def _escaped(text: str, limit: int) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~$]", r"\\\g<0>", one_line(text, limit))


def _fenced(text: str) -> str:
    text = safe(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}\n"


def _quoted(text: str, parser: MarkdownIt) -> str:
    """Quote a text as Markdown. If it has HTML, images or unsafe links, fence it as code."""
    quote = "".join(f"> {line}".rstrip() + "\n" for line in safe(text).strip("\n").split("\n"))
    if len(quote) > _LONGEST_PARSED:
        return _fenced(text)
    definitions: dict[str, Any] = {}
    tokens = [
        t for block in parser.parse(quote, definitions) for t in (block, *(block.children or ()))
    ]
    is_active = any(
        each.type in _ACTIVE or _OTHER_SCHEME.match(str(each.attrs.get("href", "")))
        for each in tokens
    )
    return _fenced(text) if is_active or definitions.get("references") else quote


class _LinkFindingParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # Other renderers follow links that this one would take for text.
