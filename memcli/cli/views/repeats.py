"""Repeats as a table, and links as a tree."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.links import Link
from memcli.analysis.repeats import WASTEFUL, Repeat, group_loops, tally, waste
from memcli.calls.describe import headline
from memcli.cli.output import one_line, write
from memcli.cli.views.table import Cell, Column, fit_width, print_table, print_wrapped
from memcli.steps import Outgoing
from memcli.text.units import plural

Node = dict[str, Any]
"""A call in a tree of links, as `links --json` prints it."""

CAUSES = {
    "forgotten": "the earlier result had left the context",
    "redundant": "the same result was still in the context",
    "retry": "the earlier call failed, or gave no usable result",
    "changed": "the result differs",
    "recheck": "a write in between could have changed the result, so it looked again",
    "polling": "it was waiting for something to change",
}
# As seen from the later call, and from the earlier one.
_RELATION_WORDS = {
    "uses": ("used", "fed"),
    "retries": ("retry of", "retried by"),
    "repeats": ("repeat of", "repeated by"),
    "outdates": ("made stale", "made stale by"),
}


def repeat_json(session: str, repeat: Repeat) -> dict[str, Any]:
    ids = {"id": repeat.step.handle, "of": repeat.of.handle}
    facts = {"cause": repeat.cause, "tokens": repeat.tokens}
    return ids | facts | {"session": session, "loop": repeat.loop}


def print_repeats(
    out: Console, found: Sequence[tuple[str, Repeat]], sessions: bool, exact: bool
) -> None:
    """Print repeats, each given with its session's name, which is shown if `sessions`."""
    if not found:
        write(out, "No call was repeated.")
        return
    columns = [Column("Session", 30), Column("ID"), Column("Of"), Column("Cause")]
    columns += [Column("Tokens", right=True), Column("Call", fills=True)]
    start = 0 if sessions else 1
    print_table(out, columns[start:], (row[start:] for row in _rows(found)))
    repeats = [repeat for _, repeat in found]
    causes = Counter(repeat.cause for repeat in repeats).most_common()
    wasted = plural(waste(repeats), "token")
    write(out, f"\n{plural(len(found), 'repeat')}: {tally(repeats)}.")
    print_wrapped(out, ((Text(f"  {cause}"), CAUSES[cause]) for cause, _ in causes))
    write(out, f"Waste (forgotten and redundant): {'' if exact else 'about '}{wasted}.")


def _rows(found: Sequence[tuple[str, Repeat]]) -> Iterator[list[Cell]]:
    for session, pairs in groupby(found, lambda pair: pair[0]):
        for each in group_loops(repeat for _, repeat in pairs):
            if isinstance(each, Repeat):
                yield [session, each.step.handle, *_cells([each])]
                continue
            loop = "loop", "bold yellow" if each.waste else "bold"
            yield [session, each.span, "", loop, f"{each.tokens:,}", each.causes]
            for same in each.calls():
                times = f"{len(same):,} times" if same[1:] else same[0].step.handle
                yield ["", f"└ {times}", *_cells(same)]


def _cells(same: Sequence[Repeat]) -> list[Cell]:
    first, tokens = same[0], sum(repeat.tokens for repeat in same)
    cause = first.cause, "yellow" if first.cause in WASTEFUL else ""
    return [first.of.handle, cause, f"{tokens:,}", headline(first.step)]


def link_tree(root: Outgoing, links: Sequence[Link], depth: int) -> Node:
    """The links around a call as a tree. Each call is expanded once, nearest the root."""
    around: defaultdict[str, list[tuple[str, Outgoing, str]]] = defaultdict(list)
    for link in links:
        forward, backward = _RELATION_WORDS[link.relation]
        around[link.source.handle].append((forward, link.target, link.detail))
        around[link.target.handle].append((backward, link.source, link.detail))
    tree = _node(root)
    waiting, opened = deque([(tree, "", depth)]), {root.handle}
    while waiting:
        node, parent, left = waiting.popleft()
        for relation, step, detail in around[node["id"]]:
            if step.handle == parent:
                continue
            child = {"relation": relation, "detail": detail} | _node(step)
            node["links"].append(child)
            if left > 1 and step.handle not in opened:
                opened.add(step.handle)
                waiting.append((child, node["id"], left - 1))
    return tree


def _node(step: Outgoing) -> Node:
    about = {"peer": step.peer, "request": step.request, "headline": one_line(headline(step))}
    return {"id": step.handle, **about, "links": []}


def print_tree(out: Console, tree: Node) -> None:
    lines = [_call(tree), *(list(_branches(tree, "")) or ["No call is linked to it."])]
    write(out, "\n".join(fit_width(line, out.width) for line in lines))


def _call(node: Node) -> str:
    detail = node.get("detail")
    aside = f" ({one_line(detail, 40)})" if detail and detail != "retry" else ""
    return f"{node['id']}{aside}  {node['headline']}"


def _branches(node: Node, indent: str) -> Iterator[str]:
    for child in node["links"]:
        last = child is node["links"][-1]
        yield f"{indent}{'└─' if last else '├─'} {child['relation']} {_call(child)}"
        yield from _branches(child, indent + ("   " if last else "│  "))
