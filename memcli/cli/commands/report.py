"""The command that puts a session on one page."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import DEFAULT_BUDGET, parsed
from memcli.cli.output import notice
from memcli.text.units import parse_count


@command("report", ["report", "report -s refactor --budget 8k -o refactor.html"])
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
