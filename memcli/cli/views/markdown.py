"""A conversation as Markdown, in which no stored text can add HTML, an image or a heading."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from markdown_it import MarkdownIt

from memcli.analysis.transcript import AGENT, Call, Item, Undone
from memcli.calls.describe import headline
from memcli.cli.output import one_line, safe
from memcli.cli.views.tasks import sections

_LONGEST_PARSED = 100_000
_ACTIVE = {"html_block", "html_inline", "image"}
_OTHER_SCHEME = re.compile(r"(?i)(?!https?:)[^/?#]*:")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # Other renderers follow links that this one would take for text.


def markdown(title: str, items: Iterable[Item]) -> Iterator[str]:
    yield f"# {_inline(title, 120)}\n"
    parser, speaker = _Parser(), None
    for item in items:
        if isinstance(item, Undone):
            yield f"\n*{item}*\n"
        elif isinstance(item, Call):
            if speaker != AGENT:
                yield f"\n## {(speaker := AGENT)}\n"
            yield _call(item)
        elif item.kind == "aside":
            yield _folded(f"{item.speaker}, step {item.step.step_number}", _fenced(item.text))
        else:
            if item.speaker != speaker or item.kind == "asked":
                yield f"\n## {_inline(speaker := item.speaker, 40)}\n"
            yield f"\n{_quoted(item.text, parser)}"


def _call(call: Call) -> str:
    step = call.step
    summary = f"{step.handle} {one_line(headline(step), 100)} → {one_line(call.outcome, 100)}"
    named = ((name, body) for name, body in sections(step).items() if name != "Thought")
    return _folded(summary, "\n".join(f"{name}\n\n{_fenced(body)}" for name, body in named if body))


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
