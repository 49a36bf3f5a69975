"""The command that shows where a debate repeats itself."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.console import Console

from memcli.analysis.debate import (
    LEFT_OUT,
    REPEAT_BELOW,
    by_round,
    dry_since,
    rate_statements,
    speaker_of,
    statements_for,
)
from memcli.cli.app import command
from memcli.cli.charts import meter
from memcli.cli.env import Env
from memcli.cli.options import JsonOption, parsed
from memcli.cli.output import notice, paged, print_json, say, write
from memcli.cli.views.table import Cell, Column, print_table
from memcli.text.units import parse_count

_NOVELTY_BAR = 10


@command(
    "statements",
    ["statements", "statements bull --window 2", "statements bear --exclude host --budget 1k"],
    supports_at=True,
)
def statements(
    env: Env,
    speaker: Annotated[
        str | None,
        typer.Argument(
            metavar="SPEAKER", help="Print what this speaker's next prompt should hold."
        ),
    ] = None,
    window: Annotated[
        int,
        typer.Option(
            min=0, metavar="N", help="How many of the others' latest statements to include."
        ),
    ] = 3,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="Whom to leave out. Default: moderator and judge."),
    ] = None,
    budget: Annotated[str, typer.Option(metavar="TOKENS", help="For the transcript.")] = "2k",
    as_json: JsonOption = False,
) -> None:
    """Show where the speakers in a debate repeat themselves."""
    left_out = [name.strip() for given in exclude or LEFT_OUT for name in given.split(",")]
    said = env.session.said()
    if speaker:
        tokens = parsed("--budget", parse_count, budget)
        found = statements_for(said, speaker, window, left_out, tokens, env.counter)
        if not found.own:
            speakers = ", ".join(dict.fromkeys(map(speaker_of, said))) or "no one"
            notice(f"{speaker!r} has said nothing yet. So far: {speakers}.")
        if as_json:
            print_json(asdict(found))
        else:
            with paged() as out:
                write(out, str(found))
        return
    rows = [
        {
            "step": message.step_number,
            "round": number,
            "speaker": speaker_of(message),
            "content": message.content,
            "novelty": novelty.score,
            "nearest": novelty.nearest and novelty.nearest.step_number,
        }
        for number, message, novelty in rate_statements(said, left_out, env.session.embedder)
        if novelty
    ]
    if as_json:
        print_json(rows)
    elif rows:
        with paged() as out:
            _print_rounds(out, rows)
    else:
        say(env.missing_session() or f"No one has spoken. Try {env.typed('replay sample:debate')}.")


def _print_rounds(out: Console, rows: list[dict[str, Any]]) -> None:
    def bar(score: float) -> Cell:
        filled = round(score * _NOVELTY_BAR)
        style = "red" if score < REPEAT_BELOW else "green"
        return f"{meter(filled, _NOVELTY_BAR)} {score:.0%}", style

    def cells(row: dict[str, Any]) -> list[Cell]:
        is_repeat = row["novelty"] < REPEAT_BELOW and row["nearest"]
        repeats = f"step {row['nearest']}" if is_repeat else ""
        place = str(row["round"]), (str(row["step"]), "dim")
        return [*place, row["speaker"], bar(row["novelty"]), repeats, row["content"]]

    columns = [Column("Round", right=True), Column("Step", right=True), Column("Speaker", 12)]
    columns += [Column("Novelty"), Column("Repeats"), Column("Statement", fills=True)]
    print_table(out, columns, map(cells, rows))
    means = by_round((row["round"], row["novelty"]) for row in rows)
    out.print("\nNovelty by round: " + ", ".join(f"{n}: {mean:.0%}" for n, mean in means[-12:]))
    if (dry := dry_since(means)) is not None:
        out.print(f"The debate has run dry since round {dry}.", style="yellow")
