"""Telling a user's own words from what a harness put in the user's turn."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from memcli.messages.content import BRIEF_START
from memcli.messages.fields import tagged

Author = Literal["user", "system", "harness"]

_INSTRUCTION_TAGS = ("user_instructions", "environment_context", "permissions instructions")
_NOTICE_TAGS = (
    "bash-input",
    "bash-stderr",
    "bash-stdout",
    "ide_diagnostics",
    "ide_opened_file",
    "ide_selection",
    "local-command-stderr",
    "local-command-stdout",
    "mode_notice",
    "session_context",
    "skill",
    "subagent_notification",
    "system-reminder",
    "task-notification",
    "turn_aborted",
    "user-memory-input",
    "user-prompt-submit-hook",
    "user_action",
    "user_shell_command",
)
_OPENING_TAG = re.compile(rf"\s*<({'|'.join(_INSTRUCTION_TAGS + _NOTICE_TAGS)})>")
_REMINDER = "<system-reminder>"
_INSTRUCTION_STARTS = ("# AGENTS.md instructions",)
_NOTICE_STARTS = ("[Request interrupted by user", "Warning: apply_patch was requested via")
_HOOK_PREFIX = len(BRIEF_START) + 60
"""How far into a text a brief may begin. A client may name the hook before it."""
_COMMAND_STARTS = ("<command-name>", "<command-message>")
_EMPTY_STARTS = ("<local-command-caveat>", "Caveat: The messages below were generated")
_REJECTED = re.compile(
    r"\s*(?:<tool_use_error>|Error: )?(?:The user (?:doesn.t|does not) want to (?:proceed|take)"
    r"|(?:The )?user rejected|Permission for this tool use was denied\. The tool use was rejected"
    r"|The agent proposed a plan that was rejected)",
    re.IGNORECASE,
)
_FEEDBACK = re.compile(
    r"\buser(?: said|'s feedback| provided the following [\w ]+):", re.IGNORECASE
)
_AFTER_FEEDBACK = re.compile(
    r"\n\nNote: The user's next message|</tool_use_error>|<system-reminder>"
)
_NOT_TYPED = "The user wants to clarify these questions"


def rejection(error: str) -> str | None:
    """The user's words in the error of a rejected call, perhaps "". None for any other error."""
    if not _REJECTED.match(error) or "stopped while running, not refused" in error:
        return None
    # A rejected plan is quoted, and may hold any words.
    if not (said := _FEEDBACK.search(error.partition("Rejected plan:")[0])):
        return ""
    words = _AFTER_FEEDBACK.split(error[said.end() :], maxsplit=1)[0].strip()
    return "" if words.startswith(_NOT_TYPED) else words


def split_by_author(text: str) -> Iterator[tuple[Author, str]]:
    """The parts of a user turn's text, each with its author. Boilerplate is left out."""
    position = 0
    while opening := _OPENING_TAG.match(text, position):
        closing = f"</{opening[1]}>"
        end = text.find(closing, position)
        if end < 0:
            break
        author: Author = "system" if opening[1] in _INSTRUCTION_TAGS else "harness"
        yield author, text[position : end + len(closing)].lstrip()
        position = end + len(closing)
    yield from _untagged(text[position:].lstrip() if position else text)


def _untagged(text: str) -> Iterator[tuple[Author, str]]:
    bare = text.strip()
    if not bare or bare.startswith(_EMPTY_STARTS):
        return
    if bare.startswith(_COMMAND_STARTS):
        if arguments := tagged(bare, "command-args"):
            yield "harness", f"{tagged(bare, 'command-name') or ''} {arguments}"
    elif bare.startswith(_INSTRUCTION_STARTS):
        yield "system", text
    elif bare.startswith(_NOTICE_STARTS) or BRIEF_START in bare[:_HOOK_PREFIX]:
        yield "harness", text
    elif bare.endswith("</system-reminder>") and (start := text.find(_REMINDER)) > 0:
        yield "user", text[:start].rstrip()
        yield "harness", text[start:]
    else:
        yield "user", text
