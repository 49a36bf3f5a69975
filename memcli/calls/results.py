"""Reading a tool's output: a harness's headers and wrappers, line numbers and diff headers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from memcli.steps import Outgoing, Step

LINE_NUMBER = re.compile(r"^ *(\d{1,9})[\t→]", re.M)
"""The number that a file viewer puts before a line."""
DIFF_FILE = re.compile(r"^\+\+\+ (?:b/)?([^\t\r\n]+)", re.M)
"""The line of a diff that names the new side's file."""
DEFINITION = (
    r"(?:(?:export|pub|async|public|default|abstract) ){0,3}"
    r"(?:def|class|func|fn|function|type|struct|interface|enum|trait)\b"
)
"""The words that open the definition of a function or a type, for use in a larger pattern."""

_FIELD = r"""(?:(?:Chunk[ ]ID|Wall[ ]time|Original[ ]token[ ]count|Total[ ]output[ ]lines
    |Exit[ ]code):|Process[ ](?:exited|running)[ ]with)[ ].{0,60}(?:\n|\Z)"""
_HEADER = re.compile(
    rf"""
      # Codex, which may echo the command first
      (?:Command:[ ](?:.*\n|(?s:.*?)\n(?=Chunk[ ]ID:[ ])))?
      (?P<fields>{_FIELD}(?:(?:[A-Z].{{0,80}}\n){{0,6}}?Output:\n?|(?:{_FIELD})*))
      # Claude Code
    | (?:Error:[ ])?Exit[ ]code[ ](?P<code>-?\d{{1,10}})(?:\n|\Z)
      # mini-swe-agent
    | \s*+(?P<exception><exception>(?s:.*?)</exception>\s*)?
      <returncode>(?P<returncode>-?\d{{1,10}})</returncode>\n?(?:<output>\n?)?
    """,
    re.VERBOSE,
)
_SCRIPT = re.compile(
    r"Script (?:completed|(?P<failed>failed|terminated)|running with (?P<cell>cell ID .{1,60}))\n"
    r"(?:Wall time.{0,40}\n)?Output:\n*"
)
_CHUNK = re.compile(r'\{\s*"(?:chunk_id|wall_time_seconds|exit_code|session_id|output)":')
_MOST_CHUNKS = 200
_EXITED = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})$", re.M)
_RUNNING = re.compile(r"^Process running with (.+)", re.M)
_EXIT_KEY = re.compile(r'"(?:exit_code|returncode)":')
_WRAPPER_KEYS = {"output", "metadata", "exit_code", "returncode"}
_NOTES = re.compile(
    r"<system-reminder>[^<]*(?:</system-reminder>|\Z)|</?(?:output|tool_use_error)>"
    r"|Here's the result of running `cat -n`.{0,300}\n|Process Group PGID: \d+"
    r"|\[(?:The command completed|Command finished|Current working dir|Python interp).*"
    r"|<(?:exited|shellId: \S{1,60} completed) with exit code 0>"
    r'|"duration_seconds": ?[\d.]+|"chunk_id": ?"\w*"|"wall_time_seconds": ?[\d.e-]+'
)
_UNCHANGED = re.compile(r"(?i)(?:wasted call\W+)?file unchanged since (?:your )?last read")
_IN_BACKGROUND = re.compile(r"(?i)running in (?:the )?background")
_CUT_SHORT = re.compile(r"(?i)truncated|clipped|omitted|elided|too (?:long|large)")
_REJECTED = re.compile(
    r"\s*(?:<tool_use_error>|Error: )?(?:The user (?:doesn.t|does not) want to (?:proceed|take)"
    r"|(?:The )?user rejected|Permission for this tool use was denied\. The tool use was rejected"
    r"|The agent proposed a plan that was rejected"
    # Codex. What "user approval settings" reject, no user was asked about.
    r"|(?:(?:exec command|patch) rejected by user|user cancelled MCP tool call)\s*\Z"
    r'|\w+ failed(?: for `(?s:.*)`)?: (?:CreateProcess \{ message: ")?'
    r'Rejected\(\\?"(?:exec command )?rejected by user\\?"\))',
    re.IGNORECASE,
)
_FEEDBACK = re.compile(
    r"\buser(?: said|'s feedback| provided the following [\w ]+):", re.IGNORECASE
)
_AFTER_FEEDBACK = re.compile(
    r"\n\nNote: The user's next message|</tool_use_error>|<system-reminder>"
)
_NOT_TYPED = "The user wants to clarify these questions"


