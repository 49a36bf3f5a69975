"""A call in words: what it asked for, what came of it, and what it was for."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from memcli.calls import shell, tools
from memcli.calls.effects import PATCH_FILE
from memcli.calls.results import DEFINITION, DIFF_FILE, LINE_NUMBER, unwrap, without_notes
from memcli.calls.scripts import inner_calls
from memcli.calls.tools import Arguments, snake_case
from memcli.steps import ActionStep, DelegationStep, Outgoing, Step
from memcli.text.colours import uncoloured
from memcli.text.shorten import GAP, clip, error_lines
from memcli.text.units import plural
from memcli.values import to_json

_LONG_PATH = re.compile(r"(?<![\w:/.~*}-])(?:/[\w.@+-]+){2,}((?:/[\w.@+-]+){3})")
_LONGEST_GIST = 2_000

_WINDOW = 6_000
_LARGEST_JSON = 300_000
_SHORT = 120

_CONFIRMATION = re.compile(
    r"Success\. Updated the following|File created successfully at|Applied \d+ edits? to"
    r"|The file \S+ has been (?:updated|edited)|Todos have been modified"
)
_DEFINED_NAME = re.compile(
    rf"^[ \t]{{0,8}}{DEFINITION} (?:\([^)\n]*\) )?"
    r"(\w+)(?= ?[(:{<\[=]| struct| interface| extends| implements)",
    re.M,
)
_GREP_MATCH = re.compile(r"^([\w./@+-]+\.\w+):\d+[:-]", re.M)
_LISTED_FILE = re.compile(r"^(?:[-dl][-rwxsStT]{9}.* |[ -]{0,40})(\S*\w\S*)$", re.M)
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
_STATUS_KEY = re.compile(r"error|message|status|state|version|path|count|total", re.I)

_SUMMARY_WIDTH = 230
_LEAST_FOR_VALUES = 60
_MOST_FOR_VALUES = 130
_MOST_VALUES = 6
_MODEL_WIDTH = 600

Purpose = Literal["instruction", "plan", "report"]
"""What a step is for, if it is not ordinary work. A `report` is another agent's."""

_PURPOSES: dict[Purpose, re.Pattern[str]] = {
    "instruction": re.compile(
        r"(?:.*_)?(?:skill|ask_user(?:_question)?|request_user_input|ask_human|fetch_rules)"
    ),
    "plan": re.compile(
        r"todo_?write|write_todos|(?:update|set|make)_(?:plan|todos?)|exit_plan_mode"
        r"|task_(?:create|tracker)|think"
    ),
    "report": re.compile(r"task_output|agent_output|wait_agent"),
}
_RULES_FILE = re.compile(r"(?:^|[ /])(?:SKILL|AGENTS|CLAUDE|GEMINI)\.md\b|\.cursorrules\b")
_LOADED = re.compile(r"\s*(?:Base directory for this skill|<skill>|/[\w:-]+ )")
_REPORTED = re.compile(r"\s*<(?:task-notification|subagent_notification)>")


@dataclass(frozen=True)
class Outcome:
    """What came of a call, in a few words, with the values that may be needed again."""

    words: str
    values: list[str] = field(default_factory=list)
    """Whole values, such as ids and paths, the most useful first."""
    status: str = ""
    """What a harness said of the process, unless it ended well."""
    is_of_shape: bool = False
    """Whether the words only say that it is source, a diff or a listing, and how long."""
    has_line_count: bool = False
    """Whether the words say how many lines the result has."""
    is_confirmation: bool = False
    """Whether the result only confirms that the call did what it was asked to."""


def gist(step: Step) -> str:
    """Return what a step says or asks. For a tool call, its main arguments, or else all of them."""
    if not isinstance(step, ActionStep):
        return step.text
    return _arguments_gist(step) or (
        to_json(step.tool_args)[:_LONGEST_GIST] if step.tool_args else ""
    )


def headline(step: Step) -> str:
    """Return who a step is from or for, and its gist."""
    return f"{step.who} {gist(step)}" if step.who else gist(step)


def describe(step: Outgoing, width: int = 80) -> str:
    """Return a call's headline for a model, on one line of about `width` characters."""
    if isinstance(step, DelegationStep):
        name, words = f"ask {clip(step.peer or 'agent', 40)}", step.request
    else:
        name, words = clip(step.tool_name, 60) or "tool", _arguments_gist(step)
    words = short_paths(words.lstrip()[: max(_LONGEST_GIST, width * 9)])
    return f"{name} {clip(words, max(width - len(name) - 1, 20))}".rstrip()


