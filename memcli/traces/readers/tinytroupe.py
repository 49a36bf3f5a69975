"""TinyTroupe: an agent's saved state, or a simulation's snapshots. Each agent is a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from memcli.log.runs import Run
from memcli.messages.fields import Json, dig, first, ident, listed, loose, objects, word
from memcli.steps import MessageStep, ScratchpadStep
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed_items
from memcli.values import as_text


def _agents(value: Any) -> Iterator[Json]:
    """The agents in a snapshot, a world or an agent's own state."""
    for item in listed(loose(value)):
        if isinstance(item, list):
            yield from _agents(item)
        elif isinstance(item, dict) and isinstance(item.get("episodic_memory"), dict):
            yield item
        elif isinstance(item, dict):
            yield from _agents(item.get("environments"))
            yield from _agents(item.get("agents"))


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    # Each snapshot repeats the one before, so an agent's longest memory is its whole story.
    longest: dict[str, Record] = {}
    for line, value in records:
        for agent in _agents(value):
            name = ident(agent.get("name") or dig(agent, "persona", "name")) or "agent"
            memory = agent["episodic_memory"]
            episodes = [*listed(memory.get("memory")), *listed(memory.get("episodic_buffer"))]
            if name not in longest or len(episodes) >= len(longest[name].value):
                longest[name] = Record(line, episodes)
    runs = []
    for name, (reading.line, episodes) in longest.items():
        builder = RunBuilder(reading, name, name)
        feed_items(episodes, reading, partial(_read_episode, builder), f"{name}'s episode")
        runs.append(builder.build())
    return runs


def _read_episode(builder: RunBuilder, episode: Json) -> None:
    content = episode["content"]
    builder.at(episode.get("simulation_timestamp"))
    if not isinstance(content, dict):
        builder.notice(as_text(content))
        return
    for stimulus in objects(content.get("stimuli")):
        _read_stimulus(builder, stimulus)
    for action in objects(listed(first(content, "action", "actions"))):
        _read_action(builder, action)


def _read_stimulus(builder: RunBuilder, stimulus: Json) -> None:
    text, source = as_text(stimulus.get("content")), ident(stimulus.get("source"))
    if word(stimulus.get("type")) != "conversation":
        builder.notice(text)
    elif source:
        builder.add(MessageStep(text, source, timestamp=builder.time))
    else:
        builder.user(text)


def _read_action(builder: RunBuilder, action: Json) -> None:
    kind, text = word(action.get("type")), as_text(action.get("content"))
    if kind == "talk":
        builder.add(MessageStep(text, timestamp=builder.time))
    elif kind != "done":
        note = text if kind == "think" else f"{kind.upper()}: {text or action.get('target') or ''}"
        builder.add(ScratchpadStep(note, timestamp=builder.time))


def detect(head: Sequence[Record]) -> bool:
    return any(True for record in head for _ in _agents(record.value))


FORMAT = Format("tinytroupe", detect, read)