class Output(NamedTuple):
    """A result's own text, and what the harness said of the process."""

    body: str
    exit_code: int | None = None
    """The code that the harness states, never one that the body quotes."""
    running: str | None = None
    """What the harness calls a process that has not ended, such as `session ID 7`."""
    failed: bool = False
    """Whether the harness says so without an exit code."""


def unwrap(result: str) -> Output:
    """Split a result from the header or JSON wrapper that it may have."""
    if result.startswith("{"):
        return _from_json(result) if _EXIT_KEY.search(result) else Output(result)
    if script := _SCRIPT.match(result):
        return _from_script(script, result[script.end() :])
    if not (header := _HEADER.match(result)):
        return Output(result)
    body = (header["exception"] or "") + result[header.end() :]
    if not (fields := header["fields"]):
        return Output(body, int(header["code"] or header["returncode"]))
    exited, running = _EXITED.search(fields), _RUNNING.search(fields)
    return Output(body, int(exited[1]) if exited else None, running[1] if running else None)


def _from_script(header: re.Match[str], printed: str) -> Output:
    """Unwrap a result of Codex's `exec`: each command's output, and the first failure's code."""
    parts, codes, running, at = [], [], header["cell"], 0
    for start, end, chunk in _chunks(printed):
        parts += [printed[at:start], chunk["output"]]
        at = end
        if type(code := chunk.get("exit_code")) is int:
            codes.append(code)
        elif chunk.get("session_id") is not None:
            running = running or f"session ID {chunk['session_id']}"
    code = next(filter(None, codes), 0) if codes else None
    return Output("".join([*parts, printed[at:]]), code, running, bool(header["failed"]))


def _chunks(printed: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield each command's JSON with where it starts and ends, however the script nested it."""
    for found in islice(_CHUNK.finditer(printed), _MOST_CHUNKS):
        with suppress(ValueError, RecursionError):
            chunk, end = json.JSONDecoder().raw_decode(printed, found.start())
            if "wall_time_seconds" in chunk and isinstance(chunk.get("output"), str):
                yield found.start(), end, chunk


def _from_json(result: str) -> Output:
    try:
        wrapper = json.loads(result)
    except (ValueError, RecursionError):
        return Output(result)
    match wrapper:
        case {"metadata": {"exit_code": code}} | {"returncode": code} | {"exit_code": code}:
            output = wrapper.get("output") if wrapper.keys() <= _WRAPPER_KEYS else None
            body = output if isinstance(output, str) else result
            return Output(body, code if type(code) is int else None)
    return Output(result)


def without_notes(text: str) -> str:
    """Return a text without the reminders, banners and timings that harnesses add to it."""
    return _NOTES.sub("", text)


def body(result: str) -> str:
    """Return a result without anything that a harness adds, some of which differs each time."""
    return without_notes(unwrap(result).body).strip()


def shown_lines(result: str) -> list[str]:
    """Return the lines of a file that a result shows, however they were numbered."""
    text = body(result).replace("\n", "\t\n") + "\t"  # A blank line may have lost its number's tab.
    return [line.rstrip() for line in LINE_NUMBER.sub("", text).strip().split("\n")]


def whole_lines(result: str) -> set[int]:
    """Return the numbers of the lines that a result shows uncut."""
    numbered = filter(None, map(LINE_NUMBER.match, body(result).split("\n")))
    return {int(found[1]) for found in numbered if not cut_short(found.string)}


def says_unchanged(result: str) -> bool:
    """Whether the harness points back to an earlier read, instead of showing the file again."""
    return bool(_UNCHANGED.match(result))


def still_running(result: str) -> bool:
    return bool(unwrap(result).running or _IN_BACKGROUND.search(result, 0, 200))


def cut_short(result: str) -> bool:
    """Whether it may say that some of the output was left out."""
    return bool(_CUT_SHORT.search(result))


def rejection(error: str) -> str | None:
    """The user's words in the error of a rejected call, perhaps "". None for any other error."""
    if not _REJECTED.match(error) or "stopped while running, not refused" in error:
        return None
    # A rejected plan is quoted, and may hold any words.
    if not (said := _FEEDBACK.search(error.partition("Rejected plan:")[0])):
        return ""
    words = _AFTER_FEEDBACK.split(error[said.end() :], maxsplit=1)[0].strip()
    return "" if words.startswith(_NOT_TYPED) else words


def veto_of(step: Step) -> str | None:
    """Return the reason with which the user refused a call: "" for none, None if they did not.

    A refusal by a permission rule, a hook or a classifier is no veto. A reason is also a task of
    the user's, after the call.
    """
    if isinstance(step, Outgoing) and step.state == "rejected":
        return rejection(step.result)
    return None
