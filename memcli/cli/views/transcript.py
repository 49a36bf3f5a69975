"""A conversation in the terminal or as Markdown, in which stored text stays text."""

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
from memcli.cli.views.table import fit
from memcli.steps import Step
from memcli.text.units import plural

_STYLES = {"asked": "bold blue", "said": "bold green", "aside": "bold dim"}
_LONGEST_WRAPPED = 5_000


def print_dialogue(out: Console, items: Iterable[TranscriptEntry], *, full: bool) -> None:
    speaker = None
    for item in items:
        if isinstance(item, Undone):
            out.print(Text(f"\n{item}", "dim italic"))
            speaker = None
            continue
        now, kind = (item.speaker, item.kind) if isinstance(item, Speech) else (AGENT, "said")
        if now != speaker or kind != "said":
            _heading(out, speaker := now, _STYLES[kind], item.step)
        elif isinstance(item, Speech):
            out.print()
        if isinstance(item, CallEntry):
            _print_call(out, item, full)
        elif kind == "aside" and not full:
            size = plural(item.text.count("\n") + 1, "line")
            _line(out, Text(f"  {size}: {one_line(item.text)}" if item.text else "", "dim"))
        else:
            _indented(out, item.text, "  │ " if kind == "asked" else "  ")


def _heading(out: Console, speaker: str, style: str, step: Step) -> None:
    time = f" · {step.timestamp:%Y-%m-%d %H:%M}" if step.timestamp else ""
    name = one_line(speaker, 40)
    out.print(Text.assemble("\n", (name, style), (f"  step {step.step_number}{time}", "dim")))


def _print_call(out: Console, call: CallEntry, full: bool) -> None:
    step = call.step
    asked = fit(one_line(headline(step)), out.width - len(step.handle) - 3)
    _line(out, Text.assemble("→ ", (step.handle, "cyan"), f" {asked}"))
    if not full:
        _line(out, Text(f"  └ {one_line(call.outcome)}", "red" if call.step.failed else "dim"))
        return
    for section in _call_sections(step):
        out.print(Text(f"  {section.label}", "red" if section.label == "Error" else "dim"))
        _indented(out, section.text, "  │ ")


def _call_sections(call: Step) -> list[Section]:
    """The sections that are not empty. A thought is left out, as it is shown as speech."""
    return [each for each in sections(call) if each.content and each.label != "Thought"]


def _line(out: Console, text: Text) -> None:
    text.plain = fit(text.plain, out.width)
    out.print(text, no_wrap=True)


def _indented(out: Console, text: str, margin: str) -> None:
    """Past Rich, which would take seconds over a megabyte."""
    width = max(out.width - len(margin), 20)
    for line in safe(text).strip("\n").expandtabs(4).split("\n"):
        if len(line) <= width:
            pieces = [line]
        elif len(line) <= _LONGEST_WRAPPED:
            pieces = textwrap.wrap(line, width, break_on_hyphens=False)
        else:
            pieces = [line[at : at + width] for at in range(0, len(line), width)]
        out.file.writelines(f"{margin}{piece}".rstrip() + "\n" for piece in pieces)


_LONGEST_PARSED = 100_000
_ACTIVE = {"html_block", "html_inline", "image"}
_OTHER_SCHEME = re.compile(r"(?i)(?!https?:)[^/?#]*:")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # Other renderers follow links that this one would take for text.


def markdown(title: str, items: Iterable[TranscriptEntry]) -> Iterator[str]:
    yield f"# {_inline(title, 120)}\n"
    parser, speaker = _Parser(), None
    for item in items:
        if isinstance(item, Undone):
            yield f"\n*{item}*\n"
        elif isinstance(item, CallEntry):
            if speaker != AGENT:
                yield f"\n## {(speaker := AGENT)}\n"
            yield _call(item)
        elif item.kind == "aside":
            yield _folded(f"{item.speaker}, step {item.step.step_number}", _fenced(item.text))
        else:
            if item.speaker != speaker or item.kind == "asked":
                yield f"\n## {_inline(speaker := item.speaker, 40)}\n"
            yield f"\n{_quoted(item.text, parser)}"


def _call(call: CallEntry) -> str:
    step = call.step
    summary = f"{step.handle} {one_line(headline(step), 100)} → {one_line(call.outcome, 100)}"
    body = "\n".join(f"{each.label}\n\n{_fenced(each.text)}" for each in _call_sections(step))
    return _folded(summary, body)


def _folded(summary: str, body: str) -> str:
    return f"\n<details>\n<summary>{html.escape(summary, False)}</summary>\n\n{body}\n</details>\n"


def _inline(text: str, limit: int) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~$]", r"\\\g<0>", one_line(text, limit))


def _fenced(text: str) -> str:
    text = safe(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}\n"


def _quoted(text: str, parser: MarkdownIt) -> str:
    """Agents write Markdown, which keeps its look unless it would reach outside its quote."""
    quote = "".join(f"> {line}".rstrip() + "\n" for line in safe(text).strip("\n").split("\n"))
    if len(quote) > _LONGEST_PARSED:
        return _fenced(text)
    found: dict[str, Any] = {}
    tokens = [t for block in parser.parse(quote, found) for t in (block, *(block.children or ()))]
    is_active = any(
        each.type in _ACTIVE or _OTHER_SCHEME.match(str(each.attrs.get("href", "")))
        for each in tokens
    )
    return _fenced(text) if is_active or found.get("references") else quote
