"""Commands that keep an agent within a budget: contexts, policies and the memory tools."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from memcli.cli import options
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import (
    DEFAULT_BUDGET,
    BudgetOption,
    JsonOption,
    PolicyOption,
    StoreMasked,
    given_budget,
    given_policy,
    parsed,
)
from memcli.cli.output import busy, notice, paged, print_json, say
from memcli.errors import InvalidError, NotFoundError
from memcli.log.events import Entry, numbered
from memcli.session.catalog import DEFAULT_SESSION
from memcli.steps import Step
from memcli.system.extras import require
from memcli.text.units import parse_count, plural

IdsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="ID",
        help="Ids such as TR-7 or step-3, or ranges such as TR-2..TR-5 or 2-5.",
        autocompletion=options.ids,
    ),
]
Release = Annotated[bool, typer.Option("--undo", help="Let the policy decide again.")]


Named = tuple[str, list[Entry]]


@command(
    "context",
    [
        "context --budget 8k",
        "context --policy keep_last_n_steps:10 --budget none",
        "context --at 40 --why TR-7",
        "context --messages anthropic",
        "context --request 12 --overview",
    ],
    supports_at=True,
)
def context(
    env: Env,
    budget: BudgetOption = None,
    policy: PolicyOption = None,
    request: Annotated[
        int | None,
        typer.Option(metavar="N", help="Show what the Nth request of `fit` or an adapter held."),
    ] = None,
    why: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Say why this step is whole, compressed or dropped.",
            autocompletion=options.ids,
        ),
    ] = None,
    messages: Annotated[
        Literal["openai", "anthropic", "responses", "plain"] | None,
        typer.Option(case_sensitive=False, help="Print the messages for a model, as JSON."),
    ] = None,
    overview: Annotated[
        bool, typer.Option("--overview", help="A row for each step, without the texts.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the context that a model would get within a budget, or what `fit` has sent."""
    from memcli.analysis.usage import reported_size
    from memcli.cli.views import context as views

    if why is not None and messages:
        raise typer.BadParameter("Ask for --why or --messages, not both.", param_hint="--why")
    if request is not None and (budget or policy):
        raise typer.BadParameter("A request had its own budget and policy.", param_hint="--request")
    session = env.session
    sent = None if budget or policy else session.sent_request(request)
    if sent and request is not None and messages:
        print_json(sent.messages(messages))
        return
    if sent:
        shown = session.sent_context(sent, and_later=request is None)
    else:
        shown = session.context(given_policy(policy), given_budget(budget, policy))
    imported = session.info().imported
    reported = reported_size(session.entries() if imported else [])
    if why is not None:
        views.print_why(shown, env.present.get(why), env.at, as_json)
    elif messages:
        print_json(shown.to_messages(messages))
    elif as_json:
        print_json(views.context_json(shown) | {"reported_tokens": reported and reported[1]})
    else:
        views.print_context(shown, overview)
    if missing := env.missing_session():
        notice(missing)
    elif imported and not env.warn_if_outdated():
        notice(views.beside_reported(shown, reported, env.typed("usage")))
    elif sent and request is None:
        notice(f"This is request {sent.number:,} as it was sent, and any steps since.")
    if shown.estimated:
        notice("The fit is an estimate: no token vocabulary is at hand.")


