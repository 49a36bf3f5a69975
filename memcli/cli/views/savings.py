"""Printing `savings`: what to change, what the cost went on, and the replays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.advice import Advice, Configured, advise
from memcli.analysis.cache_misses import HOUR, CacheMiss
from memcli.analysis.cost_replay import Settings
from memcli.analysis.fixed_prompt import FixedPart
from memcli.analysis.savings import LIFETIMES, THRESHOLDS, Cause, Savings, summed
from memcli.cli.charts import CATEGORY_LABELS
from memcli.cli.output import one_line, remark
from memcli.cli.views.table import Cell, Column, print_table, print_wrapped
from memcli.cli.views.usage import about_cost, format_cost, why_empty
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.listing import short_ids, with_shown_titles
from memcli.session.usage import Usage
from memcli.text.units import format_dollars, format_tokens, plural

_MOST_ADVICE, _MOST_ROWS = 3, 5
_LONGEST_TITLE = 32
_CAUSES = {
    "cache_miss_pause": "Cache misses after a pause",
    "cache_miss_model": "Cache misses on a change of model",
    "cache_miss_other": "Other cache misses",
    "fixed_prompt": "The fixed prompt",
    "large_results": "Large results, carried for long",
    "repeats": "Repeated calls",
}
_SETTINGS = [
    *(("compact_at", each, Settings(compact_at=each)) for each in THRESHOLDS),
    *(("cache_lifetime", each, Settings(cache_lifetime=each)) for each in LIFETIMES),
]


def savings_json(savings: Savings) -> dict[str, Any]:
    def replayed(settings: Settings) -> dict[str, Any]:
        cost, compactions = savings.replayed(settings)
        is_known = savings.totals.cost is not None
        return {"cost": round(cost, 6) if is_known else None, "compactions": compactions}

    return {
        "cost": savings.totals.cost,
        "causes": [each._asdict() for each in savings.causes],
        "replayed_cost": replayed(Settings())["cost"],
        "settings": [
            {"setting": name, "value": value} | replayed(each) for name, value, each in _SETTINGS
        ],
    }


def print_savings(
    out: Console,
    savings: Savings,
    usage: Usage,
    catalog: Catalog,
    clients: Mapping[str, Configured],
    of_all: bool,
) -> None:
    """Print the advice, the causes and the replays. `of_all` says that no project was left out."""
    if not savings.sessions:
        remark(out, why_empty(usage))
        return
    out.print(Text(_heading(savings, usage, catalog), "bold"))
    if savings.cost:
        advice = advise(savings, clients)[:_MOST_ADVICE]
        _print_advice(out, savings, advice, clients)
        if caveats := list(_caveats(advice, clients, of_all)):
            remark(out, "\n".join(["", *caveats]))
    if rows := list(_cause_rows(savings, of_all)):
        out.print()
        figures = (Column(each, right=True) for each in ("Count", "Tokens", "Cost", "Share"))
        print_table(out, [Column("Where it went", fills=True, names=True), *figures], rows)
        remark(out, "Causes overlap, so do not add them up.")
    _print_replays(out, savings, clients)
    remark(out, about_cost(savings.totals))


def _heading(savings: Savings, usage: Usage, catalog: Catalog) -> str:
    sub_agents = sum(each.is_sub_agent for each in savings.sessions)
    counts = (len(savings.sessions) - sub_agents, "session"), (sub_agents, "sub-agent")
    which = " and ".join(plural(*each) for each in counts if each[0])
    if len(savings.sessions) - sub_agents == 1:
        [name] = (each.spending.session for each in savings.sessions if not each.is_sub_agent)
        which = which.replace("1 session", _label(catalog, usage.sessions[name]), 1)
    cost = f", {format_cost(savings.totals)}" if savings.cost else ""
    return f"{which}: {plural(savings.totals.requests, 'request')}{cost}"


def _label(catalog: Catalog, session: SessionInfo) -> str:
    """A session's short name, or else its short id and title."""
    id = short_ids(catalog.every()).get(session.name, session.name)
    title = id != session.name and with_shown_titles(catalog, [session])[0].title
    return one_line(id) + (f" ({one_line(title, _LONGEST_TITLE)})" if title else "")


def _print_advice(
    out: Console, savings: Savings, advice: Sequence[Advice], clients: Mapping[str, Configured]
) -> None:
    if not advice:
        out.print("\nNo setting or habit that memcli knows of would save much here.")
    for number, each in enumerate(advice, 1):
        where = f" in {_title(each.agent, clients)}" if len(savings.by_agent) > 1 else ""
        worth = f"{format_dollars(each.saving)} ({_share(each.saving, savings.cost)})"
        basis = {
            "at most": f"at most {worth}",
            "if halved": f"{worth} if halved",
            "measured": worth,
        }
        saves = basis.get(each.basis, f"{worth}, {each.basis}")
        out.print()
        out.print(Text(f"{number}. {one_line(each.change)}{where}: saves {saves}", "bold"))
        print_wrapped(out, [(Text(" "), one_line(text)) for text in (each.how, each.why)])


