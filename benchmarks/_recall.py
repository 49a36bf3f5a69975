"""Recall@10 on LoCoMo: `python -m benchmarks._recall FILE [MODEL]`.

FILE is LoCoMo's `locomo10.json`, or a list of `{turns: [{id, speaker, text}], questions:
[{question, evidence}]}`. Each conversation is a session, and each turn a message.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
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


def recalls(conversation: dict[str, Any], model: str | None = None) -> Iterator[float]:
    """For each question, the share of its evidence among the first ten hits."""
    turns = conversation["turns"]
    with Memory(":memory:", embedding_model=model) as memory:
        memory.add_all(MessageStep(turn["text"], speaker=turn["speaker"]) for turn in turns)
        for asked in conversation["questions"]:
            hits = memory.search(asked["question"])[:10]
            found, evidence = (
                {turns[h.step.step_number - 1]["id"] for h in hits},
                set(asked["evidence"]),
            )
            yield len(found & evidence) / len(evidence)


def main(path: str, model: str | None = None) -> None:
    each = [list(recalls(reduced(one), model)) for one in json.loads(Path(path).read_bytes())]
    every = [share for shares in each for share in shares]
    print(f"Recall@10 {mean(every):.3f} over {len(every)} questions")
    print("By conversation:", *(f"{mean(shares):.3f}" for shares in each))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