@command(
    "compress",
    ["compress TR-3", "compress TR-2..TR-5 TR-9", "compress 7 --llm --model NAME"],
)
def compress(
    env: Env,
    ids: IdsArgument,
    undo: Release = False,
    llm: Annotated[bool, typer.Option("--llm", help="Have a model write the summaries.")] = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="MEMCLI_LLM_MODEL", help="For --llm.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For --llm. Default: OPENAI_BASE_URL.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replace results with a short summary in contexts. The originals are kept."""
    if undo:
        _report(env.session.mark_ids("release", ids), "Left {} to the policy.", as_json)
        return
    if llm:
        _summarise(env, ids, model, base_url)
    advice = f"{env.typed('expand ID')} brings a result back."
    _report(env.session.mark_ids("compress", ids), f"Compressed {{}}. {advice}", as_json)


def _summarise(env: Env, ids: list[str], model: str | None, base_url: str | None) -> None:
    from memcli.integrations.summarizer import Summarizer, SummaryError
    from memcli.memory import memory_of

    if not model:
        raise typer.BadParameter("Name one, or set MEMCLI_LLM_MODEL.", param_hint="--model")
    summarizer = Summarizer(memory_of(env.session), model, base_url=base_url)
    for step in env.session.get_all(ids):
        try:
            summarizer.summarize(step.handle)
        except SummaryError as error:
            notice(f"The built-in summary stands. {error}")


@command("expand", ["expand TR-3", "expand 2-5", "expand --undo TR-3"])
def expand(env: Env, ids: IdsArgument, undo: Release = False, as_json: JsonOption = False) -> None:
    """Show results in full in contexts, as far as the budget allows."""
    if undo:
        _report(env.session.mark_ids("release", ids), "Left {} to the policy.", as_json)
    else:
        _report(env.session.mark_ids("expand", ids), "Expanded {}.", as_json)


@command("pin", ["pin TR-3", "pin --undo TR-3 step-7"])
def pin(
    env: Env,
    ids: IdsArgument,
    undo: Annotated[bool, typer.Option("--undo", help="Unpin them.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Keep steps in every context, in full."""
    if undo:
        _report(env.session.mark_ids("unpin", ids), "Unpinned {}.", as_json)
        return
    pinned = env.session.mark_ids("pin", ids)
    _report(pinned, "Pinned {}.", as_json)
    size = sum(env.session.count_tokens(pinned)[0])
    if size > (parse_count(DEFAULT_BUDGET) or 0):
        notice(f"That is {size:,} tokens, so no smaller budget will fit until you pin --undo.")


def _report(steps: Sequence[Step], sentence: str, as_json: bool) -> None:
    from memcli.cli.views.context import listed

    if as_json:
        print_json([{"id": step.handle, "step": step.step_number} for step in steps])
    else:
        say(sentence.format(listed([step.handle for step in steps])))


@command(
    "compare",
    [
        "compare sample:refactor --budget 8k,16k",
        "compare monday.jsonl tuesday.jsonl --budget 16k --misses",
        "compare --policy adaptive --policy keep_last_n_steps:20 --json",
    ],
    supports_at=True,
)
def compare(
    env: Env,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SESSION|FILE",
            help="Files are read, not stored. Default: the current session.",
            autocompletion=options.session_names,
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
    as_json: JsonOption = False,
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
    scores = score_all(comparison, [*policies, None], budgets)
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
    from memcli.cli.files import trace_source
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


@command("mcp", ["mcp", "mcp --db agent.db -s deploy", "mcp --client codex"])
def mcp(
    env: Env,
    client: Annotated[
        Literal["claude-code", "codex"] | None,
        typer.Option(
            metavar="NAME",
            help="claude-code or codex: answer each call from that agent's own session.",
        ),
    ] = None,
    redact: StoreMasked = False,
) -> None:
    """Let an agent search its own memory, as an MCP server on stdio.

    Secrets are masked in its answers, unless --client finds the calling agent's own session.
    """
    if env.shell.in_repl:
        raise typer.BadParameter("An MCP client starts this itself, as `memcli mcp`.")
    if client and env.flagged_session:
        raise typer.BadParameter("It does not go with --session.", param_hint="--client")
    require("mcp")
    from memcli.integrations.hooks.clients import CLIENTS
    from memcli.integrations.mcp import build_client_server, build_server
    from memcli.memory import memory_of

    if client:
        build_client_server(
            CLIENTS[client], env.path, env.encoding, redact=redact, refresh=env.refreshes
        ).run("stdio")
    else:
        # Never the project's latest: an agent gets only a session that someone picked for it.
        name = env.named_session or env.catalog.chosen() or env.catalog.unnamed()
        with memory_of(env.catalog.open(name, redact=redact)) as memory:
            build_server(memory, refresh=env.refreshes).run("stdio")
