"""What a call asked for, in a few words."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memcli.calls import arguments, shell
from memcli.calls.arguments import Arguments
from memcli.calls.effects import PATCH_FILE
from memcli.calls.inner import inner_calls
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step
from memcli.text.shorten import clip
from memcli.values import to_json

_DIFF_FILE = re.compile(r"^\+\+\+ b/(.+)", re.M)
_LONG_PATH = re.compile(r"(?<![\w:/.~*}-])(?:/[\w.@+-]+){2,}((?:/[\w.@+-]+){3})")
_READ = 2_000


def gist(step: Step) -> str:
    """What a step says or asks. For a tool call, its telling arguments, or else all of them."""
    if not isinstance(step, ActionStep):
        return step.text
    return _asked(step) or (to_json(step.tool_args)[:_READ] if step.tool_args else "")


def headline(step: Step) -> str:
    """Who a step is from or for, and its gist."""
    who = getattr(step, "peer", None) or getattr(step, "speaker", None)
    return f"{who} {gist(step)}" if who else gist(step)


def describe(step: Outgoing, width: int = 80) -> str:
    """A call's headline for a model, on one line of about `width` characters."""
    if isinstance(step, DelegationStep):
        name, words = f"ask {clip(step.peer or 'agent', 40)}", step.request
    else:
        name, words = clip(step.tool_name, 60) or "tool", _asked(step)
    words = short_paths(words.lstrip()[: max(_READ, width * 9)])
    return f"{name} {clip(words, max(width - len(name) - 1, 20))}".rstrip()


def short_paths(text: str) -> str:
    """Long absolute paths cut to their last three parts."""
    return _LONG_PATH.sub(r"…\1", text)


def _asked(call: ActionStep) -> str:
    return "; ".join(filter(None, (_telling(args) for _, args in inner_calls(call).calls)))


def _telling(args: Arguments) -> str:
    """The arguments that tell one call from another, without contents of files or settings."""
    command = arguments.text(args, arguments.COMMAND + arguments.CODE)
    pattern = arguments.text(args, arguments.PATTERN)
    path = arguments.text(args, (*arguments.PATH, "url"))
    patch = (arguments.text(args, arguments.PATCH) or command)[:200_000]
    if files := [name for _, name in PATCH_FILE.findall(patch)] or _DIFF_FILE.findall(patch):
        parts = list(dict.fromkeys(files))
    elif command or path or (pattern and "pattern" in args):
        quoted = f'"{clip(pattern, 50)}"' if pattern and (path or "pattern" in args) else pattern
        parts = [shell.abridged(command[:_READ]), quoted, path and path + _line_range(args)]
    else:
        parts = list(_named(args))
    return short_paths(" ".join(filter(None, parts)))


def _line_range(args: Arguments) -> str:
    first, last = arguments.line_range(args) or (1, None)
    return f":{first}-{last or ''}" if first > 1 or last else ""


def _named(args: Arguments) -> Iterator[str]:
    """The arguments of a tool of no known kind: short values first, as those tell calls apart."""
    later = []
    for key, value in list(args.items())[:20]:
        if value in (None, "", [], {}) or arguments.UNTELLING.fullmatch(key[:60]):
            continue
        text = value if isinstance(value, str) else to_json(value)
        if arguments.BULKY.fullmatch(key) and (len(text) > 200 or "\n" in text):
            continue
        label = "" if len(args) == 1 else f"{key}="
        if len(text) <= 40:
            yield label + text
        elif isinstance(value, str) or len(text) <= 120:
            later.append(label + text[:_READ])
    yield from later
