"""Masking keys, tokens and passwords. To mask what is masked already changes nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any, TypeVar

from memcli.steps import Step
from memcli.text.colours import Uncoloured
from memcli.text.masking.names import secret_kind
from memcli.values import as_text

__all__ = [
    "MASK",
    "Masker",
    "anonymous",
    "masked",
    "masked_title",
    "masked_whole",
    "redact",
    "redact_json",
]

S = TypeVar("S", bound=Step)
T = TypeVar("T")
Masker = Callable[[str], str]

MASK = "[REDACTED]"

_SHORTEST = 6
_LONGEST_NAME = 100
_TASK_START = re.compile(r"(?:\s*+\S){0,240}+\S{0,20000}")
"""What is read of a task to find a secret that begins in its title: twice that, in whole words."""
_LONG_TITLE = 80
"""A title is cut at 120 characters, and then loses its spare white space."""
_REST_OF_A_SECRET = f"{'1' * 64}.{'1' * 40}.{'1' * 8}@"
"""It completes the start of a vendor's key, a JWT or a password in a URL."""
_HOME = re.compile(
    r"""
      (?:(?<![\w.~%-])|(?<=\\[nt])|(?<=[0-9]m))(?:
          (?:/(?:mnt/)?[a-z](?=/Users/))?/(?:home|Users)/[\w.@+-]*\w | /root(?=/)
        | [A-Za-z]:[\\/]{1,2}Users[\\/]{1,2}(?:\w[\w.@-]*(?:\ \w[\w.-]*){1,2}(?=\\)|[\w.@-]*\w)
      )
    | (?<=/)(?:[A-Z]-)?-(?:home|Users)-[^\W_]+  # As Claude Code names a project's folder.
    """,
    re.VERBOSE,
)


def redact(text: str) -> str:
    """Mask what has the shape of a well-known credential, or is introduced as a secret."""
    return text if len(text) < _SHORTEST else _with_masks(text, _secrets(text))


def anonymous(text: str) -> str:
    """Mask secrets, and put `~` for each home folder, whose name is often a person's."""
    return _HOME.sub("~", redact(text))


def redact_json(value: Any, mask: Masker = redact, name: object = None) -> Any:
    """Mask secrets throughout a JSON value. A key such as `password` marks its value as one."""
    try:
        if isinstance(value, dict):
            return _redact_object(value, mask)
        if isinstance(value, list | tuple):
            return _redact_array(value, mask, name)
    except RecursionError:
        return MASK
    if value is None or isinstance(value, bool | float):
        return value
    name = name[-_LONGEST_NAME:] if isinstance(name, str) else ""
    kind = secret_kind(name)
    if isinstance(value, int):
        return MASK if kind == "password" and abs(value) > 999 else value
    text = value if isinstance(value, str) else as_text(value)
    if kind:
        from memcli.text.masking.detect import secret_from

        if (start := secret_from(name, kind, text[: 10 * _LONGEST_NAME])) is not None:
            return text[:start] + MASK
    return mask(text)


def masked(step: S, mask: Masker = redact) -> S:
    """Return a masked copy of a step to show. It lacks `extra`, whose media cannot be masked."""
    return masked_whole(step.unchecked_copy(extra=None), mask)


def masked_whole(record: T, mask: Masker = redact) -> T:
    """Copy a step, an event or another record, with every text and JSON field masked."""
    fields = {k: v for k, v in vars(record).items() if isinstance(v, str | dict)}
    vars(record := copy(record)).update({k: redact_json(v, mask) for k, v in fields.items()})
    return record


def masked_title(title: str, task: str, mask: Masker = redact) -> str:
    """Mask a title, which may have been cut inside a secret.

    It is often the start of the first `task`, which has the rest. Any other long title is read as
    if it went on.
    """

    def start(text: str) -> str:
        return " ".join(text[:2000].replace("\0", " ").split())

    task = found[0] if (found := _TASK_START.match(task)) else task
    if start(task).startswith(title):
        if not (whole := start(mask(task))).startswith(title):
            last = whole.rfind(MASK, 0, len(title) + len(MASK) - 1)  # No mask is cut in two.
            title = whole[: max(len(title), last + len(MASK))].rstrip()
    elif len(title) >= _LONG_TITLE:
        secrets = _secrets(title + _REST_OF_A_SECRET)
        title = _with_masks(title, (span for span in secrets if span[0] < len(title)))
    return mask(title)


def _secrets(text: str) -> Iterator[tuple[int, int]]:
    # Compiling their patterns takes time, and most commands mask nothing.
    from memcli.text.masking.detect import in_known_places, known_keys, named_values

    plain = Uncoloured(text)
    for find in known_keys, in_known_places, named_values:
        yield from (plain.in_original(*span) for span in find(plain.text))
    if plain.text != text:  # A code may be all that parts a key from the word before it.
        yield from known_keys(text)


def _with_masks(text: str, secrets: Iterable[tuple[int, int]]) -> str:
    pieces: list[str] = []
    at = 0
    for start, end in sorted(secrets):
        if start >= at:
            pieces += text[at:start], MASK
        at = max(at, end)
    return "".join([*pieces, text[at:]])


def _redact_object(value: dict[Any, Any], mask: Masker) -> dict[Any, Any]:
    label = value.get("name") or value.get("key") or value.get("Name") or value.get("Key")
    return {
        mask(key) if isinstance(key, str) else key: redact_json(
            item, mask, label if key in ("value", "Value") else key
        )
        for key, item in value.items()
    }


def _redact_array(items: list[Any] | tuple[Any, ...], mask: Masker, name: object) -> list[Any]:
    """Mask a list. It may be a command's words, where an option names the word after it."""
    done: list[Any] = []
    for item in items:
        option = done[-1] if done and isinstance(done[-1], str) and done[-1][:1] == "-" else None
        if option and isinstance(item, str) and isinstance(items[0], str):
            command = f"{items[0][-_LONGEST_NAME:]} {option} '"
            if (line := mask(f"{command}{item}'")).startswith(command) and line.endswith("'"):
                item = line[len(command) : -1]
        done.append(redact_json(item, mask, name))
    return done
