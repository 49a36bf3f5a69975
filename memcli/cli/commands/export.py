"""The command that writes a session out."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.output import notice
from memcli.steps import Outgoing

Mask = Callable[[Any], Any]


@command(
    "export",
    "Traces",
    ["export > run.jsonl", "export -s devops -o devops.jsonl --redact", "export --format openai"],
)
def export(
    env: Env,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    format: Annotated[
        Literal["memcli", "openai", "graphml"],
        typer.Option(case_sensitive=False, help="memcli's own, OpenAI messages, or a graph."),
    ] = "memcli",
    redact: Annotated[bool, typer.Option("--redact", help="Mask keys and tokens.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON array, not lines.")] = False,
) -> None:
    """Write the session out. In memcli's own format, nothing is left out."""
    from memcli.cli.files import write_file
    from memcli.text.masking import redact_json

    env.existing()
    mask: Mask = redact_json if redact else lambda value: value
    others = {"openai": _openai, "graphml": _graphml}
    pieces = others[format](env, mask) if format in others else _own(env, mask, as_json)
    if output is None or output == Path("-"):
        sys.stdout.writelines(pieces)
    else:
        write_file(env, output, pieces)
        notice(f"Wrote {output}.")


def _own(env: Env, mask: Mask, as_array: bool) -> Iterable[str]:
    from memcli.session.importing import stored_run
    from memcli.traces.export import run_lines

    lines = map(mask, run_lines(stored_run(env.session)))
    return (json.dumps(each) + "\n" for each in ([list(lines)] if as_array else lines))


def _graphml(env: Env, mask: Mask) -> Iterable[str]:
    from memcli.analysis.graphml import to_graphml
    from memcli.analysis.links import find_links

    calls = cast(list[Outgoing], env.session.steps("call", "delegation"))
    return [to_graphml(calls, find_links(env.session.entries(), env.counter), mask)]


def _openai(env: Env, mask: Mask) -> Iterable[str]:
    from memcli.context.transcript import Transcript
    from memcli.wire.rendering import to_openai

    transcript = Transcript()
    for step in env.session.steps():
        # Arguments are masked before they become JSON text, which masking could break.
        texts = {k: v for k, v in vars(step).items() if type(v) is str or k == "tool_args"}
        masked = {name: mask(text) for name, text in texts.items()}
        transcript.feed(replace(step, **masked, extra=None))  # Images and files cannot be masked.
    return [json.dumps(list(to_openai(transcript.turns, transcript.call_ids)), indent=2), "\n"]
