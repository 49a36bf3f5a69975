"""What compactions and rollbacks do to a rollout's history."""

from __future__ import annotations

from collections import Counter, defaultdict

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, objects, text_of, word
from memcli.messages.pairing import Call
from memcli.messages.responses import CALL_ITEMS
from memcli.steps import SystemPromptStep, TaskStep
from memcli.values import as_text, fingerprint


class History:
    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        self._steps: defaultdict[str, list[range]] = defaultdict(list)
        """For each item, the steps that it made each time that it came."""
        self._undone: set[int] = set()
        self._earlier: dict[str, list[list[int]]] = {}
        """As `_steps`, before a bookmark: by `_wordless` names, and with each range as its ends."""

    def state(self) -> Json:
        made = dict(self._earlier)
        for name, ranges in self._steps.items():
            key = _wordless(name)
            made[key] = made.get(key, []) + [[each.start, each.stop] for each in ranges]
        return {"made": made, "undone": sorted(self._undone)}

    def restore(self, state: Json) -> None:
        self._earlier, self._undone = state["made"], set(state["undone"])

    def note(self, kind: str, item: Json, before: int) -> None:
        """Remember which steps an item made, `before` being the last one until then."""
        if name := _name(kind, item):
            self._steps[name].append(range(before + 1, self._run.last + 1))

    def roll_back(self, turns: int) -> None:
        self._run.respond()
        standing = [each for each in enumerate(self._run.drafts, 1) if each[0] not in self._undone]
        tasks = [number for number, step in standing if isinstance(step, TaskStep)]
        if turns and tasks:
            start = tasks[-turns:][0]
            # Codex gives its standing instructions again, and a run holds those only once.
            undone = [n for n, s in standing if n >= start and not isinstance(s, SystemPromptStep)]
            self._undone.update(undone)
            self._run.mark("undo", undone)

    def compact(self, payload: Json) -> None:
        run, summary = self._run, as_text(payload.get("message"))
        window = objects(payload.get("replacement_history"))
        run.unsay(summary)
        run.compaction(summary, encrypted=bool(window) and not summary.strip())
        kept, new = self._find(window)
        run.mark("keep", kept)
        for item in new:
            text, before = text_of(item.get("content")), run.last
            if word(item.get("role")) in ("system", "developer"):
                run.system(text)
            elif not (summary.strip() and summary.strip() in text):
                run.user(text, injected=True)
            if run.last > before:
                self.note("message", item, before)

    def _find(self, window: list[Json]) -> tuple[list[int], list[Json]]:
        """The steps that a new window holds, and its messages that are no step's."""
        kept: list[int] = []
        new: list[Json] = []
        seen: Counter[str] = Counter()
        drafts = self._run.drafts
        # Of a message that came several times, the latest are kept.
        for item in reversed(window):
            kind = word(item.get("type")) or "message"
            name = _name(kind, item)
            seen[name] += 1
            made = [each for each in self._made_by(name) if self._undone.isdisjoint(each)]
            if seen[name] <= len(made):
                # Words that became a call's thought do not keep that call and its result.
                steps = (n for n in made[-seen[name]] if n <= len(drafts))
                kept += (
                    n for n in steps if isinstance(drafts[n - 1], Call) == (kind in CALL_ITEMS)
                )
            elif name and kind == "message":
                new.insert(0, item)
        return kept, new

    def _made_by(self, name: str) -> list[range]:
        earlier = self._earlier.get(_wordless(name), []) if self._earlier else []
        return [*(range(*ends) for ends in earlier), *self._steps.get(name, ())]


def _wordless(name: str) -> str:
    """A message's name holds its words, which a bookmark must not."""
    return name if name.startswith("call ") else fingerprint(name)


def _name(kind: str, item: Json) -> str:
    """What finds an item again in a later window; "" for one that makes no step of its own."""
    if kind in CALL_ITEMS:
        return f"call {item.get('call_id')}"
    if kind in ("message", "agent_message") and (text := text_of(item.get("content")).strip()):
        return f"from {item.get('role')} {text}"
    return ""
