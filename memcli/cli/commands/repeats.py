"""Commands that show which calls were repeated, and which used each other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Id, JsonOption, PolicyOption, given_policy, parsed
from memcli.cli.output import paged, print_json, say
from memcli.errors import InvalidError
from memcli.steps import Outgoing
from memcli.text.units import parse_count, parse_duration

if TYPE_CHECKING:
    from memcli.calls.effects import Declarations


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
    names = [each.name for each in env.every()] if everywhere else [env.session.name]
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
