"""Telling a user's own words from what a harness put in the user's turn."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from memcli.wire.content import tagged

Voice = Literal["user", "system", "harness"]

_STANDING = ("user_instructions", "environment_context", "permissions instructions")
_NOTICES = (
    "bash-input",
    "bash-stderr",
    "bash-stdout",
    "ide_diagnostics",
    "ide_opened_file",
    "ide_selection",
    "local-command-stderr",
    "local-command-stdout",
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
_OPENING_TAG = re.compile(rf"\s*<({'|'.join(_STANDING + _NOTICES)})>")
_REMINDER = "<system-reminder>"
_STANDING_STARTS = ("# AGENTS.md instructions",)
_NOTICE_STARTS = ("[Request interrupted by user", "Warning: apply_patch was requested via")
_COMMAND_STARTS = ("<command-name>", "<command-message>")
_EMPTY_STARTS = ("<local-command-caveat>", "Caveat: The messages below were generated")


def voices(text: str) -> Iterator[tuple[Voice, str]]:
    """The parts of a user turn's text, each with whose it is. Mere filler is left out."""
    position = 0
    while opening := _OPENING_TAG.match(text, position):
        closing = f"</{opening[1]}>"
        end = text.find(closing, position)
        if end < 0:
            break
        voice: Voice = "system" if opening[1] in _STANDING else "harness"
        yield voice, text[position : end + len(closing)].lstrip()
        position = end + len(closing)
    yield from _untagged(text[position:].lstrip() if position else text)


def _untagged(text: str) -> Iterator[tuple[Voice, str]]:
    bare = text.strip()
    if not bare or bare.startswith(_EMPTY_STARTS):
        return
    if bare.startswith(_COMMAND_STARTS):
        if arguments := tagged(bare, "command-args"):
            yield "harness", f"{tagged(bare, 'command-name') or ''} {arguments}"
    elif bare.startswith(_STANDING_STARTS):
        yield "system", text
    elif bare.startswith(_NOTICE_STARTS):
        yield "harness", text
    elif bare.endswith("</system-reminder>") and (start := text.find(_REMINDER)) > 0:
        yield "user", text[:start].rstrip()
        yield "harness", text[start:]
    else:
        yield "user", text
