"""A step in full and in colour, with where it stands and what it is linked to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import wraps
from itertools import repeat
from typing import Any

from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text

from memcli.analysis.compactions import Compaction
from memcli.analysis.repeats import WASTEFUL
from memcli.calls import tools
from memcli.calls.describe import headline, short_paths
from memcli.calls.effects import ParsedCall
from memcli.calls.results import LINE_NUMBER
from memcli.cli.browser.state import Selection, recorded_standing
from memcli.cli.browser.steps import marked
from memcli.cli.output import one_line, safe
from memcli.cli.sections import sections
from memcli.cli.views.compactions import describe_sizes, lost_text, why_no_summary
from memcli.cli.views.repeats import CAUSES
from memcli.steps import ActionStep, Step, Task
from memcli.text.units import plural
from memcli.values import to_json

_THEME = Syntax.get_theme("ansi_dark")
_DIFF = re.compile(r"^(?:diff --git |@@ -\d|\*\*\* Begin Patch)", re.M)
_FENCE = re.compile(r"^ *```([\w+#-]{0,20}) *\n(.*?)\n *``` *$", re.M | re.S)
_PIECE = re.compile(r".{1,4000}\n?|\n")
_MARKDOWN = {r"^#{1,6} .*": "bold blue", r"\*\*[^*]+\*\*": "bold", r"`[^`]+`": "cyan"}
# Beyond these, a lexer or a comparison could hold up the screen.
_MOST_CHARACTERS, _LONGEST_LINE, _MOST_COMPARED = 100_000, 2_000, 1_000


def language_of(path: str) -> str:
    return Syntax.guess_lexer(path)


def _plain_if_huge(lines: Callable[..., Iterator[Text]]) -> Callable[..., Iterator[Text]]:
    @wraps(lines)
    def guarded(text: str, *more: str) -> Iterator[Text]:
        if len(text) <= _MOST_CHARACTERS:
            return lines(text, *more)
        return (Text(safe(found[0]).rstrip("\n").expandtabs(4)) for found in _PIECE.finditer(text))

    return guarded


@_plain_if_huge
def code(text: str, language: str = "") -> Iterator[Text]:
    lines = [line.expandtabs(4) for line in safe(text).split("\n")]
    modest = max(map(len, lines)) <= _LONGEST_LINE
    if not (lexer := Syntax("", language).lexer if language and modest else None):
        yield from map(Text, lines)
        return
    line = Text()
    for token, words in lexer.get_tokens("\n".join(lines) + "\n"):
        style = _THEME.get_style_for_token(token) + Style(underline=False)
        *ended, begun = words.split("\n")
        for piece in ended:
            yield line.append(piece, style)
            line = Text()
        line.append(begun, style)


@_plain_if_huge
def output(text: str, language: str = "") -> Iterator[Text]:
    """A tool's result: a diff, JSON, or a file, whose lines may be numbered."""
    if not language and _DIFF.search(text, 0, 2_000):
        language = "diff"
    elif not language and text.startswith(('{"', "{\n", "[{", "[\n")):
        language = "json"
    lines = text.rstrip("\n").split("\n")
    numbers = [LINE_NUMBER.match(line) for line in lines]
    bare = (line[found.end() if found else 0 :] for line, found in zip(lines, numbers, strict=True))
    digits = max((len(found[1]) for found in numbers if found), default=0)
    for found, line in zip(numbers, code("\n".join(bare), language), strict=False):
        yield Text.assemble((f"{found[1]:>{digits}} ", "dim"), line) if found else line


@_plain_if_huge
def prose(text: str) -> Iterator[Text]:
    """Markdown keeps all its characters, and gains only colour."""
    at = 0
    for fence in _FENCE.finditer(text, 0, _MOST_CHARACTERS // 2):
        yield from _words(text[at : fence.start(2) - 1])
        yield from code(fence[2], fence[1])
        at = fence.end(2) + 1
    yield from _words(text[at:])


def _words(text: str) -> Iterator[Text]:
    for line in code(text):
        for pattern, style in _MARKDOWN.items():
            line.highlight_regex(pattern, style)
        yield line


def diff(old: Sequence[str], new: Sequence[str]) -> Iterator[Text]:
    changes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        changes = SequenceMatcher(None, old, new).get_opcodes()
    for change, start, end, new_start, new_end in changes:
        if change == "equal":
            yield from map(_signed, old[start:end], repeat(" "), repeat(""))
        else:
            yield from map(_signed, old[start:end], repeat("-"), repeat("red"))
            yield from map(_signed, new[new_start:new_end], repeat("+"), repeat("green"))


def _signed(line: str, sign: str, style: str) -> Text:
    return Text.assemble((f"{sign} {safe(line).expandtabs(4)}", style))


_MOST_LINKS = 12
_EDITED = (*tools.OLD_TEXT, *tools.NEW_TEXT)


def title(step: Step) -> Text:
    who = step.who or step.kind
    return Text(" · ".join(filter(None, (step.id, one_line(who, 40)))))


def subtitle(step: Step) -> Text:
    state = step.state if isinstance(step, Task) and step.id and step.state != "completed" else ""
    time = f"{step.timestamp:%Y-%m-%d %H:%M:%S} UTC" if step.timestamp else ""
    return Text(" · ".join(filter(None, (state, time))), "red" if step.failed else "")


def lines(step: Step, moment: Selection) -> Iterator[Text]:
    notes = list(_notes(step, moment))
    yield from notes
    compaction = moment.found.compactions.get(step.step_number)
    shown = _compaction(compaction) if compaction else _step_sections(step)
    for position, (name, body) in enumerate(shown):
        yield from [Text()] if position or notes else ()
        yield from [_styled(name, "bold red" if name == "Error" else "bold")] if name else ()
        yield from body


def _styled(text: str, style: str) -> Text:
    return Text.assemble((text, style))


def _link(step: Step) -> tuple[str, Style]:
    return step.handle, Style(color="cyan", underline=True, meta={"step": step.step_number})


def _notes(step: Step, moment: Selection) -> Iterator[Text]:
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
    yield "", [_styled(describe_sizes(compaction), "bold magenta"), _styled(dropped, "dim")]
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
    yield "Summary", prose(text or why_no_summary(compaction))


def _item(step: Step, word: str, text: str) -> Text:
    words = short_paths(one_line(text))
    return Text.assemble(_link(step), (f" {word} ", "yellow"), words, no_wrap=True)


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
    """An edit's old and new text are shown as one diff."""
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
