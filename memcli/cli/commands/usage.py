"""Commands that show what a session cost, forgot and repeated."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from memcli.cli.options import Id, JsonOption, PolicyOption, When, given_policy, given_time, parsed
from memcli.cli.output import notice, paged, print_json, say, write
from memcli.cli.views.table import Cell, Column, print_table
from memcli.errors import InvalidError
from memcli.steps import Outgoing
from memcli.text.units import parse_count, parse_duration
from memcli.values import as_moment, wall_clock

if TYPE_CHECKING:
    from memcli.calls.effects import Declarations

_NOVELTY_BAR = 10

ByOption = Annotated[
    Literal["day", "project", "model", "session", "tool"] | None,
    typer.Option(case_sensitive=False, help="Add up by this. Days are in UTC."),
]


@command(
    "usage",
    ["usage", "usage --at 120", "usage --all --by day --since 7d", "usage --by tool --json"],
    supports_at=True,
)
def usage(
    env: Env,
    everywhere: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    by: ByOption = None,
    since: When = None,
    as_json: JsonOption = False,
) -> None:
    """Show requests, tokens and cost as the provider counted them, and what filled the context."""
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import usage as view
    from memcli.cli.views.usage import print_context_sizes, prompt_json
    from memcli.session.usage import By as Grouping
    from memcli.session.usage import Usage

    when, catalog = given_time("--since", since), env.catalog
    # Two columns of names would leave neither readable.
    columns: tuple[Grouping, ...] = (
        ("session", "model") if as_json and not by else (by or "session",)
    )
    if everywhere:
        env.stay_in_present("--all")
        found = Usage(catalog, every := catalog.every(), as_moment(when, wall_clock()))
        view.print_rows(found, columns, as_json)
        env.warn_if_partial(every)
        for each in found.left_out_notices():
            notice(each)
        return

    session, at = env.existing(), env.at
    name, start = session.name, as_moment(when, session.now() or wall_clock())
    found = Usage.with_sub_agents(catalog, session.info(), start)
    env.warn_if_partial(catalog.sub_agents(name))
    if at is not None:
        found.stop_at(session)
    estimated, detailed = name in found.without_counts, not by and (at is not None or not as_json)
    sizes = SessionAnalysis(session.entries(), env.counter).sizes if estimated or detailed else None
    if sizes and sizes.prompts and estimated:
        found.estimate(name, sizes)
        lacks = "" if session.info().outdated else f"Session {name!r} has no token counts. "
        notice(f"{lacks}These are estimates from the transcript.")
    env.warn_if_outdated()
    if not (sizes and detailed):
        own = None if by == "session" else name
        view.print_rows(found, columns, as_json, own)
    elif as_json:
        print_json(prompt_json(sizes, at or 0))
    else:
        with paged() as out:
            view.print_session(out, found, session.info())
            print_context_sizes(out, sizes, at, env.counter.exact)


@command(
    "compactions",
    ["compactions", "compactions --full", "compactions --json"],
    supports_at=True,
)
def compactions(
    env: Env,
    full: Annotated[
        bool, typer.Option("--full", help="Do not shorten summaries and lists.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what each compaction kept and lost, and what was read again."""
    from memcli.analysis.compactions import restored
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import compactions as view

    analysis = SessionAnalysis(env.existing().entries(), env.counter)
    found = [(each, restored(analysis.entries, each)) for each in analysis.compactions]
    env.warn_if_outdated()
    if as_json:
        print_json([view.compaction_json(*each) for each in found])
    elif not found:
        never = "never" if env.at is None else "had not yet"
        say(f"The agent of session {env.session.name!r} {never} compacted its context.")
    else:
        with paged() as out:
            view.print_compactions(out, found, full)


@command(
    "repeats",
    ["repeats", "repeats --all --budget 16k", "repeats --read-only lookup --volatile weather=10m"],
    supports_at=True,
)
def repeats(
    env: Env,
    everywhere: Annotated[bool, typer.Option("--all", help="Every session.")] = False,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help="Count as forgotten what would not have fitted."),
    ] = None,
    policy: PolicyOption = None,
    read_only: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="A tool that changes nothing.")
    ] = None,
    volatile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOOL[=AGE]", help="A tool whose result changes by itself, or after that age."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the calls that were made again, each with its cause and cost."""
    from memcli.analysis.repeats import Repeat, find_repeats
    from memcli.cli.views import repeats as view
    from memcli.context.builder import Replay

    size = None if budget is None else parsed("--budget", parse_count, budget)
    if policy is not None and budget is None:
        raise typer.BadParameter("A policy needs a --budget.", param_hint="--policy")
    chosen, declared = given_policy(policy), _declared(read_only or [], volatile or [])
    if everywhere:
        env.stay_in_present("--all")
    names = [each.name for each in env.catalog.every()] if everywhere else [env.session.name]
    counter = env.counter
    found: list[tuple[str, Repeat]] = []
    for name in names:
        entries = env.existing(name if everywhere else None).entries()
        simulated = Replay(entries, chosen, size, counter) if size else None
        found += ((name, each) for each in find_repeats(entries, counter, declared, simulated))
    if not everywhere:
        env.warn_if_outdated()
    if as_json:
        print_json([view.repeat_json(*each) for each in found])
    else:
        with paged() as out:
            view.print_repeats(out, found, everywhere, counter.exact)
        if found and budget is None and all(each.cause != "forgotten" for _, each in found):
            say(
                "None came from forgetting. To simulate a smaller context, add --budget 16k.", "dim"
            )


def _declared(read_only: list[str], volatile: list[str]) -> Declarations:
    from memcli.calls.effects import Declaration

    declared = dict.fromkeys(read_only, Declaration(read_only=True))
    for typed in volatile:
        tool, equals, age = typed.partition("=")
        ttl = parsed("--volatile", parse_duration, age) if equals else None
        declared[tool] = Declaration(tool in read_only or None, True, ttl)
    return declared


@command("links", ["links TR-7", "links 7 --depth 1 --json"], supports_at=True)
def links(
    env: Env,
    id: Id,
    depth: Annotated[
        int, typer.Option(min=1, max=20, metavar="N", help="How many links away to go.")
    ] = 2,
    as_json: JsonOption = False,
) -> None:
    """Show which earlier results a call used, which later calls used it, and its repeats."""
    from memcli.analysis.session import SessionAnalysis
    from memcli.cli.views import repeats as view

    analysis = SessionAnalysis(env.existing().entries(), env.counter)
    step = env.session.get(id)
    if not isinstance(step, Outgoing):
        raise InvalidError(f"{step.handle} is a {step.kind}, and only outgoing calls have links.")
    tree = view.link_tree(step, analysis.links, depth)
    if as_json:
        print_json(tree)
    else:
        with paged() as out:
            view.print_tree(out, tree)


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


@command("brief", ["brief", "brief --at 120"], supports_at=True)
def brief(env: Env, as_json: JsonOption = False) -> None:
    """Print what the agent would most need back after a compaction, in at most 10,000 bytes."""
    from memcli.integrations.hooks.install import lookup_tool

    session = env.existing()
    info = session.info()
    tool = lookup_tool(info.format, env.catalog.file, Path(info.project or ""))
    text = session.brief(lookup_tool=tool).text
    if as_json:
        print_json({"text": text, "bytes": len(text.encode())})
    elif text:
        with paged() as out:
            write(out, text)
    else:
        notice(f"Session {env.session.name!r} has nothing that its agent would need back.")
