"""The command for agents that debate."""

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
    of_each,
    said_by,
    speaker_of,
    with_rounds,
)
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, parsed
from memcli.cli.output import notice, paged, print_json, say, write
from memcli.cli.views.table import Cell, Column, print_table
from memcli.text.units import parse_count

_BAR = 10


@command(
    "statements",
    ["statements", "statements bull --window 2", "statements bear --exclude host --budget 1k"],
    travels=True,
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
    as_json: Json = False,
) -> None:
    """Show where the speakers in a debate repeat themselves."""
    left_out = [name.strip() for given in exclude or LEFT_OUT for name in given.split(",")]
    said = env.session.said()
    if speaker:
        tokens = parsed("--budget", parse_count, budget)
        layers = env.memory().statements(speaker, window=window, exclude=left_out, budget=tokens)
        if not layers.own:
            speakers = ", ".join(dict.fromkeys(map(speaker_of, said))) or "no one"
            notice(f"{speaker!r} has said nothing yet. So far: {speakers}.")
        if as_json:
            print_json(asdict(layers))
        else:
            with paged() as out:
                write(out, str(layers))
        return
    heard = [(n, m) for n, m in with_rounds(said) if not any(said_by(m, who) for who in left_out)]
    novelties = of_each([message for _, message in heard], env.session.embedder)
    rows = [
        {
            "step": message.step_number,
            "round": number,
            "speaker": speaker_of(message),
            "content": message.content,
            "novelty": novelty.score,
            "nearest": novelty.nearest and novelty.nearest.step_number,
        }
        for (number, message), novelty in zip(heard, novelties, strict=True)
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
        filled = round(score * _BAR)
        style = "red" if score < REPEAT_BELOW else "green"
        return f"{'█' * filled}{'░' * (_BAR - filled)} {score:.0%}", style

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
