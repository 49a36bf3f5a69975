"""Actions: calls that change something other than files, such as a refund or a booking.

A file can be read again, but often nothing except its result says that an action was taken.
"""

from __future__ import annotations

import ast
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from memcli.calls import tools
from memcli.calls.describe import purpose_of_tool
from memcli.calls.effects import FileEffects, ParsedCall
from memcli.calls.results import body
from memcli.steps import ActionStep, Step
from memcli.text.shorten import GAP, clip

Confidence = Literal["likely", "possibly"]
"""An action is `likely` if a verb says so, and `possibly` one if its tool has no known verb."""

_CHANGES = re.compile(
    rf"{tools.CHANGES}|accept|approve|archive|assign|block|buy|charge|checkout|close|confirm"
    r"|deploy|disable|enable|escalate|forward|grant|invite|issue|mark|merge|notify|pay|place|publish"
    r"|purchase|put|redeem|refund|register|reject|reply|reschedule|reserve|reset|restart|revoke|schedule"
    r"|sell|ship|submit|subscribe|transfer|unsubscribe|upload|upsert|withdraw"
)
_READS = re.compile(
    r"browse|calculate|check|count|describe|fetch|find|get|glob|grep|inspect|list|load|look|lookup"
    r"|query|read|retrieve|search|select|show|view"
)
_ACTING_COMMAND = re.compile(
    r"""(?:^|[;&|]\ )\ *(
        curl\b[^|;]*?\ (?:(?:-X\ ?|--request\ )(?:POST|PUT|PATCH|DELETE)|-d|--data|--json)\b
      | git\ push\b
      | (?!git\ |grep\ |rg\ |echo\ |man\ |which\ )[a-z][\w-]*(?:\ [a-z][\w-]*){0,2}
        \ (?:apply|create|delete|deploy|destroy|merge|publish|push|restart|send)(?![\w./])
    )""",
    re.VERBOSE | re.MULTILINE,
)
_SAYS_WHAT_IT_DOES = ("method", "action", "operation", "sql", "query", "statement")
_TERMINALS = ("stdin", "bash", "shell", "terminal")
_LOOKUP_NOUNS = ("status", "search", "lookup", "details", "info", "history", "policy")
_RUNS = ("run", "exec", "execute")
_OUTCOME_KEY = re.compile(
    r"(?:.*_)?(?:status|state|outcome|result|decision|success|succeeded|ok|errors?|approved|paid)"
)
_CAUSE_KEY = re.compile(r"(?:.*_)?(?:reason|message|detail)|(?:decline|error|failure|status)_code")
_ID_KEY = re.compile(r"(?:.*_)?(?:id|number|ref|reference|confirmation|code|url)")
_OUTCOME_WORD = re.compile(
    r"(?i)\b(?:status|result|error|fail\w*|declined|denied|re(?:jected|fused)|not|unable|cannot"
    r"|succe\w+|approved|confirmed|pending)\b"
)
_WORDS = re.compile(r"[^\W\d]+(?: [^\W\d]+)*")

_RECEIPT = 500
"""The most characters in a result that passes for a receipt by its size alone."""
_LARGEST_DATA = 100_000
_MOST_FIELDS = 2_000
_ARGUMENTS_WIDTH = 160
_OUTCOME_WIDTH = 160
_VALUE_WIDTH = 60
_MOST_OTHER_FIELDS = 2


class Action(NamedTuple):
    """An action on one line: its tool, its telling arguments, and how it ended."""

    line: str
    confidence: Confidence
    has_all_arguments: bool


class _Field(NamedTuple):
    """A value in JSON, under its own key in lower case, and its path from the top."""

    key: str
    path: str
    value: str

    def __str__(self) -> str:
        value = clip(self.value, _VALUE_WIDTH)
        return f"{clip(self.path, _VALUE_WIDTH)}={value}" if self.path else value


def acts(step: Step) -> Confidence | None:
    """Return how sure it is that a step is an action. None for a read, a script or a file edit."""
    if not isinstance(step, ActionStep):
        return None
    args = step.tool_args
    if tools.kind_of(step.tool_name) == "shell":
        return "likely" if _acting_command(step) else None
    if (verb := _verb_of_tool(step.tool_name)) is None:
        return None
    if not verb or verb in _RUNS:
        if tools.text(args, tools.COMMAND + tools.CODE):
            return None
        verb = _first_verb(tools.text(args, _SAYS_WHAT_IT_DOES).lstrip()[:12]) or verb
    if verb == "query" and _is_sql_that_writes(tools.text(args, _SAYS_WHAT_IT_DOES)):
        verb = "update"
    if _READS.fullmatch(verb) or ParsedCall(step).likely != FileEffects():
        return None
    if verb and verb not in _RUNS:
        return "likely"
    is_receipt = len(step.result) <= _RECEIPT or any(
        _OUTCOME_KEY.fullmatch(each.key) for each in _fields(_data(step.result))
    )
    return "possibly" if is_receipt else None


def action_of(step: Step) -> Action | None:
    """Return a step as an action, if it is one."""
    if not isinstance(step, ActionStep) or not (confidence := acts(step)):
        return None
    given = [each for each in _fields(step.tool_args) if not tools.SETTING.fullmatch(each.key)]
    # Ids and amounts tell one call from another, so they come before prose.
    asked = _acting_command(step) or _within(
        sorted(given, key=lambda each: len(each.value) > 40), _ARGUMENTS_WIDTH
    )
    state = "" if step.state == "completed" else step.state
    ended = ", ".join(filter(None, (state, _outcome(body(step.result), given))))
    call = f"{clip(step.tool_name, 60)} {asked}".rstrip()
    return Action(f"{call}: {ended}" if ended else call, confidence, GAP not in asked)


