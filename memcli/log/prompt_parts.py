"""The named parts of a fixed prompt, as a log keeps them: sizes and names, but not their text.

They are the text of a mark, one part to a line, as in `instructions 812 /shop/CLAUDE.md`.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Literal, get_args

PartKind = Literal["tools", "system", "mcp", "agents", "skills", "instructions"]
PART_KINDS: tuple[PartKind, ...] = get_args(PartKind)
"""In about the order that they have in a prompt."""

PromptParts = Counter[tuple[str, str]]
"""Estimated tokens, by kind and name. Only MCP servers and files of instructions have a name."""

MCP_SERVER = re.compile(r"\bmcp__([\w-]+?)(?:__|(?![\w-]))")
"""The server in the name of a tool or a namespace, as in `mcp__weather__forecast`."""

_LINE = re.compile(rf"^({'|'.join(PART_KINDS)}) ([0-9]{{1,9}})(?: (.+))?$", re.MULTILINE)


def server_name(configured: str) -> str:
    """A server's name as its tools have it: `claude.ai Linear` is `claude_ai_Linear`."""
    return re.sub(r"[^\w-]", "_", configured)


def parts_text(parts: PromptParts) -> str:
    lines = (f"{kind} {tokens} {name}" for (kind, name), tokens in parts.items())
    return "\n".join(" ".join(line.split()) for line in lines)


def parse_parts(text: str) -> PromptParts:
    parts = PromptParts()
    for kind, tokens, name in _LINE.findall(text):
        parts[kind, name] += int(tokens)
    return parts
