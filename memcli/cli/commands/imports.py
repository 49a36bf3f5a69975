"""Commands that bring traces in: `import` and `replay`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal

import typer

from memcli.cli.app import command
from memcli.cli.commands.travel import repl as open_repl
from memcli.cli.env import Env
from memcli.cli.options import (
    JsonOption,
    MaxAge,
    MaxSize,
    PolicyOption,
    StoreMasked,
    given_budget,
    given_limits,
    given_policy,
)
from memcli.cli.output import notice, print_json
from memcli.errors import NotFoundError, TraceError
from memcli.system.locations import always_masks

if TYPE_CHECKING:
    from memcli.session.imports import Imported, Options

FormatOption = Annotated[
    str | None, typer.Option("--format", metavar="NAME", help="Default: detected from the content.")
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse a file that has a bad line, or looks misread.")
]
Restore = Annotated[bool, typer.Option("--restore", help="Import again what was erased.")]
Direction = Annotated[
    Literal["out", "in"],
    typer.Option(
        case_sensitive=False, help="Whether an A2A log is a client's, or a server's (in)."
    ),
]


@command(
    "import",
    ["import", "import logs/ run.jsonl.gz", "import - -s piped", "import --redact"],
)
def import_paths(
    env: Env,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Files, folders, or - for standard input. Default: your coding agents' folders.",
        ),
    ] = None,
    format: FormatOption = None,
    strict: Strict = False,
    direction: Direction = "out",
    restore: Restore = False,
    redact: StoreMasked = False,
    as_json: JsonOption = False,
) -> None:
    """Import traces: with no path, those of your coding agents. It adds only what is new.

    After one import with no path, every command keeps up with those agents by itself.
    """
    from memcli.cli.files import trace_source
    from memcli.cli.views import imports as import_views
    from memcli.session import imports, watch
    from memcli.traces import check_format

    walked = imports.Imported()
    files: list[Path | BinaryIO] = [] if paths else [*import_views.discover_traces()]
    for source in map(trace_source, dict.fromkeys(paths or ())):
        files += (
            imports.files_under(source, env.catalog, walked.skipped)
            if isinstance(source, Path)
            else [source]
        )
    name = env.named_session
    if name and len(files) > 1:
        if env.flagged_session:
            raise typer.BadParameter("It can name the session of one file.", param_hint="--session")
        name = None
    if not paths:
        redact = watch.watch(env.catalog, masked=redact or always_masks()).masked
    options = imports.Options(
        name, format and check_format(format), strict, direction, restore=restore, redact=redact
    )
    results = [walked, *imports.import_all(env.catalog, files, options)]
    if not paths:  # Agents leave files for sessions in which nothing was said.
        results = [each for each in results if not each.is_empty]
    refused = [each for each in results[1:] if each.refused]
    if len(files) == 1 and refused:
        path, _, reason = refused[0].skipped[0]
        raise TraceError(f"{path}: {reason}")
    import_views.report_problems(*results)
    if len(refused) == len(results[1:]):
        where = ", ".join(paths or ["your agents' folders"])
        raise TraceError(f"There is no trace in {where}. Nothing was stored.")
    if as_json:
        print_json(import_views.import_json(env, results))
    else:
        import_views.print_summary(env, results[1:])
    if strict and refused:
        raise typer.Exit(1)


@command(
    "replay",
    [
        "replay sample:two-agents",
        "replay run.jsonl --max-size 10 --max-age 30m --step",
        "replay run.jsonl --budget 8k --policy trim",
        "replay run.jsonl --session monday --repl",
        "replay --until 40 --repl",
        "replay live.jsonl --follow",
    ],
)
def replay(
    env: Env,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE",
            help="A trace, - for standard input, or sample:NAME. Default: the current session.",
        ),
    ] = None,
    max_size: MaxSize = None,
    max_age: MaxAge = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help="Also show a context of this size being compressed."),
    ] = None,
    policy: PolicyOption = None,
    step: Annotated[bool, typer.Option("--step", help="Wait at each task.")] = False,
    until: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Stop the view at step N. The REPL stays there."),
    ] = None,
    format: FormatOption = None,
    strict: Strict = False,
    direction: Direction = "out",
    restore: Restore = False,
    redact: StoreMasked = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep reading as the file grows.")
    ] = False,
    repl: Annotated[bool, typer.Option("--repl", help="Go on into the REPL.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Import a trace, play it through the rolling memory, and make it the current session."""
    from memcli.cli.views.imports import import_json, report_problems
    from memcli.cli.views.replay import play_session
    from memcli.session.imports import Imported, Options

    limits = given_limits(max_size, max_age)
    simulated = None
    if budget is not None or policy is not None:
        simulated = given_policy(policy), given_budget(budget, policy)
    options = Options(env.named_session, format, strict, direction, follow, restore, redact)
    imported = None
    if file is not None:
        versions = _versions(env, file, options, limits)
        report_problems(imported := next(versions))
    elif options != Options(env.named_session):
        raise typer.BadParameter("These options are for reading one.", param_hint="FILE")
    else:
        _use_current(env)
    session = env.session.info()
    if not as_json:
        tried = replace(session.limits, **limits)
        play_session(env, imported, tried, step=step, until=until, simulated=simulated)
    if file and imported and follow:
        imported = _follow(env, file, imported, versions, quietly=as_json)
    if as_json:
        print_json(import_json(env, [imported or Imported([session])]))
    if until is not None and until < env.session.info().steps and (repl or env.shell.in_repl):
        env.move_cursor(until)
        notice(f"The cursor is at step {until}: try :next, :prev and :diff. :goto end leaves it.")
    if repl:
        open_repl(env)


def _use_current(env: Env) -> None:
    if not env.present.info().steps:
        empty = f"Session {env.present.name!r} has no steps to play."
        advice = f"Name a trace, or try {env.typed('replay sample:two-agents')}."
        raise NotFoundError(env.missing_session() or f"{empty} {advice}")
    env.use(env.present.name)


def _versions(env: Env, file: str, options: Options, limits: dict[str, Any]) -> Iterator[Imported]:
    """Import a file and go to its session: once, or if it is followed, each time that it grows."""
    from memcli.cli.files import trace_source
    from memcli.session.follow import FileFollower
    from memcli.session.imports import import_file, set_limits

    source, limited = trace_source(file), set[str]()

    def load() -> Imported:
        imported = import_file(env.catalog, source, options, reread=True)
        if not imported.runs:
            raise TraceError(f"{file}: {imported.skipped[-1].reason}.")
        for name, run in imported.runs.items():
            # Steps that are only appended enter the rolling memory under the limits that it has.
            if name not in limited or not run.start.steps:
                set_limits(env.catalog.open(name), run, limits)
        limited.update(imported.runs)
        env.use(next(iter(imported.runs)))
        return imported

    if not options.growing:
        return iter([load()])
    if not (isinstance(source, Path) and (source.is_file() or not source.exists())):
        raise typer.BadParameter("Only a file can be followed.", param_hint="--follow")
    return FileFollower(notice).follow(source, options, load)


def _follow(
    env: Env, file: str, latest: Imported, versions: Iterator[Imported], *, quietly: bool
) -> Imported:
    from memcli.cli.views.replay import LivePrinter

    printer = LivePrinter(env, latest)
    with contextlib.suppress(KeyboardInterrupt):
        notice(f"Following {file}. Ctrl-C stops.")
        for latest in versions:
            printer.show(latest, quietly=quietly)
    return latest