def summarize(step: Outgoing, model_summary: str | None = None) -> str:
    """Return `description: outcome (values)`. A model's summary replaces only the outcome."""
    description = describe(step)
    found = outcome_of(step.result, failed=step.state == "failed")
    state = "" if step.state == "completed" else step.state
    status = ", ".join(filter(None, (state, found.status)))
    words, values = found.words, found.values
    if model_summary and model_summary.strip():
        # A short result is its own outcome, and so has no values apart from it.
        words, values = clip(model_summary, _MODEL_WIDTH), values or [found.words]
    line = f"{description}: {', '.join(filter(None, (status, words))) or 'no output'}"
    room = min(max(_SUMMARY_WIDTH - len(line), _LEAST_FOR_VALUES), _MOST_FOR_VALUES)
    kept = _new_values(values, line, room)
    return f"{line} ({', '.join(kept)})" if kept else line


def _new_values(values: Iterable[str], said: str, room: int) -> list[str]:
    """Return the values not said yet, as far as they fit. The first is kept even if it is long."""
    kept: list[str] = []
    for value in values:
        if len(kept) == _MOST_VALUES:
            break
        if value not in said and len(value) <= (room if kept else 300):
            kept.append(value)
            said += f" {value}"
            room -= len(value) + 2
    return kept


def short_paths(text: str) -> str:
    """Cut long absolute paths to their last three parts."""
    return _LONG_PATH.sub(r"…\1", text)


def _arguments_gist(call: ActionStep) -> str:
    return "; ".join(filter(None, (_main_arguments(args) for _, args in inner_calls(call).calls)))


def _main_arguments(args: Arguments) -> str:
    """Return the arguments that tell one call from another, without file contents or settings."""
    command = tools.text(args, tools.COMMAND + tools.CODE)
    pattern = tools.text(args, tools.PATTERN)
    path = tools.text(args, (*tools.PATH, "url"))
    patch = (tools.text(args, tools.PATCH) or command)[:200_000]
    patched = [name for _, name in PATCH_FILE.findall(patch)] or DIFF_FILE.findall(patch)
    if files := [name for name in patched if name != "/dev/null"]:
        parts = list(dict.fromkeys(files))
    elif command or path or (pattern and "pattern" in args):
        quoted = f'"{clip(pattern, 50)}"' if pattern and (path or "pattern" in args) else pattern
        parts = [shell.abridged(command[:_LONGEST_GIST]), quoted, path and path + _line_range(args)]
    else:
        parts = list(_other_arguments(args))
    return short_paths(" ".join(filter(None, parts)))


def _line_range(args: Arguments) -> str:
    first, last = tools.line_range(args) or (1, None)
    return f":{first}-{last or ''}" if first > 1 or last else ""


def _other_arguments(args: Arguments) -> Iterator[str]:
    """Yield the arguments of a tool of no known kind. Short ones, which say most, come first."""
    later = []
    for key, value in list(args.items())[:20]:
        if value in (None, "", [], {}) or tools.INCIDENTAL.fullmatch(key[:60]):
            continue
        text = value if isinstance(value, str) else to_json(value)
        if tools.BULKY.fullmatch(key) and (len(text) > 200 or "\n" in text):
            continue
        label = "" if len(args) == 1 else f"{key}="
        if len(text) <= 40:
            yield label + text
        elif isinstance(value, str) or len(text) <= 120:
            later.append(label + text[:_LONGEST_GIST])
    yield from later


