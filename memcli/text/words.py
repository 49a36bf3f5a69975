"""The words of a step, as the search index and its queries both see them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import compress, groupby
from operator import ne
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
_CODE_ESCAPE = re.compile(r"\\[ux0]")
_ESCAPED_SPACE = re.compile(r"\\([nrt][A-Za-z0-9]*)")
_INNER_CAPITAL = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]*")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LONGEST_NAME = 80  # Beyond this it is encoded data, whose parts mean nothing.
# The space that it begins with makes it twice as fast as a look behind would.
_ASCII_INNER_CAPITAL = re.compile(rb" ([A-Za-z0-9][a-z0-9]{0,79}+[A-Z][A-Za-z0-9]{0,78}+)(?![^ ])")
_PUNCTUATION_AS_SPACE = bytes(
    byte if byte > 127 or chr(byte).isalnum() or byte == ord("\n") else ord(" ")
    for byte in range(256)
)
_SPLIT_AT_ONCE = 200_000
_BYTES_STRETCH = re.compile(rb".{1,%d}\S*" % _SPLIT_AT_ONCE, re.DOTALL)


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
    return readable(_asked(step))


def content(step: Step) -> str:
    """Return all of a step that is searched, except its `party`."""
    return " · ".join(filter(None, map(readable, texts(step))))


def texts(step: Step) -> list[str]:
    """Return the texts that make up a step's `content`, as they are stored."""
    if not isinstance(step, Exchange):
        return [_asked(step)]
    thought, task_id = getattr(step, "thought", None), getattr(step, "task_id", None)
    return [text for text in (_asked(step), step.result, thought, task_id) if text]


def _asked(step: Step) -> str:
    if isinstance(step, ActionStep):
        return " ".join(map(str, leaves(step.tool_args, keys=True)))
    return step.text


def readable(text: str) -> str:
    """Return a text on one line, without terminal codes or control characters."""
    return within_limit(_readable, text)


def _readable(text: str) -> str:
    text = _decoded(text)
    text = text if text.isprintable() else _UNPRINTABLE.sub(" ", text)
    return " ".join(filter(None, (" ".join(each.split()) for each in stretches(text))))


def _decoded(text: str) -> str:
    """Return a text without terminal codes, and with escaped characters as themselves."""
    if "\x1b" not in text and not ("\\" in text and _CODE_ESCAPE.search(text)):
        return text
    return _ESCAPED_CHARACTER.sub(lambda found: chr(int(found[1], 16)), without_codes(text))


def split(text: str) -> Words:
    """Put a space wherever a reader sees a word break. `text` must have been through `readable`."""
    text, wholes = _unescaped(text)

    def at_humps(found: re.Match[str]) -> str:
        if (parts := _at_humps(found[0])) != found[0]:
            wholes[found[0]] = None
        return parts

    text = _INNER_CAPITAL.sub(at_humps, text)
    if not text.isascii():
        text = UNSPACED.sub(
            lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFKC", text)
        )
    return Words(text, " ".join(wholes))


def split_stored(texts: Iterable[str]) -> tuple[bytes, bytes]:
    """Return the words that `readable` and `split` would give, in UTF-8 and several times faster.

    Punctuation may be left out, and the wholes come in another order.
    """
    parts: list[bytes] = []
    wholes: dict[bytes, None] = {}
    for text in texts:
        text, escaped = _unescaped(within_limit(_decoded, text))
        wholes |= dict.fromkeys(map(str.encode, escaped))
        # Claude Code puts an arrow in each line of a file that is otherwise ASCII.
        data = text.encode(errors="replace").replace("→".encode(), b" ")
        for lines in _by_script(data.translate(_PUNCTUATION_AS_SPACE)):
            if lines.isascii():
                pieces = _ASCII_INNER_CAPITAL.split(b" " + lines.replace(b"\n", b" "))
                names = pieces[1::2]
                pieces[1::2] = map(_ascii_at_humps, names)
                parts.append(b" ".join(pieces))
                wholes |= dict.fromkeys(compress(names, map(ne, names, pieces[1::2])))
            else:
                found = split(_readable(lines.decode()))
                parts.append(found.text.encode())
                wholes |= dict.fromkeys(found.wholes.encode().split())
    return b" ".join(parts), b" ".join(wholes)


def _by_script(data: bytes) -> Iterator[bytes]:
    """Yield a text in short runs of lines, of which either all or none are ASCII."""
    if data.isascii() and len(data) <= _SPLIT_AT_ONCE:
        yield data
        return
    for stretch in _BYTES_STRETCH.finditer(data):
        for _, lines in groupby(stretch[0].split(b"\n"), bytes.isascii):
            yield b" ".join(lines)


def _unescaped(text: str) -> tuple[str, dict[str, None]]:
    """Return a text with spaces for escaped ones, and the words that those may have begun."""
    wholes: dict[str, None] = {}

    def unescape(found: re.Match[str]) -> str:
        wholes[found[1]] = None  # In `C:\temp` it was no tab.
        return f" {found[1][1:]}"

    return _ESCAPED_SPACE.sub(unescape, text) if "\\" in text else text, wholes


def _at_humps(name: str) -> str:
    return _HUMP.sub(" ", name) if len(name) <= _LONGEST_NAME else name


@lru_cache(50_000)
def _ascii_at_humps(name: bytes) -> bytes:
    return _at_humps(name.decode()).encode()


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
