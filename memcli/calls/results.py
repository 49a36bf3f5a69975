"""What a harness puts around a tool's output: headers, wrappers and line numbers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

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
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|→|$)", re.M)
_NUMBERED_LINE = re.compile(r"^ *(\d{1,9})[\t→](.*)", re.M)
_UNCHANGED = re.compile(r"(?i)(?:wasted call\W+)?file unchanged since (?:your )?last read")
_IN_BACKGROUND = re.compile(r"(?i)running in (?:the )?background")
_CUT_SHORT = re.compile(r"(?i)truncated|clipped|omitted|elided|too (?:long|large)")


class Output(NamedTuple):
    body: str
    exit_code: int | None = None
    """As the harness states it, never as the body quotes it."""
    running: str | None = None
    """What the harness calls a process that has not ended, such as `session ID 7`."""
    failed: bool = False
    """Whether the harness says so without an exit code."""


def unwrap(result: str) -> Output:
    """A result, apart from the header or JSON wrapper that it may have."""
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
    """Codex's `exec`. Each command's JSON gives way to its output, and the first failure counts."""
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
    """Where each command's result starts and ends, however the script nested it."""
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
    """Text without the reminders, banners and timings that harnesses add to it."""
    return _NOTES.sub("", text)


def body(result: str) -> str:
    """A result without anything that a harness adds, some of which differs each time."""
    return without_notes(unwrap(result).body).strip()


def shown_lines(result: str) -> list[str]:
    """The lines of a file that a result shows, however they were numbered."""
    return [line.rstrip() for line in _LINE_NUMBER.sub("", body(result)).strip().split("\n")]


def whole_lines(result: str) -> set[int]:
    """The numbers that a result gives to the lines that it shows uncut."""
    lines = _NUMBERED_LINE.findall(body(result))
    return {int(number) for number, line in lines if not cut_short(line)}


def says_unchanged(result: str) -> bool:
    """Whether the harness points back to an earlier read, instead of showing the file again."""
    return bool(_UNCHANGED.match(result))


def still_running(result: str) -> bool:
    return bool(unwrap(result).running or _IN_BACKGROUND.search(result, 0, 200))


def cut_short(result: str) -> bool:
    """Whether it may say that some of the output was left out."""
    return bool(_CUT_SHORT.search(result))
