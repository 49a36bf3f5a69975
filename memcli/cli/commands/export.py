"""Commands that put a whole session out: `show`, `export` and `report`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer
from rich.text import Text

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import DEFAULT_BUDGET, parsed
from memcli.cli.output import notice, one_line, paged, write_document
from memcli.errors import InvalidError
from memcli.session.listing import shown_title
from memcli.steps import Outgoing, Step
from memcli.system.extras import require
from memcli.text.masking import anonymous, masked, masked_whole, redact_json
from memcli.text.units import parse_count

if TYPE_CHECKING:
    from memcli.analysis.transcript import TranscriptEntry
    from memcli.messages.fields import Json

First = Annotated[int, typer.Option("--from", min=1, max=10**9, metavar="N", help="From step N.")]
Last = Annotated[int | None, typer.Option("--to", min=1, max=10**9, metavar="N", help="To step N.")]


@command("show", ["show", "show --from 40 --to 60 --full"], supports_at=True)
def show(
    env: Env,
    first: First = 1,
    last: Last = None,
    full: Annotated[bool, typer.Option("--full", help="Unfold the results.")] = False,
    redact: Annotated[
        bool, typer.Option("--redact", help="Mask secrets and home folders.")
    ] = False,
) -> None:
    """Print the conversation to read, with each result folded to a line."""
    from memcli.cli.views.transcript import print_dialogue

    entries = _dialogue(env, redact, first, last)
    title = _title(env, redact) if redact else shown_title(env.session)
    with paged() as out:
        out.print(Text(one_line(_heading(env, title, redact), out.width), "bold"))
        print_dialogue(out, entries, full=full)


@command(
    "export",
    [
        "export > run.jsonl",
        "export -s devops -o devops.jsonl --redact",
        "export --format markdown --from 40 --to 60 -o part.md",
        "export --format otlp -o spans.json",
        "export --no-redact -o backup.jsonl",
    ],
    reads=True,
)
def export(
    env: Env,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    format: Annotated[
        Literal["memcli", "markdown", "openai", "graphml", "otlp"],
        typer.Option(
            case_sensitive=False,
            help="Only memcli's own format leaves nothing out.",
        ),
    ] = "memcli",
    first: First = 1,
    last: Last = None,
    redact: Annotated[
        bool | None,
        typer.Option(
            "--redact/--no-redact",
            show_default=False,
            help="Mask secrets and home folders, as by default. memcli's own format is exact,"
            " and needs one of these if it would hold a secret.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON array, not lines.")] = False,
) -> None:
    """Export the session as JSON Lines, Markdown, messages, a graph or OpenTelemetry spans."""
    from memcli.cli.files import write_file

    if format != "markdown" and (first > 1 or last):
        raise typer.BadParameter("A range is for --format markdown.", param_hint="--from, --to")
    env.existing()
    masks = redact is not False
    writers: dict[str, Callable[[], Iterable[str]]] = {
        "memcli": lambda: _memcli_format(env, redact, as_json),
        "markdown": lambda: _markdown(env, masks, first, last),
        "openai": lambda: _openai(env, masks),
        "graphml": lambda: _graphml(env, masks),
        "otlp": lambda: _otlp(env, masks),
    }
    if output is None or output == Path("-"):
        write_document(writers[format]())
    else:
        write_file(env, output, writers[format]())
        notice(f"Wrote {output}.")
        if format == "memcli" and output.suffix.lower() == ".md":
            notice("It holds JSON. For Markdown, add --format markdown.")


@command("report", ["report", "report -s refactor --budget 8k -o refactor.html"], reads=True)
def report(
    env: Env,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="The page, or - for standard output."),
    ] = Path("memcli-report.html"),
    budget: Annotated[
        str, typer.Option(metavar="TOKENS", help="The budget to mark, and to compare policies at.")
    ] = DEFAULT_BUDGET,
    redact: Annotated[
        bool,
        typer.Option("--redact/--no-redact", help="Mask secrets and home folders, as by default."),
    ] = True,
) -> None:
    """Write the session as one self-contained HTML page, with secrets masked."""
    from memcli.cli.files import write_file
    from memcli.cli.report import render
    from memcli.session.usage import Usage

    size = parsed("--budget", parse_count, budget)
    if size is None:
        raise typer.BadParameter("The report needs a budget. Try 16k.", param_hint="--budget")
    entries = env.existing().entries()
    env.warn_if_outdated()
    counted = [env.session.info(), *env.catalog.sub_agents(env.session.name)]
    env.warn_if_partial(counted)
    shares = Usage.with_sub_agents(env.catalog, env.session.info(), None).shares(env.session.name)
    page = render(
        env.session.name,
        entries,
        env.counter,
        size,
        shares,
        masked=redact,
        title=env.session.info().title,
        is_partial=any(each.partial for each in counted),
        embedder=lambda: env.session.embedder,
    )
    if output == Path("-"):
        # The page declares UTF-8, whatever the terminal's encoding is.
        sys.stdout.flush()
        sys.stdout.buffer.write(page.encode())
    else:
        write_file(env, output, [page])
        notice(f"Wrote {output}.")


def _mask(redact: bool) -> Callable[[Any], Any]:
    return partial(redact_json, mask=anonymous) if redact else lambda value: value


def _masked(step: Step, redact: bool) -> Step:
    """Return a step as it may be shown. Mask first: a secret that is cut escapes masking."""
    return masked(step, anonymous) if redact else replace(step, extra=None)


def _heading(env: Env, title: str | None, redact: bool) -> str:
    info = env.session.info()
    heading: str = title or _mask(redact)(info.name)
    return f"(partial) {heading}" if info.partial else heading


def _title(env: Env, redact: bool) -> str | None:
    return shown_title(env.session, anonymous) if redact else env.session.info().title


def _dialogue(env: Env, redact: bool, first: int, last: int | None) -> Iterable[TranscriptEntry]:
    """Read the session's steps in this range, masked if asked, as entries of a transcript."""
    from memcli.analysis.transcript import dialogue

    if last is not None and last < first:
        raise typer.BadParameter(f"Step {last} comes before step {first}.", param_hint="--to")
    session = env.existing()
    session.check_step(first if first > 1 else 0)
    log = session.state()
    steps = (step for n, step in log.steps.items() if first <= n <= (last or n))
    return dialogue(log, (_masked(step, redact) for step in steps))


