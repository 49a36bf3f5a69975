"""Recall@10 on LoCoMo: `python -m benchmarks._recall FILE [MODEL]`.

FILE is LoCoMo's `locomo10.json`, or a list of `{turns: [{id, speaker, text}], questions:
[{question, evidence}]}`. Each conversation is a session of one database, and each turn a message.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from memcli import Memory, MessageStep


def reduced(sample: dict[str, Any]) -> dict[str, Any]:
    """Turns, and the questions of categories 1 to 4 whose evidence resolves."""
    if "turns" in sample:
        return sample
    days = [
        day for name, day in sample["conversation"].items() if re.fullmatch(r"session_\d+", name)
    ]
    turns = [turn | {"id": turn["dia_id"]} for day in days for turn in day]
    ids = {turn["id"] for turn in turns}
    asked = [each for each in sample["qa"] if each["category"] <= 4 and each["evidence"]]
    return {"turns": turns, "questions": [q for q in asked if ids.issuperset(q["evidence"])]}


def recalls(conversations: list[dict[str, Any]], model: str | None = None) -> list[list[float]]:
    """For each question of each conversation, the share of its evidence in the first ten hits."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        sessions = []
        for number, each in enumerate(conversations):
            memory = Memory(Path(folder, "recall.db"), f"talk-{number}", embedding_model=model)
            stack.enter_context(memory)
            memory.add_all(MessageStep(turn["text"], turn["speaker"]) for turn in each["turns"])
            memory.search("hello")  # A word's weight depends on all that has been indexed.
            sessions.append((memory, each))
        return [list(_shares(*session)) for session in sessions]


def _shares(memory: Memory, conversation: dict[str, Any]) -> Iterator[float]:
    for asked in conversation["questions"]:
        hits, evidence = memory.search(asked["question"])[:10], set(asked["evidence"])
        found = {conversation["turns"][hit.step.step_number - 1]["id"] for hit in hits}
        yield len(found & evidence) / len(evidence)


def main(path: str, model: str | None = None) -> None:
    each = recalls([reduced(one) for one in json.loads(Path(path).read_bytes())], model)
    every = [share for shares in each for share in shares]
    print(f"Recall@10 {mean(every):.3f} over {len(every)} questions")
    print("By conversation:", *(f"{mean(shares):.3f}" for shares in each))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
