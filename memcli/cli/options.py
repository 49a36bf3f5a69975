"""Options and arguments that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from memcli.cli import candidates
from memcli.errors import InvalidError
from memcli.units import parse_count, parse_duration

T = TypeVar("T")

_COMMON = "Common options"

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="FILE",
        help="The database. Default: MEMCLI_DB, or one in your data folder.",
        rich_help_panel=_COMMON,
    ),
]
SessionName = Annotated[
    str | None,
    typer.Option(
        "--session",
        "-s",
        metavar="NAME",
        help="The session. Default: MEMCLI_SESSION, or the current one.",
        autocompletion=candidates.session_names,
        rich_help_panel=_COMMON,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The tiktoken encoding. Default: MEMCLI_ENCODING, or o200k_base.",
        rich_help_panel=_COMMON,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Id = Annotated[
    str,
    typer.Argument(
        metavar="ID",
        help="A peer's task id or its start, TR-7, or 7.",
        autocompletion=candidates.ids,
    ),
]
MaxSize = Annotated[
    str | None, typer.Option(metavar="N", help="How many tasks the rolling memory holds, or none.")
]
MaxAge = Annotated[
    str | None, typer.Option(metavar="AGE", help="For how long: 90s, 30m, 24h, 7d or none.")
]


def parsed(option: str, parse: Callable[[str], T], text: str) -> T:
    """An option's value. One that cannot be read is wrong usage."""
    try:
        return parse(text)
    except InvalidError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def given_limits(max_size: str | None, max_age: str | None) -> dict[str, Any]:
    """The limits that were given, as arguments for `Memory` or `Limits`."""
    given: dict[str, Any] = {}
    if max_size is not None:
        given["max_size"] = parsed("--max-size", parse_count, max_size)
    if max_age is not None:
        given["max_age"] = parsed("--max-age", parse_duration, max_age)
    return given
