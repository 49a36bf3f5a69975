"""Finding the named parts of a fixed prompt in what Claude Code and Codex record.

Sizes are estimated, since loading a vocabulary would take longer than most imports do.
"""

from __future__ import annotations

import re
from typing import Any

from memcli.log.prompt_parts import MCP_SERVER, PromptParts, server_name
from memcli.messages.deferred import loaded_tools
from memcli.messages.fields import Json, dig, listed, objects, tagged, word
from memcli.text.tokens import estimate
from memcli.values import as_text, to_json

_AGENTS_MD = re.compile(r"\s*# AGENTS\.md instructions(?: for (.+))?")
_PROJECT_DOC = "\n--- project-doc ---\n"


def parts_of_request(system: str, tools: Any) -> PromptParts:
    """The parts of a request's system prompt and tool definitions. Deferred tools are not sent."""
    parts = PromptParts({("system", ""): estimate(system)})
    for tool in objects(loaded_tools(tools, ())):
        parts[_owner(as_text(tool.get("name")))] += estimate(to_json(tool))
    return +parts


def parts_of_attachment(attachment: Any) -> PromptParts:
    """The parts that one of Claude Code's attachments adds to the conversation."""
    texts: list[tuple[tuple[str, str], Any]] = []
    match word(dig(attachment, "type")):
        case "instructions":
            texts = [_file(each) for each in objects(attachment.get("files"))]
        case "nested_memory":
            texts = [_file(each) for each in objects([attachment.get("content")])]
        case "skill_listing":
            texts = [(("skills", ""), attachment.get("content"))]
        case "agent_listing_delta":
            texts = [(("agents", ""), line) for line in listed(attachment.get("addedLines"))]
        case "deferred_tools_delta":
            tools = map(as_text, listed(attachment.get("addedLines")))
            texts = [(_owner(tool), tool) for tool in tools if MCP_SERVER.match(tool)]
        case "mcp_instructions_delta":
            names, blocks = (listed(attachment.get(key)) for key in ("addedNames", "addedBlocks"))
            servers = (("mcp", server_name(as_text(name))) for name in names)
            texts = list(zip(servers, blocks, strict=False))
    parts = PromptParts()
    for part, text in texts:
        parts[part] += estimate(f"{as_text(text)}\n") if text else 0
    return +parts


def parts_of_instructions(text: str) -> PromptParts:
    """The named parts among Codex's standing instructions. Most system prompts have none."""
    parts = PromptParts()
    if heading := _AGENTS_MD.match(text):
        # The user's own file comes first. The project's follow, with nothing to tell them apart.
        personal, _, project = text.rpartition(_PROJECT_DOC)
        parts["instructions", "AGENTS.md in Codex's home"] = estimate(personal)
        name = f"AGENTS.md for {heading[1]}" if heading[1] else "AGENTS.md"
        parts["instructions", name] = estimate(project)
    else:
        parts["skills", ""] = estimate(tagged(text, "skills_instructions") or "")
        for line in (tagged(text, "tools") or "").splitlines():
            if server := MCP_SERVER.match(line.removeprefix("- ")):
                parts["mcp", server[1]] += estimate(line)
    return +parts


def with_the_rest(parts: PromptParts, text: str) -> PromptParts:
    """Some parts of a text, with what is left of it as part of the system prompt."""
    return parts + PromptParts({("system", ""): max(estimate(text) - parts.total(), 0)})


def _owner(tool: str) -> tuple[str, str]:
    server = MCP_SERVER.match(tool)
    return ("mcp", server[1]) if server else ("tools", "")


def _file(file: Json) -> tuple[tuple[str, str], Any]:
    return ("instructions", as_text(file.get("path"))), file.get("content")
