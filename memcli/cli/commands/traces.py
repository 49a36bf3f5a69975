"""Commands that bring traces in and out."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.commands.repl import repl as open_repl
from memcli.cli.env import Env
from memcli.cli.options import (
    DEFAULT_BUDGET,
    Json,
    MaxAge,
    MaxSize,
    Policy,
    given_limits,
    given_policy,
    parsed,
)
from memcli.cli.output import notice, print_json
from memcli.errors import NotFoundError
from memcli.units import parse_count

PANEL = "Traces"

Format = Annotated[
    str | None, typer.Option("--format", metavar="NAME", help="Default: detected from the content.")
]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse a file that has a bad line.")]


@command(
    "replay",
    PANEL,
    [
        "replay sample:two-agents",
        "replay run.jsonl --max-size 10 --max-age 30m --step",
        "replay run.jsonl --budget 8k --policy trim",
        "replay run.jsonl --session monday --repl",
    ],
)
def replay(
    env: Env,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A trace, or sample:NAME for one of memcli's.")
    ],
    max_size: MaxSize = None,
    max_age: MaxAge = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help="Also show a context of this size being compressed."),
    ] = None,
    policy: Policy = None,
    step: Annotated[bool, typer.Option("--step", help="Wait at each task.")] = False,
    until: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop the view at step N.")
    ] = None,
    format: Format = None,
    strict: Strict = False,
    repl: Annotated[bool, typer.Option("--repl", help="Go on into the REPL.")] = False,
    as_json: Json = False,
) -> None:
    """Import a trace, play it through the rolling memory, and make it the current session."""
    from memcli import importer
    from memcli.cli import import_views, replay_view
    from memcli.cli.samples import trace_source

    limits = given_limits(max_size, max_age)
    watch = None
    if budget is not None or policy is not None:
        from memcli.cli.context_views import ContextWatch

        tokens = parsed("--budget", parse_count, DEFAULT_BUDGET if budget is None else budget)
        watch = ContextWatch(given_policy(policy), tokens, env.counter)
    options = importer.Options(env.named_session, format, strict)
    imported = importer.import_file(env.db, trace_source(file), options, reread=True)
    for name, run in imported.runs.items():
        importer.rewind(env.db, name, run, limits)
    env.use(next(iter(imported.runs)))
    import_views.report_problems(imported)
    if as_json:
        print_json(import_views.import_json(env.db, [imported]))
    else:
        replay_view.play_session(env, imported, step=step, until=until, watch=watch)
    if repl:
        open_repl(env)


@command("export", PANEL, ["export > run.jsonl", "export -s devops --output devops.jsonl"])
def export(
    env: Env,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON array, not lines.")] = False,
) -> None:
    """Write the session out in memcli's trace format, with nothing left out."""
    import json

    from memcli.cli.files import write_file
    from memcli.importer import stored_run
    from memcli.traces.export import run_lines

    if missing := env.missing_session():
        raise NotFoundError(missing)
    lines = run_lines(stored_run(env.log))
    pieces = (json.dumps(each) + "\n" for each in ([list(lines)] if as_json else lines))
    if output is None or output == Path("-"):
        sys.stdout.writelines(pieces)
    else:
        write_file(env, output, pieces)
        notice(f"Wrote {output}.")
