"""The command that sets policies side by side."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, given_policy, parsed
from memcli.cli.output import busy, notice, paged, print_json
from memcli.errors import InvalidError, NotFoundError
from memcli.log.events import Entry, numbered
from memcli.session.catalog import DEFAULT_SESSION
from memcli.text.units import parse_count, plural

Named = tuple[str, list[Entry]]


@command(
    "compare",
    [
        "compare sample:refactor --budget 8k,16k",
        "compare monday.jsonl tuesday.jsonl --budget 16k --misses",
        "compare --policy adaptive --policy keep_last_n_steps:20 --json",
    ],
    travels=True,
)
def compare(
    env: Env,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SESSION|FILE",
            help="Files are read, not stored. Default: the current session.",
            autocompletion=candidates.session_names,
        ),
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="N,N", help="Budgets in tokens. Default: 8k,16k,32k."),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Repeat it for several. Default: trim, mask, window, adaptive, and recorded if"
            " the agent compacted.",
        ),
    ] = None,
    cache_price: Annotated[
        float, typer.Option(metavar="SHARE", help="A cached token's share of the full price.")
    ] = 0.1,
    cache_write_price: Annotated[
        float,
        typer.Option(metavar="TIMES", help="What caching a token costs, in times the full price."),
    ] = 1.25,
    misses: Annotated[bool, typer.Option("--misses", help="List each forced repeat.")] = False,
    as_json: Json = False,
) -> None:
    """Compare ways to shorten a context: what each forgets, and what it costs."""
    from memcli.analysis.compare import Comparison, Prices
    from memcli.cli.scoring import score_all
    from memcli.cli.views import compare as view

    if not 0 <= cache_price <= 1:
        raise typer.BadParameter("Give a share from 0 to 1.", param_hint="--cache-price")
    if not 1 <= cache_write_price <= 10:
        raise typer.BadParameter("Give a number from 1 to 10.", param_hint="--cache-write-price")
    prices = Prices(cache_price, cache_write_price)
    budgets = parsed("--budget", _budgets, ",".join(budget or ["8k,16k,32k"]))
    given = {given_policy(name): name for name in policy or ()}
    if sources:
        env.stay_in_present("named sessions or files")
    with busy("Reading"):
        named = [each for typed in dict.fromkeys(sources or ()) for each in _read(env, typed)]
        named = named or [(env.session.name, env.existing().entries())]
        comparison = Comparison(named, env.counter)
    policies = list(given) or comparison.default_policies()
    # A program that names its policies gets a row for each, and no other.
    scores = score_all(comparison, policies if given and as_json else [*policies, None], budgets)
    if not env.counter.exact:
        notice("Token counts are estimates, so each context leaves a margin in its budget.")
    if as_json:
        print_json([view.score_json(score, prices, misses) for score in scores])
    else:
        names = {each.name: name for each, name in given.items()}
        with paged() as out:
            view.print_comparison(out, comparison, scores, prices, misses)
            view.print_next_step(out, scores, prices, names)


def _budgets(text: str) -> list[int]:
    sizes = {parse_count(each) for each in text.split(",")}
    if None in sizes:
        raise InvalidError("Without a budget nothing is forgotten. Try 8k,16k,32k.")
    return sorted(filter(None, sizes))


def _read(env: Env, typed: str) -> Iterator[Named]:
    """A file's runs, or else the session of that name."""
    from memcli.cli.samples import trace_source
    from memcli.traces import read_trace

    source = trace_source(typed)
    if isinstance(source, Path) and not source.is_file():
        if typed == DEFAULT_SESSION or env.catalog.find(typed):
            yield typed, env.existing(typed).entries()
            return
        if not source.exists():
            raise NotFoundError(f"{typed} is not a file. {env.missing_session(typed)}")
    trace = read_trace(source)
    if trace.skipped:
        path, line, reason = trace.skipped[0]
        notice(f"Skipped {plural(len(trace.skipped), 'line')}, from {path}:{line}: {reason}")
    name = Path(typed).name
    for number, run in enumerate(trace.runs, 1):
        yield name if len(trace.runs) == 1 else f"{name}/{number}", list(numbered(run.entries))
