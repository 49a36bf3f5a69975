"""Telling a user's own words from what other programs put in the user's turn.

This goes by the text alone. A reader whose records state their origin goes by that first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from memcli.messages.content import BRIEF_START, HANDOFF_END, HANDOFF_START, OPENING_START
from memcli.messages.fields import tagged

Part = tuple[str, str]
"""An author and a text. The author is `user`, `system`, `harness`, or `agent` with a name."""

_INSTRUCTION_TAGS = ("user_instructions", "environment_context", "permissions instructions")
_AGENT_TAGS = ("agent-message", "cross-session-message", "teammate-message")
_NOTICE_TAGS = (
    "bash-input",
    "bash-stderr",
    "bash-stdout",
    "codex_internal_context",
    "goal_context",
    "hook_prompt",
    "ide_diagnostics",
    "ide_opened_file",
    "ide_selection",
    "in-app-browser-context",
    "local-command-stderr",
    "local-command-stdout",
    "mode_notice",
    "recommended_plugins",
    "scheduled-task",
    "session_context",
    "skill",
    "subagent_notification",
    "system-instruction",
    "system-reminder",
    "system_instruction",
    "task-notification",
    "turn_aborted",
    "user-memory-input",
    "user-prompt-submit-hook",
    "user_action",
    "user_shell_command",
)
_OPENING_TAG = re.compile(
    rf"\s*(?:Another Claude session sent a message[^\n<]*\s*)?"
    rf"<({'|'.join(_INSTRUCTION_TAGS + _AGENT_TAGS + _NOTICE_TAGS)})( [^<>]*)?>"
)
_SENDER = re.compile(r' (?:teammate_id|from)="([^"\n]{1,80})"')
_NEXT_LINE = re.compile(r"(?:\n[^\n<].*)?")
"""The line under a notification, which says where the output is."""
_REMINDER = "<system-reminder>"
_INSTRUCTION_STARTS = ("# AGENTS.md instructions",)
_NOTICE_STARTS = (
    "[Request interrupted by user",
    "[SYSTEM NOTIFICATION - NOT USER INPUT]",
    "Stop hook feedback:",
    "Warning: apply_patch was requested via",
)
_EDITOR_CONTEXT = re.compile(
    r"\s*# (?:Context from my IDE setup|Files mentioned by the user|In app browser|Selected text):"
    r".*\n## My request(?: for Codex)?:",
    re.DOTALL,
)
"""What Codex's editors put before a request. A selection may hold the last heading too."""
_HOOK_PREFIX = len(BRIEF_START) + 60
"""How far into a text a brief may begin. A client may name the hook before it."""
_HANDOFF = re.compile(
    rf"(?ms)^{re.escape(HANDOFF_START)}.*?(?:^{re.escape(HANDOFF_END)}|\Z)",
)
COMMAND_STARTS = ("<command-name>", "<command-message>")
_FOR_THE_CLIENT = re.compile(
    r"/(?:add-dir|agents|autocompact|branch|btw|clear|color|compact|config|context|copy|effort"
    r"|export|fast|login|mcp|model|output-style|permissions|plugins?|rename|resume|theme)(?:\s|$)"
)
"""Commands whose arguments ask nothing of the agent. Those of `/compact` are for one summary."""
_EMPTY_STARTS = ("<local-command-caveat>", "Caveat: The messages below were generated")


def split_by_author(text: str) -> Iterator[Part]:
    """The parts of a user turn's text, each with its author. Boilerplate is left out."""
    position, rest = 0, "user"
    while opening := _OPENING_TAG.match(text, position):
        tag, closing = opening[1], f"</{opening[1]}>"
        if (end := text.find(closing, position)) < 0:
            break
        end += len(closing)
        if tag == "task-notification" and (line := _NEXT_LINE.match(text, end)):
            end = line.end()
        if tag in _AGENT_TAGS:
            sender = _SENDER.search(opening[2] or "")
            author = f"agent {sender[1]}" if sender else "agent"
            rest = "harness"  # It goes on with advice on how to treat such messages.
        else:
            author = "system" if tag in _INSTRUCTION_TAGS else "harness"
        yield author, text[position:end].lstrip()
        position = end
    for author, part in _untagged(text[position:].lstrip() if position else text):
        yield rest if author == "user" else author, part


def _untagged(text: str) -> Iterator[Part]:
    bare = text.strip()
    if not bare or bare.startswith(_EMPTY_STARTS):
        return
    if bare.startswith(COMMAND_STARTS):
        yield from _command(bare)
    elif bare.startswith(_INSTRUCTION_STARTS):
        yield "system", text
    elif HANDOFF_START in text and (handoff := _HANDOFF.search(text)):
        yield "harness", handoff[0]
        yield from _untagged(_HANDOFF.sub("", text).strip())
    elif (
        bare.startswith(_NOTICE_STARTS)
        or bare == HANDOFF_END  # The prompt that sets Codex going on a handoff.
        or any(start in bare[:_HOOK_PREFIX] for start in (BRIEF_START, OPENING_START))
        or bare.split(maxsplit=1)[0] == "/compact"
    ):
        yield "harness", text
    elif context := _EDITOR_CONTEXT.match(text):
        yield "harness", context[0].lstrip()
        if request := text[context.end() :].strip():
            yield "user", request
    elif bare.endswith("</system-reminder>") and (start := text.find(_REMINDER)) > 0:
        yield "user", text[:start].rstrip()
        yield "harness", text[start:]
    else:
        yield "user", text


def _command(text: str) -> Iterator[Part]:
    """A slash command as it was typed. One that the client runs by itself needs arguments."""
    name, arguments = tagged(text, "command-name") or "", tagged(text, "command-args") or ""
    typed = f"{name} {arguments}".strip()
    is_request = name.startswith("/") and not _FOR_THE_CLIENT.match(typed)
    if arguments or (is_request and text.startswith("<command-message>")):
        yield "user" if is_request else "harness", typed
