"""Calls and their links as GraphML."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any
from xml.etree import ElementTree as xml

from memcli.analysis.links import Link
from memcli.steps import ActionStep, Outgoing
from memcli.text.shorten import cut
from memcli.values import to_json

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_KEYS = {"node": ("label", "peer", "state", "request", "result"), "edge": ("label", "detail")}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST = 2000


def to_graphml(calls: Iterable[Outgoing], links: Iterable[Link], mask: Callable[[Any], Any]) -> str:
    """An ASCII document. Texts are masked, then cut; what XML cannot hold is spelled out."""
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
        data.text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], cut(value, 0, _LONGEST))
