"""Which failed calls are still open problems."""

from __future__ import annotations

import re
from collections.abc import Sequence

from memcli.calls import shell, tools
from memcli.calls.effects import ParsedCall
from memcli.calls.results import body
from memcli.steps import ActionStep, Step

_LONGEST_DETOUR = 20
"""An agent that makes this many calls without trying again has gone another way."""
_SAYS_NOTHING = re.compile(r"(?i)(?:exit code \d+|sibling tool call errored|\W)*")
_PLUMBING = frozenset(("cd", "echo", "export", "head", "tail", "grep", "tee", "cat", "wc", "sleep"))


def open_failures(steps: Sequence[Step]) -> list[ActionStep]:
    """The failed calls that are still open after these steps, oldest first.

    A failure is open if it is recent, tried to build, test or change something, and said what went
    wrong. Nothing since may have settled it: another try, an edit of a file that it names, or
    other work that the user asked for. A call that was refused did not fail.
    """
    calls = [step for step in steps if isinstance(step, ActionStep)][-_LONGEST_DETOUR:]
    found: list[ActionStep] = []
    tried, edited, last_write = set[tuple[str, ...]](), set[str](), 0
    asked = [step.step_number for step in steps if step.kind == "task"]
    for call in reversed(calls):
        if call.state not in ("completed", "failed"):
            continue
        parsed, keys = ParsedCall(call), attempt_keys(call)
        is_write = parsed.certain.access == "write"
        if call.state == "failed" and is_write and not _SAYS_NOTHING.fullmatch(body(call.result)):
            moved_on = any(call.step_number < number < last_write for number in asked)
            if not (moved_on or keys & tried or any(name in call.result for name in edited)):
                found.append(call)
        tried |= keys
        if call.state == "completed" and is_write:
            last_write = max(last_write, call.step_number)
            edited.update(map(base_name, parsed.likely.written))
    return found[::-1]


def attempt_keys(call: ActionStep) -> set[tuple[str, ...]]:
    """What a call tries. Another try shares a key, though it has other options or other lines."""
    parsed = ParsedCall(call)
    keys: set[tuple[str, ...]] = {(path,) for path in parsed.likely.written}
    for _, args in parsed.calls:
        for stage in shell.parse(tools.text(args, tools.COMMAND)[:20_000]).likely_stages:
            words = [word for word in stage.words if not word.startswith("-")]
            if words and words[0] not in _PLUMBING:
                keys.add(tuple(words[: 3 if "run" in words[:2] else 2]))
    return keys or {("tool", call.tool_name)}


def base_name(path: str) -> str:
    """A file's name, from a path of any system."""
    return re.split(r"[/\\]", path)[-1]
