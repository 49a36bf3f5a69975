"""The words of a step, as the search index and its queries both see them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from memcli.steps import ActionStep, Exchange, Step
from memcli.text.colours import without_codes
from memcli.text.shorten import stretches, within_limit

UNSPACED = re.compile(
    "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f]+"
)
"""Scripts whose words no space sets apart. Each of their characters is indexed as a word."""

FILLER = frozenset(
    """a an and are as at be been but by for from had has have i in is it its of on or our s so that
    the their there these they this those to was we were which will with you""".split()  # noqa: SIM905
)
"""English words that can be left out when two sentences are compared."""
STOP_WORDS = FILLER | frozenset(
    """about after all also am any before being both can could did do does doing during having he
    her hers him his how if into many may me might much my no not she should some t than them then
    us what when where while who whom whose why would your""".split()  # noqa: SIM905
)
"""Those that a search leaves out. Some, such as "not", do change what a sentence says."""

_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ing|ie[sd]|e[sd]|ly|[esy])$")
_UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_ESCAPED_CHARACTER = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})")
_ESCAPED_SPACE = re.compile(r"\\([nrt][A-Za-z0-9]*)")
_INNER_CAPITAL = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]*")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LONGEST_NAME = 80  # Beyond this it is encoded data, whose parts mean nothing.


class Words(NamedTuple):
    """A text prepared for the search index."""

    text: str
    """The text with `getUser` as `get User`, so that its parts are found, and found in order."""
    wholes: str
    """The words that were taken apart for `text`."""


def party(step: Step) -> str:
    """Return the tool, peer or speaker of a step as it is searched, or an empty text."""
    return readable(step.who or "")


def request(step: Step) -> str:
    """Return what a step says or asks. Arguments are given without JSON's quoting."""
    if isinstance(step, ActionStep):
        return readable(" ".join(map(str, leaves(step.tool_args, keys=True))))
    return readable(step.text)


def content(step: Step) -> str:
    """Return all of a step that is searched, except its `party`."""
    if not isinstance(step, Exchange):
        return request(step)
    thought, task_id = getattr(step, "thought", None), getattr(step, "task_id", None)
    rest = (readable(text) for text in (step.result, thought, task_id) if text)
    return " · ".join(filter(None, (request(step), *rest)))


def readable(text: str) -> str:
    """Return a text on one line, without terminal codes or control characters."""
    return within_limit(_readable, text)


def _readable(text: str) -> str:
    if "\x1b" in text or "\\" in text:
        text = without_codes(text)
        text = _ESCAPED_CHARACTER.sub(lambda found: chr(int(found[1], 16)), text)
    text = text if text.isprintable() else _UNPRINTABLE.sub(" ", text)
    return " ".join(filter(None, (" ".join(each.split()) for each in stretches(text))))


def split(text: str) -> Words:
    """Put a space wherever a reader sees a word break. `text` must have been through `readable`."""
    wholes: dict[str, None] = {}

    def unescape(found: re.Match[str]) -> str:
        wholes[found[1]] = None  # In `C:\temp` it was no tab.
        return f" {found[1][1:]}"

    def at_humps(found: re.Match[str]) -> str:
        parts = _HUMP.sub(" ", found[0]) if len(found[0]) <= _LONGEST_NAME else found[0]
        if parts != found[0]:
            wholes[found[0]] = None
        return parts

    text = _INNER_CAPITAL.sub(at_humps, _ESCAPED_SPACE.sub(unescape, text))
    if not text.isascii():
        text = UNSPACED.sub(
            lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text)
        )
    return Words(text, " ".join(wholes))


def stem(word: str) -> str:
    """Cut the ending off a lower-case English word: `policy` and `policies` give `polic`."""
    return _ENDING.sub("", word)


def leaves(arguments: object, *, keys: bool = False) -> Iterator[object]:
    """Yield the values in nested lists and dicts, in order. With `keys`, each after its `key:`."""
    waiting = [arguments]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            for name, each in reversed(value.items()):
                waiting += (each, f"{name}:") if keys else (each,)
        elif isinstance(value, list):
            waiting += reversed(value)
        else:
            yield value