def _markdown(env: Env, redact: bool, first: int, last: int | None) -> Iterable[str]:
    from memcli.cli.views.transcript import markdown

    heading = _heading(env, _title(env, redact), redact)
    return markdown(heading, _dialogue(env, redact, first, last))


def _memcli_format(env: Env, redact: bool | None, as_array: bool) -> Iterable[str]:
    from memcli.session.imports import stored_run
    from memcli.traces.native import run_lines

    run = stored_run(env.session)
    if redact is None and (place := _first_secret(run_lines(run), shown_title(env.session))):
        raise InvalidError(
            f"Nothing was exported: {place} of session {run.name!r} seems to hold a secret."
            " Add --redact to mask secrets, or --no-redact for an exact copy."
        )
    lines = run_lines(replace(run, title=_title(env, True)) if redact else run)
    lines = map(_mask(bool(redact)), lines)
    return (json.dumps(each) + "\n" for each in ([list(lines)] if as_array else lines))


def _first_secret(lines: Iterable[Json], title: str | None) -> str | None:
    """Say where masking would change an export, if anywhere. `title` is the masked one."""
    about, *rest = lines
    for line in rest:
        if redact_json(line) != line:
            is_update = line["type"] == "update"
            return str(line["id"] if is_update else line.get("ref") or f"a {line['type']}")
    if about.get("title") != title:
        return "the title"
    return "the description" if redact_json(about) != about else None


def _graphml(env: Env, redact: bool) -> Iterable[str]:
    from memcli.analysis.links import to_graphml
    from memcli.analysis.session import SessionAnalysis

    calls = cast(list[Outgoing], env.session.steps("call", "delegation"))
    links = SessionAnalysis(env.session.entries(), env.counter).links
    return [to_graphml(calls, links, _mask(redact))]


def _otlp(env: Env, redact: bool) -> Iterable[str]:
    from memcli.log.events import Request
    from memcli.log.fold import LogState
    from memcli.session.imports import stored_run

    require("otel")
    from memcli.traces.otlp import to_otlp

    run = replace(stored_run(env.session), title=_title(env, redact))
    steps, mask = LogState(run.entries).steps, _mask(redact)
    vars(run).update({name: mask(text) for name, text in vars(run).items() if type(text) is str})
    run.entries = [
        _masked(steps[each.step_number], redact) if isinstance(each, Step) else each
        for each in run.entries
        if isinstance(each, Step | Request)
    ]
    run.entries = [masked_whole(e) if redact and isinstance(e, Request) else e for e in run.entries]
    return [to_otlp(run), "\n"]


def _openai(env: Env, redact: bool) -> Iterable[str]:
    from memcli.context.turns import Transcript
    from memcli.messages.write import to_openai

    transcript = Transcript()
    for step in env.session.steps():
        transcript.feed(_masked(step, redact))
    return [json.dumps(list(to_openai(transcript.turns, transcript.call_ids)), indent=2), "\n"]