def _caveats(
    advice: Sequence[Advice], clients: Mapping[str, Configured], of_all: bool
) -> Iterator[str]:
    if advice[1:]:
        yield "Each saving is for that change alone, so do not add them up."
    if any(each.basis == "simulated" for each in advice):
        yield "A simulation cannot see the quality of the work."
    if not of_all and any(
        client.file in each.how for each in advice for client in clients.values()
    ):
        yield "A setting applies to all your sessions, so check it with --all."


def _cause_rows(savings: Savings, of_all: bool) -> Iterator[list[Cell]]:
    def row(label: str, each: Cause, style: str) -> list[Cell]:
        figures = [f"{each.count:,}" if each.count else "", format_tokens(each.tokens)]
        figures += format_dollars(each.cost), _share(each.cost, savings.cost)
        return [(text, style) for text in (label, *figures)]

    for cause in savings.causes:
        if cause.tokens:
            yield row(_CAUSES[cause.cause], cause, "")
            details = _details(savings, cause, of_all)
            yield from (row(f"↳ {each.cause}", each, "dim") for each in details)


def _details(savings: Savings, cause: Cause, of_all: bool) -> list[Cause]:
    """The largest parts of a cause, each under its label."""
    if cause.cause == "fixed_prompt":
        parts = savings.fixed_prompt
        most = 2 * _MOST_ROWS if of_all else len(parts)
        rest = [summed(plural(len(parts[most:]), "smaller part"), 0, parts[most:])]
        return [summed(_part_label(e), 0, [e]) for e in parts[:most]] + rest * (len(parts) > most)
    if cause.cause == "large_results":
        return [summed(e.name, e.results, [e]) for e in savings.large_results[:_MOST_ROWS]]
    groups = defaultdict[str, list[CacheMiss]](list)
    is_one = sum(not each.is_sub_agent for each in savings.sessions) == 1
    for session in savings.sessions:
        for miss in session.spending.misses:
            if cause.cause != f"cache_miss_{miss.cause}":
                continue
            if is_one:
                where = "in a sub-agent" if session.is_sub_agent else f"after step {miss.step}"
                groups[f"{where}: {miss.why}"].append(miss)
            elif miss.cause == "pause":
                groups["over an hour" if miss.pause > HOUR else "up to an hour"].append(miss)
            elif miss.cause == "other":
                groups[miss.why].append(miss)
    rows = (summed(label, len(each), each) for label, each in groups.items())
    return sorted(rows, key=lambda each: (-(each.cost or 0), -each.tokens))[:_MOST_ROWS]


def _part_label(part: FixedPart) -> str:
    if part.kind == "mcp":
        return f"MCP server {part.name}{'' if part.called else ', never called'}"
    return part.name or CATEGORY_LABELS[part.kind]


def _print_replays(out: Console, savings: Savings, clients: Mapping[str, Configured]) -> None:
    unchanged = savings.replayed(Settings()).cost
    rows: list[list[Cell]] = []
    for name, value, settings in _SETTINGS:
        if unchanged and savings.changed_by(settings, Settings()):
            cost, compactions = savings.replayed(settings)
            label = f"Compact at {format_tokens(value)}"
            if name == "cache_lifetime":
                label = f"Keep Claude's cache for {'an hour' if value == HOUR else '5 minutes'}"
            change = f"{(cost - unchanged) / unchanged:+z.0%}"
            rows.append(
                [label, format_dollars(cost), change, f"{compactions:+,}" if compactions else ""]
            )
    if not rows:
        return
    out.print()
    figures = (Column(each, right=True) for each in ("Cost", "Change", "Compactions"))
    rows.insert(0, ["Nothing changed", format_dollars(unchanged), "", ""])
    print_table(out, [Column("Simulated", fills=True), *figures], rows)
    remark(out, "The replay assumes the same work, and cannot see its quality.")
    if savings.changed_by(Settings(min(THRESHOLDS)), Settings()):
        sources = [
            f"{count} of your own in {_title(agent, clients)}"
            for agent, count in sorted(savings.measured.items())
        ]
        sources += ["typical ones"] * (len(sources) < len(savings.by_agent))
        remark(out, f"Its compactions are modelled on {' and '.join(sources)}.")


def _title(agent: str, clients: Mapping[str, Configured]) -> str:
    return clients[agent].title if agent in clients else agent


def _share(cost: float | None, total: float) -> str:
    if cost is None or not total:
        return "-"
    return f"{cost / total:.0%}" if cost / total >= 0.01 else "<1%"