def outcome_of(result: str, *, failed: bool = False) -> Outcome:
    """Say what a result comes to, by its shape: JSON, a diff, source, a listing or a log."""
    body, exit_code, running, _ = unwrap(result)
    status = f"running, {running}" if running else f"exit {exit_code}" if exit_code else ""
    if not (failed or status) and _CONFIRMATION.match(body):
        return Outcome("done", is_confirmation=True)
    found = _of_json(body) or _of_text(body, failed or bool(exit_code))
    return replace(found, status=status)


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
    """Yield each key once, with its first few values. Prose is clipped, and the rest is whole."""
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
    """Yield the texts and numbers in JSON under their keys, the outermost first."""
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
    return 1 if _NAMING_KEY.search(key) else 2 if _STATUS_KEY.search(key) else 3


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
    """Return the start and end of a long text, with no value cut in two."""
    if len(text) <= 2 * _WINDOW:
        return text
    head, tail = text[:_WINDOW], text[-_WINDOW // 2 :]
    cut = "\n" if "\n" in head[_WINDOW // 2 :] else " "
    return f"{head.rpartition(cut)[0] or head}\n{tail.partition(cut)[2]}"


def _of_diff(text: str) -> Outcome | None:
    if "\n@@ " not in text[:_WINDOW] or not (files := DIFF_FILE.findall(text[:_LARGEST_JSON])):
        return None
    added, removed = (text.count(f"\n{sign}") - text.count(f"\n{sign * 3} ") for sign in "+-")
    changed = plural(text.count("\n+++ "), "file")
    return Outcome(f"diff of {changed}, +{added} -{removed}", files[:20])


def _of_source(text: str, lines: list[str], size: str) -> Outcome | None:
    code, numbered = LINE_NUMBER.subn("", text)
    names = _DEFINED_NAME.findall(code)
    if numbered * 2 <= len(lines) and (len(names) < 2 or "Traceback (most" in text):
        return None
    return Outcome(size, names or _values(code), has_line_count=True)


def _of_listing(text: str, lines: list[str], size: str) -> Outcome | None:
    for pattern, label in ((_GREP_MATCH, "of matches"), (_LISTED_FILE, "listed")):
        names = pattern.findall("\n".join(line for line in lines[:100] if len(line) < 400))
        if len(names) > 1 and len(names) >= min(len(lines), 100) * 0.7:
            if pattern is _GREP_MATCH and re.search(r"\d: (?:fatal )?error", text):
                return None
            return Outcome(f"{size} {label}", list(map(short_paths, names)), has_line_count=True)
    return None


def _of_log(whole: str, text: str, lines: list[str], size: str, failed: bool) -> Outcome:
    errors = [without_notes(whole[start:end]) for start, end in error_lines(whole)]
    verdicts = [line for line in lines[-8:] if _VERDICT.search(line)]
    chosen = [*errors[:1], *(verdicts or errors)[-1:]]
    if not chosen:
        chosen = [lines[0], lines[-1]] if failed else lines[:1]
    chosen = list(dict.fromkeys(line.strip(" =\r") for line in chosen))
    width = 140 if errors or failed else 90
    neighbours = map(list, pairwise(line.strip(" =\r") for line in lines))
    between = "; " if chosen in neighbours else f" {GAP} "
    words = between.join(clip(short_paths(n[:2_000]), width // len(chosen) + 10) for n in chosen)
    is_long = len(lines) > 3
    return Outcome(f"{size}; {words}" if is_long else words, _values(text), has_line_count=is_long)


def _values(text: str) -> list[str]:
    """Return the addresses in a text, then its ids, versions and paths."""
    short = re.sub(r"\S{300,}", " ", _ends(text))
    found = sorted(_VALUE.finditer(short), key=lambda match: match.lastindex or 0)
    return [short_paths(match[0].rstrip(".,:;")) for match in found[:40]]


def is_notice(step: Step) -> bool:
    """Whether the harness said it, and neither the user nor the model."""
    return step.kind == "message" and step.who == "harness"


def purpose_of(step: Step) -> Purpose | None:
    """Return what a step is for, or None for ordinary work."""
    if is_notice(step):
        if _REPORTED.match(step.text):
            return "report"
        return "instruction" if _LOADED.match(step.text) else None
    if not isinstance(step, ActionStep) or step.state == "failed":
        return None
    if found := purpose_of_tool(inner_calls(step).calls[0][0]):
        return found
    # `repr` is several times cheaper than the JSON of `text`, and this sees every call.
    is_read = ".md" in repr(step.tool_args) and len(step.text) < min(400, len(step.result))
    return "instruction" if is_read and _RULES_FILE.search(gist(step)) else None


@lru_cache(maxsize=1024)
def purpose_of_tool(tool: str) -> Purpose | None:
    name = snake_case(tool)
    return next((purpose for purpose, names in _PURPOSES.items() if names.fullmatch(name)), None)


def replaces_the_plan(call: ActionStep) -> bool:
    """Whether a call that plans gives the whole plan, and not one thought or item more."""
    return snake_case(call.tool_name) not in ("think", "task_create")


def plan_lines(call: ActionStep) -> Iterator[str]:
    """Yield the plan in a call's arguments: its texts, and a line for each item with its status."""
    for value in inner_calls(call).calls[0][1].values():
        for item in value if isinstance(value, list) else [value]:
            if (
                line := _plan_item(item)
                if isinstance(item, dict)
                else isinstance(item, str) and item
            ):
                yield line


def _plan_item(item: dict[str, Any]) -> str:
    texts = (each for key, each in item.items() if key != "status" and isinstance(each, str))
    words = max(texts, key=lambda each: " " in each, default="")
    return f"{item['status']}: {words}" if item.get("status") else words
