"""Commands that show what a model would be given, and that mark steps for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from memcli.cli import candidates
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import DEFAULT_BUDGET, Budget, Json, Policy, given_budget, given_policy
from memcli.cli.output import notice, print_json, say
from memcli.steps import ScratchpadStep, Step
from memcli.text.units import parse_count

Ids = Annotated[
    list[str],
    typer.Argument(
        metavar="ID",
        help="Ids such as TR-7 or step-3, or ranges such as TR-2..TR-5 or 2-5.",
        autocompletion=candidates.ids,
    ),
]
Release = Annotated[bool, typer.Option("--undo", help="Let the policy decide again.")]


@command(
    "context",
    [
        "context --budget 8k",
        "context --policy keep_last_n_steps:10 --budget none",
        "context --at 40 --why TR-7",
        "context --messages anthropic",
    ],
    travels=True,
)
def context(
    env: Env,
    budget: Budget = None,
    policy: Policy = None,
    why: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Say why this step is whole, compressed or dropped.",
            autocompletion=candidates.ids,
        ),
    ] = None,
    messages: Annotated[
        Literal["openai", "anthropic", "responses", "plain"] | None,
        typer.Option(case_sensitive=False, help="Print the messages for a model, as JSON."),
    ] = None,
    overview: Annotated[
        bool, typer.Option("--overview", help="A row for each step, without the texts.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the context that a model would get within a budget of tokens."""
    from memcli.analysis.usage import reported_size
    from memcli.cli.views import context as views

    if why is not None and messages:
        raise typer.BadParameter("Ask for --why or --messages, not both.", param_hint="--why")
    shown = env.memory().context(given_budget(budget, policy), given_policy(policy))
    imported = env.session.info().imported
    reported = reported_size(env.session.entries() if imported else [])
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
    elif budget is None or shown.policy == "recorded":
        env.warn_if_fitted("context")
    if shown.estimated:
        notice("The fit is an estimate: no token vocabulary is at hand.")


@command(
    "compress",
    ["compress TR-3", "compress TR-2..TR-5 TR-9", "compress 7 --llm --model NAME"],
)
def compress(
    env: Env,
    ids: Ids,
    undo: Release = False,
    llm: Annotated[bool, typer.Option("--llm", help="Have a model write the summaries.")] = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="MEMCLI_LLM_MODEL", help="For --llm.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For --llm. Default: OPENAI_BASE_URL.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Replace results with a short summary in contexts. The originals are kept."""
    if undo:
        _report(env.memory().release(*ids), "Left {} to the policy.", as_json)
        return
    if llm:
        _summarise(env, ids, model, base_url)
    advice = f"{env.typed('expand ID')} brings a result back."
    _report(env.memory().compress(*ids), f"Compressed {{}}. {advice}", as_json)


def _summarise(env: Env, ids: list[str], model: str | None, base_url: str | None) -> None:
    from memcli.integrations.summarizer import Summarizer, SummaryError

    if not model:
        raise typer.BadParameter("Name one, or set MEMCLI_LLM_MODEL.", param_hint="--model")
    summarizer = Summarizer(env.memory(), model, base_url=base_url)
    for step in env.session.get_all(ids):
        try:
            summarizer.summarize(step.handle)
        except SummaryError as error:
            notice(f"The built-in summary stands. {error}")


@command("expand", ["expand TR-3", "expand 2-5", "expand --undo TR-3"])
def expand(env: Env, ids: Ids, undo: Release = False, as_json: Json = False) -> None:
    """Show results in full in contexts, as far as the budget allows."""
    if undo:
        _report(env.memory().release(*ids), "Left {} to the policy.", as_json)
    else:
        _report(env.memory().expand(*ids), "Expanded {}.", as_json)


@command("pin", ["pin TR-3", "pin --undo TR-3 step-7"])
def pin(
    env: Env,
    ids: Ids,
    undo: Annotated[bool, typer.Option("--undo", help="Unpin them.")] = False,
    as_json: Json = False,
) -> None:
    """Keep steps in every context, in full."""
    if undo:
        _report(env.memory().unpin(*ids), "Unpinned {}.", as_json)
        return
    pinned = env.memory().pin(*ids)
    _report(pinned, "Pinned {}.", as_json)
    size = sum(env.session.count_tokens(pinned)[0])
    if size > (parse_count(DEFAULT_BUDGET) or 0):
        notice(f"That is {size:,} tokens, so no smaller budget will fit until you pin --undo.")


@command("note", ['note "The backend is S3"', 'note --pin "Budget is 900 EUR"'])
def note(
    env: Env,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A fact or a plan.")],
    pinned: Annotated[bool, typer.Option("--pin", help="Keep it in every context.")] = False,
    as_json: Json = False,
) -> None:
    """Record a note, such as a plan or a fixed fact."""
    if not text.strip():
        raise typer.BadParameter("The note is empty.", param_hint="TEXT")
    step = env.memory().add(ScratchpadStep(text, pinned))
    if as_json:
        print_json({"id": step.handle, "step": step.step_number, "pinned": pinned})
    elif pinned:
        say(
            f"Pinned the note as {step.handle}. {env.typed(f'pin --undo {step.handle}')} unpins it."
        )
    else:
        say(f"Recorded the note as {step.handle}.")


def _report(steps: Sequence[Step], sentence: str, as_json: bool) -> None:
    from memcli.cli.views.context import listed

    if as_json:
        print_json([{"id": step.handle, "step": step.step_number} for step in steps])
    else:
        say(sentence.format(listed([step.handle for step in steps])))
