"""A step in full: where it stands, what it is linked to, and all its text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rich.style import Style
from rich.text import Text

from memcli.analysis.compactions import Compaction
from memcli.analysis.repeats import WASTEFUL
from memcli.calls import tools
from memcli.calls.describe import headline, short_paths
from memcli.calls.effects import effects
from memcli.cli.browser import highlighting
from memcli.cli.browser.moment import Moment, recorded_standing
from memcli.cli.browser.rows import has_failed, marked
from memcli.cli.output import one_line
from memcli.cli.views.compactions import lost_text, sizes, why_no_summary
from memcli.cli.views.repeats import CAUSES
from memcli.steps import ActionStep, Step, Task
from memcli.text.units import plural
from memcli.values import to_json

_MOST_LINKS = 12
_EDITED = (*tools.OLD_TEXT, *tools.NEW_TEXT)


def title(step: Step) -> Text:
    who = getattr(step, "peer", None) or getattr(step, "speaker", None) or step.kind
    return Text(" · ".join(filter(None, (step.id, one_line(who, 40)))))


def subtitle(step: Step) -> Text:
    state = step.state if isinstance(step, Task) and step.id and step.state != "completed" else ""
    time = f"{step.timestamp:%Y-%m-%d %H:%M:%S} UTC" if step.timestamp else ""
    return Text(" · ".join(filter(None, (state, time))), "red" if has_failed(step) else "")


def lines(step: Step, moment: Moment) -> Iterator[Text]:
    notes = list(_notes(step, moment))
    yield from notes
    compaction = moment.found.compactions.get(step.step_number)
    sections = _compaction(compaction) if compaction else _sections(step)
    for position, (name, body) in enumerate(sections):
        yield from [Text()] if position or notes else ()
        yield from [_styled(name, "bold red" if name == "Error" else "bold")] if name else ()
        yield from body


def _styled(text: str, style: str) -> Text:
    return Text.assemble((text, style))


def _link(step: Step) -> tuple[str, Style]:
    return step.handle, Style(color="cyan", underline=True, meta={"step": step.step_number})


def _notes(step: Step, moment: Moment) -> Iterator[Text]:
    number, found = step.step_number, moment.found
    if repeat := found.repeats.get(number):
        cause = repeat.cause, "bold yellow" if repeat.cause in WASTEFUL else "bold"
        why = f": {CAUSES[repeat.cause]}. {plural(repeat.tokens, 'token')}."
        yield Text.assemble(("↻ Repeat of ", "yellow"), _link(repeat.of), ", ", cause, why)
    if again := found.repeated_by.get(number):
        links = Text(", ").join(Text.assemble(_link(each.step)) for each in again[:_MOST_LINKS])
        more = f" and {len(again) - _MOST_LINKS:,} more" if again[_MOST_LINKS:] else ""
        yield Text.assemble(("↻ Repeated by ", "yellow"), links, more)
    if standing := moment.standing(number):
        yield _styled(f"At step {moment.at:,} it is {standing.word}: {standing.why}.", "magenta")
    elif moment.simulated or step.kind == "compaction":
        pass
    elif later := recorded_standing(found, number, found.info.steps):
        yield _styled(f"Later, {later.why}.", "dim")
    if mark := marked(step, moment):
        yield _styled(f"It is {mark} in a policy's context.", "cyan")


def _compaction(compaction: Compaction) -> Iterator[tuple[str, Iterable[Text]]]:
    dropped = (
        f"It dropped {plural(len(compaction.dropped), 'step')}, and kept {len(compaction.kept):,}."
    )
    yield "", [_styled(sizes(compaction), "bold magenta"), _styled(dropped, "dim")]
    lost = [_item(each.step, each.kind, lost_text(each)) for each in compaction.lost]
    name = "Lost, and not in the summary" if compaction.step.text else "Dropped"
    if lost or compaction.step.text:
        yield name + ("" if lost else ": nothing"), lost
    again = [_item(r.step, f"of {r.of.handle}", headline(r.step)) for r in compaction.rereads]
    cost = plural(sum(each.tokens for each in compaction.rereads), "token")
    yield f"Read again, for {cost}" if again else "Read again: nothing", again
    if compaction.kept:
        yield "Kept", [_item(step, step.kind, headline(step)) for step in compaction.kept]
    text = compaction.step.text
    yield "Summary", highlighting.prose(text or why_no_summary(compaction))


def _item(step: Step, word: str, text: str) -> Text:
    words = short_paths(one_line(text))
    return Text.assemble(_link(step), (f" {word} ", "yellow"), words, no_wrap=True)


def _sections(step: Step) -> Iterator[tuple[str, Iterable[Text]]]:
    if not isinstance(step, Task):
        yield "", highlighting.prose(step.text)
        return
    if thought := getattr(step, "thought", None):
        yield "Thought", highlighting.prose(thought)
    if not isinstance(step, ActionStep):
        yield "Request", highlighting.prose(step.request)
        if step.response:
            yield "Response", highlighting.prose(step.response)
    else:
        if step.tool_args:
            yield "Request", _arguments(step)
        if step.response is not None:
            yield "Response", highlighting.output(step.response or "(empty)", _language_read(step))
    if step.error:
        yield "Error", highlighting.output(step.error)


def _language_read(call: ActionStep) -> str:
    languages = set(map(highlighting.language_of, effects(call).read))
    return languages.pop() if len(languages) == 1 else ""


def _arguments(call: ActionStep) -> Iterator[Text]:
    """An edit's old and new text are shown as one diff."""
    args = call.tool_args
    edits = list(tools.replacements(args))
    for name, value in args.items():
        if not (edits and name in _EDITED):
            yield from _argument(name, value, tools.path(args))
    for old, new in edits:
        yield Text()
        yield from highlighting.diff(old.split("\n"), new.split("\n"))


def _argument(name: str, value: Any, path: str) -> Iterator[Text]:
    text = value if isinstance(value, str) else to_json(value)
    if name in tools.COMMAND and "*** Begin Patch" not in text:
        shown = highlighting.code(text, "bash")
    else:
        is_file = path and name in tools.CONTENT
        shown = highlighting.output(text, highlighting.language_of(path) if is_file else "")
    heading = _styled(f"{one_line(name)}: ", "dim")
    yield heading if "\n" in text else heading + next(shown, Text())
    yield from shown
