"""How a session's calls depend on each other, also as GraphML."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree as xml

from memcli.analysis.needs import NeedFinder
from memcli.analysis.repeats import Repeat, file_name, names_written
from memcli.calls.effects import ParsedCall
from memcli.context.builder import CountsTokens
from memcli.steps import ActionStep, Outgoing, Step, batches
from memcli.text.shorten import with_ellipses
from memcli.values import to_json

Relation = Literal["uses", "retries", "repeats", "outdates"]

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_KEYS = {"node": ("label", "peer", "state", "request", "result"), "edge": ("label", "detail")}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST = 2000


@dataclass(frozen=True)
class Link:
    """A link that reads as a sentence: the later call, `source`, uses the earlier, `target`."""

    source: Outgoing
    relation: Relation
    target: Outgoing
    detail: str = ""
    """The values used, or a repeat's cause."""


def find_links(
    steps: Sequence[Step], repeats: Iterable[Repeat], counter: CountsTokens
) -> list[Link]:
    """Every link between a session's calls, in the order of the later call."""
    again = [
        Link(each.step, "retries" if each.cause == "retry" else "repeats", each.of, each.cause)
        for each in repeats
    ]
    links = [
        *_uses(steps, counter),
        *again,
        *_outdated(step for step in steps if isinstance(step, Outgoing)),
    ]
    return sorted(links, key=lambda link: (link.source.step_number, link.target.step_number))


def _uses(steps: Sequence[Step], counter: CountsTokens) -> Iterator[Link]:
    """Link each call to the latest result that held each value that it needed."""
    finder = NeedFinder(counter)
    results: list[tuple[Outgoing, str]] = []
    # A call cannot have used a result of its own batch.
    for turn in batches(steps):
        calls = [step for step in turn if isinstance(step, Outgoing)]
        for call in calls:
            taken: dict[int, tuple[Outgoing, list[str]]] = {}
            for need in finder.needs(call):
                if source := next((step for step, text in reversed(results) if need in text), None):
                    taken.setdefault(source.step_number, (source, []))[1].append(need)
            yield from (Link(call, "uses", by, ", ".join(values)) for by, values in taken.values())
        for step in turn:
            finder.learn(step)
        results += [(call, call.result) for call in calls]


def _outdated(calls: Iterable[Outgoing]) -> Iterator[Link]:
    """Link each read to the first write that may have changed it, and the first to its file."""
    current: defaultdict[str | None, list[Outgoing]] = defaultdict(list)
    unedited: defaultdict[str, list[Outgoing]] = defaultdict(list)
    for call in calls:
        info = ParsedCall(call).certain
        if info.access == "read" and call.state == "completed":
            current[name := file_name(info)].append(call)
            if name:
                unedited[name].append(call)
        elif info.access == "write":
            names = names_written(info)
            edited = [read for name in names for read in unedited.pop(name, ())]
            reached: list[str | None] = [None, *names] if names else list(current)
            touched = [read for name in reached for read in current.pop(name, ())]
            details = {read.step_number: (read, "possibly") for read in touched}
            details |= {read.step_number: (read, "wrote the file") for read in edited}
            yield from (Link(call, "outdates", read, detail) for read, detail in details.values())


def to_graphml(calls: Iterable[Outgoing], links: Iterable[Link], mask: Callable[[Any], Any]) -> str:
    """The graph as ASCII GraphML. Texts are masked, then cut, and escaped where XML needs it."""
    root = xml.Element("graphml", xmlns=_NAMESPACE)
    for owner, names in _KEYS.items():
        for name in names:
            key = {"id": f"{owner}_{name}", "for": owner, "attr.name": name, "attr.type": "string"}
            xml.SubElement(root, "key", key)
    graph = xml.SubElement(root, "graph", edgedefault="directed")
    shown: dict[int, str] = {}
    for call in calls:
        is_tool = isinstance(call, ActionStep)
        request = to_json(mask(vars(call)["tool_args"])) if is_tool else mask(call.request)
        shown[call.step_number] = result = mask(call.result)
        node = xml.SubElement(graph, "node", id=call.handle)
        _fill(node, call.handle, mask(call.peer or ""), call.state, request, result)
    for number, link in enumerate(links, 1):
        ends = {"source": link.source.handle, "target": link.target.handle}
        edge = xml.SubElement(graph, "edge", ends, id=f"link-{number}")
        # Out of its context a secret may not look like one, so values go if any was masked there.
        secret = link.relation == "uses" and shown[link.target.step_number] != link.target.result
        _fill(edge, link.relation, "" if secret else mask(link.detail))
    xml.indent(root)
    text: str = xml.tostring(root, "us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _fill(element: xml.Element, *values: str) -> None:
    for name, value in zip(_KEYS[element.tag], values, strict=True):
        data = xml.SubElement(element, "data", key=f"{element.tag}_{name}")
        data.text = _NOT_XML.sub(
            lambda found: ascii(found[0])[1:-1], with_ellipses(value, 0, _LONGEST)
        )
