"""Fit the adaptive policy's weights: `python -m benchmarks._fit_odds TRACE...` prints them.

At every few calls, each known name and passage is an example. It is a positive one if a call
soon after uses it, before any result has shown it again.
"""

import json
import random
import sys
from pathlib import Path

from memcli.calls.effects import effects
from memcli.context.adaptive import odds, text
from memcli.context.adaptive.knowledge import Knowledge
from memcli.steps import ActionStep, Outgoing, Step
from memcli.traces import read_trace

HORIZON = 8
EVERY = 3
NEGATIVES_KEPT = 0.1


def soon_needed(calls, outputs):
    """The names and lines that these calls use. A call's many needs share its weight."""
    names, lines, shown = {}, {}, ""
    for call in calls:
        used = [word for word in text.names(text.asked(call)) if word not in shown]
        quoted = {text.key(line) for edit in effects(call).edits for line in edit.old}
        quoted = [
            line
            for line in quoted
            if line and len(line) >= 24 and line not in shown and line in outputs
        ]
        names = dict.fromkeys(used, min(1, 2 / len(used) ** 0.5) if used else 0) | names
        lines = dict.fromkeys(quoted, min(1, 3 / len(quoted) ** 0.5) if quoted else 0) | lines
        shown += call.result + text.asked(call)
    return names, lines


def examples(steps):
    knowledge, outputs = Knowledge(), ""
    for at, step in enumerate(steps):
        ref = f"TR-{at}" if isinstance(step, Outgoing) else None
        knowledge.learn(step._with(step_number=at + 1, id=ref))
        outputs += getattr(step, "result", "")
        if not isinstance(step, ActionStep) or knowledge.now % EVERY:
            continue
        coming = [each for each in steps[at + 1 :] if isinstance(each, ActionStep)][:HORIZON]
        names, lines = soon_needed(coming, outputs)
        for word, name in knowledge.names.items():
            if name.from_tool and len(word) >= 8:
                yield (
                    "name",
                    odds.passing_signs(name, knowledge.now) + odds.lasting_signs(word, name),
                    names.get(word, 0),
                )
        for passage, signs in odds.passage_signs(knowledge):
            yield "passage", signs, max(lines.get(key, 0) for key in passage.keys)


def fit(paths):
    from sklearn.linear_model import LogisticRegression

    rows, chance = {"name": [], "passage": []}, random.Random(0)
    for run in (run for path in paths for run in read_trace(Path(path)).runs):
        for kind, signs, need in examples([e for e in run.entries if isinstance(e, Step)]):
            if need or chance.random() < NEGATIVES_KEPT:
                rows[kind].append((signs, bool(need), need or 1 / NEGATIVES_KEPT))
    fitted = {}
    for kind, labels in (("name", odds.NAME_WEIGHTS), ("passage", odds.PASSAGE_WEIGHTS)):
        signs, needed, weights = zip(*rows[kind], strict=True)
        model = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
        found = model.fit(signs, needed, sample_weight=weights).coef_[0]
        fitted[kind] = {label: round(float(w), 2) for label, w in zip(labels, found, strict=True)}
    return fitted


if __name__ == "__main__":
    print(json.dumps(fit(sys.argv[1:]), indent=4))
