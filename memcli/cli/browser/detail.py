"""The text of the right panel: a step in full, under notes on its repeats and its context."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from rich.style import Style
from rich.text import Text

from memcli.analysis.compactions import Compaction
from memcli.analysis.repeats import WASTEFUL
from memcli.calls import tools
from memcli.calls.describe import headline, short_paths
from memcli.calls.effects import ParsedCall
from memcli.cli.browser.highlight import code, diff, language_of, output, prose
from memcli.cli.browser.state import Selection, recorded_standing
from memcli.cli.browser.steps import marks_text
from memcli.cli.charts import describe_miss
from memcli.cli.output import one_line
from memcli.cli.sections import sections
from memcli.cli.views.compactions import (
    describe_finished,
    describe_sizes,
    lost_text,
    lost_title,
    why_no_summary,
)
from memcli.cli.views.repeats import CAUSES
from memcli.steps import ActionStep, Step, Task
from memcli.text.units import plural
from memcli.values import local, to_json

_MOST_LINKS = 12
_EDITED = (*tools.OLD_TEXT, *tools.NEW_TEXT)


def title(step: Step) -> Text:
    """The panel's title: the step's id, and who it is from or for."""
    who = step.who or step.kind
    return Text(" · ".join(filter(None, (step.id, one_line(who, 40)))))


def subtitle(step: Step) -> Text:
    """The panel's subtitle: the step's time, and a call's state unless it completed."""
    state = step.state if isinstance(step, Task) and step.id and step.state != "completed" else ""
    time = f"{local(step.timestamp):%Y-%m-%d %H:%M:%S %Z}" if step.timestamp else ""
    return Text(" · ".join(filter(None, (state, time))), "red" if step.failed else "")


def lines(step: Step, selection: Selection, above: Sequence[Text] = ()) -> Iterator[Text]:
    """Yield the panel's lines. They are highlighted only as they are asked for."""
    notes = [line.copy() for line in above] or list(_notes(step, selection))
    yield from notes
    compaction = selection.found.compactions.get(step.step_number)
    shown = _step_sections(step)
    if compaction:
        shown = chain(shown if compaction.is_cut else (), _compaction_sections(compaction))
    for position, (name, body) in enumerate(shown):
        if position or notes:
            yield Text()
        if name:
            yield _styled(name, "bold red" if name == "Error" else "bold")
        yield from body


def _notes(step: Step, selection: Selection) -> Iterator[Text]:
    number, found = step.step_number, selection.found
    if (cut := found.compactions.get(number)) and cut.is_cut:
        yield _styled("▲ The next request was compacted. Details follow the step.", "magenta")
    if miss := found.cache_misses.get(number):
        yield _styled(f"$ The next request missed the cache: {describe_miss(miss)}.", "red")
    if repeat := found.repeats.get(number):
        cause = repeat.cause, "bold yellow" if repeat.cause in WASTEFUL else "bold"
        why = f": {CAUSES[repeat.cause]}. {plural(repeat.tokens, 'token')}."
        yield Text.assemble(("↻ Repeat of ", "yellow"), _link(repeat.of), ", ", cause, why)
    if again := found.repeated_by.get(number):
        links = Text(", ").join(Text.assemble(_link(each.step)) for each in again[:_MOST_LINKS])
        more = f" and {len(again) - _MOST_LINKS:,} more" if again[_MOST_LINKS:] else ""
        yield Text.assemble(("↻ Repeated by ", "yellow"), links, more)
    if standing := selection.standing(number):
        yield _styled(f"At step {selection.at:,} it is {standing.word}: {standing.why}.", "magenta")
    elif not (selection.simulated or step.kind == "compaction"):
        later = recorded_standing(found, number, found.info.steps)
        if later:
            yield _styled(f"Later, {later.why}.", "dim")
    if mark := marks_text(step, selection):
        yield _styled(f"It is {mark} in a policy's context.", "cyan")


def _step_sections(step: Step) -> Iterator[tuple[str, Iterable[Text]]]:
    for label, content in sections(step):
        if isinstance(content, dict):
            if content:
                yield label, _arguments(content)
        elif label == "Error":
            yield label, output(content)
        elif label == "Response" and isinstance(step, ActionStep):
            yield label, output(content or "(empty)", _language_read(step))
        elif content or label != "Response":
            yield "" if label == "Text" else label, prose(content)


def _language_read(call: ActionStep) -> str:
    languages = set(map(language_of, ParsedCall(call).likely.read))
    return languages.pop() if len(languages) == 1 else ""


def _arguments(args: dict[str, Any]) -> Iterator[Text]:
    """Show a call's arguments. An edit's old and new text become one diff."""
    edits = list(tools.replacements(args))
    for name, value in args.items():
        if not (edits and name in _EDITED):
            yield from _argument(name, value, tools.path(args))
    for old, new in edits:
        yield Text()
        yield from diff(old.split("\n"), new.split("\n"))


def _argument(name: str, value: Any, path: str) -> Iterator[Text]:
    text = value if isinstance(value, str) else to_json(value)
    if name in tools.COMMAND and "*** Begin Patch" not in text:
        shown = code(text, "bash")
    else:
        is_file = path and name in tools.CONTENT
        shown = output(text, language_of(path) if is_file else "")
    heading = _styled(f"{one_line(name)}: ", "dim")
    yield heading if "\n" in text else heading + next(shown, Text())
    yield from shown


def _compaction_sections(compaction: Compaction) -> Iterator[tuple[str, Iterable[Text]]]:
    dropped = (
        f"It dropped {plural(len(compaction.dropped), 'step')}, and kept {len(compaction.kept):,}."
    )
    heading = "Compaction" if compaction.is_cut else ""
    yield heading, [_styled(describe_sizes(compaction), "bold magenta"), _styled(dropped, "dim")]
    lost = [_list_item(each.step, each.kind, lost_text(each)) for each in compaction.lost]
    name = lost_title(compaction) + ("" if lost else ": nothing")
    if finished := describe_finished(compaction):
        lost.append(_styled(finished, "dim"))
    if lost or compaction.step.text:
        yield name, lost
    again = [_list_item(r.step, f"of {r.of.handle}", headline(r.step)) for r in compaction.rereads]
    cost = plural(sum(each.tokens for each in compaction.rereads), "token")
    yield f"Read again, for {cost}" if again else "Read again: nothing", again
    if compaction.kept:
        yield "Kept", [_list_item(step, step.kind, headline(step)) for step in compaction.kept]
    text = compaction.step.text
    yield "Summary", prose(text or why_no_summary(compaction))


def _list_item(step: Step, word: str, text: str) -> Text:
    words = short_paths(one_line(text))
    return Text.assemble(_link(step), (f" {word} ", "yellow"), words, no_wrap=True)


def _link(step: Step) -> tuple[str, Style]:
    return step.handle, Style(color="cyan", underline=True, meta={"step": step.step_number})


def _styled(text: str, style: str) -> Text:
    return Text.assemble((text, style))