def _acting_command(call: ActionStep) -> str:
    """Return a shell command that acts on a service, with a mark for what is left out of it."""
    is_shell = tools.kind_of(call.tool_name) == "shell"
    command = tools.text(call.tool_args, tools.COMMAND)[:2_000] if is_shell else ""
    # What follows `<<` is a text, which may quote any command.
    if not (found := _ACTING_COMMAND.search(command.partition("<<")[0])):
        return ""
    shown = clip(command[found.start(1) :], _ARGUMENTS_WIDTH)
    return f"{GAP} {shown}" if command[: found.start(1)].strip() else shown


@lru_cache(maxsize=1_000)
def _verb_of_tool(name: str) -> str | None:
    """Return the verb in a tool's name, or "" without one. None if the tool is no action's."""
    kind, verb = tools.kind_of(name), _first_verb(name)
    if kind in ("viewer", "finder", "editor", "inert") or purpose_of_tool(name):
        return None
    last = tools.snake_case(name).rpartition("_")[2]
    if last in _TERMINALS:
        return None
    # In `refund_status` and `issue_search`, the first word is a noun.
    if kind != "change" and verb != "mark" and last in _LOOKUP_NOUNS:
        return None
    return None if kind == "poll" and not verb else verb


def _first_verb(name: str) -> str:
    words = re.sub(r"check_(?:in|out)\b|\w+_or_create", "create", tools.snake_case(name)).split("_")
    return next((word for word in words if _CHANGES.fullmatch(word) or _READS.fullmatch(word)), "")


def _is_sql_that_writes(text: str) -> bool:
    return bool(re.match(r"(?i)\s*(?:insert into|delete from|update \S+ set)\b", text))


def _outcome(result: str, arguments: list[_Field]) -> str:
    """Return the fields or lines of a result that say how its call ended."""
    fields = list(_fields(_data(result)))
    if not fields:
        return _telling_lines(result)
    known = {each.value for each in arguments}
    ranked: dict[tuple[str, str], tuple[int, _Field]] = {}
    for each in fields:
        if (rank := _rank(each)) == 0 or each.value not in known:
            # Of a list's items that ended alike, the first stands for all.
            ranked.setdefault((each.key, each.value), (rank, each))
    said, ids, words, others = ([f for r, f in ranked.values() if r == n] for n in range(4))
    said.sort(key=lambda each: not _OUTCOME_KEY.fullmatch(each.key))
    chosen = [*said, *ids[:1]] if said else [*words, *ids[:1], *others[:_MOST_OTHER_FIELDS]]
    return _within(chosen, _OUTCOME_WIDTH)


def _rank(field: _Field) -> int:
    """Return 0 for a field that states the outcome, 1 for an id, 2 for other words, and else 3."""
    if (
        _OUTCOME_KEY.fullmatch(field.key)
        or _CAUSE_KEY.fullmatch(field.key)
        or field.path.lower().startswith("error")
        or field.value == "false"
        or (len(field.value) < 30 and _OUTCOME_WORD.search(field.value))
    ):
        return 0
    return 1 if _ID_KEY.fullmatch(field.key) else 2 if _WORDS.fullmatch(field.value) else 3


def _telling_lines(text: str) -> str:
    """Return a short text whole. Of a longer one, its start and the sentences on its outcome."""
    if len(text) <= _OUTCOME_WIDTH:
        return clip("; ".join(filter(str.strip, text.splitlines())), 2 * _OUTCOME_WIDTH)
    first, *rest = filter(str.strip, re.split(r"\n|(?<=[.!?]) ", text[:_LARGEST_DATA].strip()))
    telling = list(filter(_OUTCOME_WORD.search, rest)) or rest[-1:]
    chosen = dict.fromkeys([first, *telling[:1], *telling[-1:]])
    return f" {GAP} ".join(clip(each, _OUTCOME_WIDTH // len(chosen) + 20) for each in chosen)


def _data(text: str) -> object:
    """Return the JSON in a text, or the dict or list that Python's `str` made it of."""
    if len(text) <= _LARGEST_DATA and text.startswith(("{", "[")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return None


def _fields(data: object) -> Iterator[_Field]:
    """Yield the values in JSON that are not empty, the outermost first."""
    queue = deque([("", "", data)])
    for _ in range(_MOST_FIELDS):
        if not queue:
            return
        key, path, value = queue.popleft()
        if isinstance(value, dict):
            for name, each in islice(value.items(), _MOST_FIELDS):
                inner = f"{path}.{name}" if path else str(name)
                queue.append((tools.snake_case(str(name)[:60]), inner, each))
        elif isinstance(value, list):
            items = enumerate(value[:_MOST_FIELDS])
            queue.extend((key, f"{path}[{at}]" if value[1:] else path, each) for at, each in items)
        elif value is not None and value != "":
            yield _Field(key, path, json.dumps(value) if isinstance(value, bool) else str(value))


def _within(fields: Iterable[_Field], width: int) -> str:
    """Return as many of the fields as fit about `width` characters."""
    shown: list[str] = []
    for text in map(str, fields):
        if shown and len(text) > width:
            return " ".join([*shown, GAP])
        shown.append(text)
        width -= len(text) + 1
    return " ".join(shown)
