"""What came of a call, read from the shape of its result."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from memcli.calls.descriptions import short_paths
from memcli.calls.harness import unwrap, without_notes
from memcli.text.colours import uncoloured
from memcli.text.shorten import clip, error_lines
from memcli.text.units import plural

_WINDOW = 6_000
_LARGEST_JSON = 300_000
_SHORT = 120

_CONFIRMATION = re.compile(
    r"Success\. Updated the following|File created successfully at|Applied \d+ edits? to"
    r"|The file \S+ has been (?:updated|edited)|Todos have been modified"
)
_NUMBERED = re.compile(r"^ {0,8}\d+(?:→|\t)", re.M)
_DEFINITION = re.compile(
    r"^[ \t]{0,8}(?:(?:export|pub|async|public|default|abstract) ){0,3}"
    r"(?:def|class|func|fn|function|type|struct|interface|enum|trait) (?:\([^)\n]*\) )?"
    r"(\w+)(?= ?[(:{<\[=]| struct| interface| extends| implements)",
    re.M,
)
_DIFF_FILE = re.compile(r"^\+\+\+ (?:b/)?(\S+)", re.M)
_MATCH = re.compile(r"^([\w./@+-]+\.\w+):\d+[:-]", re.M)
_ENTRY = re.compile(r"^(?:[-dl][-rwxsStT]{9}.* |[ -]{0,40})(\S*\w\S*)$", re.M)
_VERDICT = re.compile(r"\b\d+ (?:passed|passing|failed|tests?|files? changed)\b|^(?:Plan|Tests):")
_VALUE = re.compile(
    r"""(?<![\w./-])(?:
        (?P<address>arn:[\w:/.@+=*-]+ | [a-z][a-z0-9]{1,9}://[^\s"'<>)\]\\]+)
      | (?P<id>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | [A-Z]{2,8}-\d+\b
          | (?:[a-z]{1,12}[-_])?(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,64}\b)
      | (?P<version>v?\d+(?:\.\d+){2,3}(?:[-+:]\w[\w.]*)?)
      | (?P<path>[\w.~@+-]*(?:/[\w.@+-]+)+\.[A-Za-z]\w*(?::\d+)?)
    )""",
    re.VERBOSE,
)
_NAMING_KEY = re.compile(r"(?:^|_|(?<=[a-z])(?=[A-Z]))(?i:id|arn|identifier|number|name|url)s?$")
_TELLING_KEY = re.compile(r"error|message|status|state|version|path|count|total", re.I)


@dataclass(frozen=True)
class Outcome:
    words: str
    values: list[str] = field(default_factory=list)
    """Whole values, the most telling first."""
    status: str = ""
    """What a harness said of the process, unless it ended well."""
    is_of_shape: bool = False
    """Whether the words only say that it is source, a diff or a listing, and how long."""


def outcome_of(result: str, *, failed: bool = False) -> Outcome:
    body, exit_code, running, _ = unwrap(result)
    status = f"running, {running}" if running else f"exit {exit_code}" if exit_code else ""
    if not (failed or status) and _CONFIRMATION.match(body):
        return Outcome("done")  # The rest only repeats the request.
    found = _of_json(body) or _of_text(body, failed or bool(exit_code))
    return Outcome(found.words, found.values, status, found.is_of_shape)


def _of_json(text: str) -> Outcome | None:
    if len(text) > _LARGEST_JSON or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not data:
        return None
    if len(text) <= _SHORT:
        return Outcome(clip(text, _SHORT))
    fields = sorted(_fields(data), key=_rank)
    words = plural(len(data), "item") if isinstance(data, list) else _sizes(data)
    return Outcome(words, [*_labelled(fields), *_values(text)])


def _labelled(fields: list[tuple[str, str]]) -> Iterator[str]:
    """Each key once, with its first few values. Prose is clipped, and other values are whole."""
    by_key: dict[str, dict[str, None]] = {}
    for key, value in fields:
        if " " in value or len(value) <= 250:
            by_key.setdefault(key, {})[clip(value, 70) if " " in value else value] = None
    for key, values in by_key.items():
        first, *others = values
        shown = " ".join([first, *(v for v in others[:5] if len(v) <= 20 and " " not in first + v)])
        yield f"{key}: {shown}" if key else shown


def _sizes(data: dict[str, Any]) -> str:
    lists = [f"{len(v):,} {clip(k, 30)}" for k, v in data.items() if isinstance(v, list) and v[1:]]
    return ", ".join(lists[:3]) or "ok"


def _fields(data: Any) -> Iterator[tuple[str, str]]:
    """Texts and numbers under their keys, the outermost first."""
    queue = deque([("", data)])
    for _ in range(300):
        if not queue:
            return
        key, value = queue.popleft()
        if isinstance(value, dict):
            queue.extend(list(value.items())[:40])
        elif isinstance(value, list):
            queue.extend((key, item) for item in value[:12])
        elif value is not None and (text := " ".join(str(value)[:400].split())):
            yield clip(key, 40), text


def _rank(pair: tuple[str, str]) -> int:
    key, value = pair
    if key.lower() == "error" or value.startswith("arn:"):
        return 0
    return 1 if _NAMING_KEY.search(key) else 2 if _TELLING_KEY.search(key) else 3


def _of_text(whole: str, failed: bool) -> Outcome:
    text = without_notes(uncoloured(_ends(whole))).replace("\r", "").strip("\n")
    lines = [line for line in text.split("\n") if line.strip()]
    size = plural(whole.rstrip().count("\n") + 1, "line")
    if len(text.strip()) <= _SHORT:
        return Outcome(clip(short_paths("; ".join(map(str.strip, lines))), _SHORT))
    shaped = None if failed else _of_diff(whole) or _of_source(text, lines, size)
    shaped = shaped or (None if failed else _of_listing(text, lines, size))
    return (
        replace(shaped, is_of_shape=True) if shaped else _of_log(whole, text, lines, size, failed)
    )


def _ends(text: str) -> str:
    """The start and end of a long text, with no value cut in two."""
    if len(text) <= 2 * _WINDOW:
        return text
    head, tail = text[:_WINDOW], text[-_WINDOW // 2 :]
    cut = "\n" if "\n" in head[_WINDOW // 2 :] else " "
    return f"{head.rpartition(cut)[0] or head}\n{tail.partition(cut)[2]}"


def _of_diff(text: str) -> Outcome | None:
    if "\n@@ " not in text[:_WINDOW] or not (files := _DIFF_FILE.findall(text[:_LARGEST_JSON])):
        return None
    added, removed = (text.count(f"\n{sign}") - text.count(f"\n{sign * 3} ") for sign in "+-")
    changed = plural(text.count("\n+++ "), "file")
    return Outcome(f"diff of {changed}, +{added} -{removed}", files[:20])


def _of_source(text: str, lines: list[str], size: str) -> Outcome | None:
    code, numbered = _NUMBERED.subn("", text)
    names = _DEFINITION.findall(code)
    if numbered * 2 <= len(lines) and (len(names) < 2 or "Traceback (most" in text):
        return None
    return Outcome(size, names or _values(code))


def _of_listing(text: str, lines: list[str], size: str) -> Outcome | None:
    for pattern, label in ((_MATCH, "of matches"), (_ENTRY, "listed")):
        names = pattern.findall("\n".join(line for line in lines[:100] if len(line) < 400))
        if len(names) > 1 and len(names) >= min(len(lines), 100) * 0.7:
            if pattern is _MATCH and re.search(r"\d: (?:fatal )?error", text):
                return None
            return Outcome(f"{size} {label}", [short_paths(name) for name in names])
    return None


def _of_log(whole: str, text: str, lines: list[str], size: str, failed: bool) -> Outcome:
    errors = [without_notes(whole[start:end]) for start, end in error_lines(whole)]
    verdicts = [line for line in lines[-8:] if _VERDICT.search(line)]
    telling = [*errors[:1], *(verdicts or errors)[-1:]]
    if not telling:
        telling = [lines[0], lines[-1]] if failed else lines[:1]
    telling = list(dict.fromkeys(line.strip(" =\r") for line in telling))
    width = 140 if errors or failed else 90
    words = "; ".join(
        clip(short_paths(line[:2_000]), width // len(telling) + 10) for line in telling
    )
    return Outcome(f"{size}; {words}" if len(lines) > 3 else words, _values(text))


def _values(text: str) -> list[str]:
    """Addresses, then ids, versions and paths."""
    short = re.sub(r"\S{300,}", " ", _ends(text))
    found = sorted(_VALUE.finditer(short), key=lambda match: match.lastindex or 0)
    return [short_paths(match[0].rstrip(".,:;")) for match in found[:40]]
