"""The working state and the plan: what was last run, and what it printed.

Nothing here judges whether a problem is open. A pipe can hide an exit code, and another command
can show that a failure is gone.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from posixpath import basename

from memcli.analysis.brief.excerpts import (
    Excerpt,
    Piece,
    Section,
    cleaned,
    quoted,
    quoted_call,
)
from memcli.analysis.brief.words import prose
from memcli.analysis.summary import AgentSummary
from memcli.calls import shell, tools
from memcli.calls.actions import action_of, acts
from memcli.calls.describe import plan_lines, purpose_of, replaces_the_plan, short_paths
from memcli.calls.effects import ParsedCall, unusable_result
from memcli.calls.results import body, still_running, unwrap, veto_of
from memcli.calls.scripts import inner_calls
from memcli.steps import ActionStep, DelegationStep, Step
from memcli.text.masking import masked
from memcli.text.shorten import GAP, clip, error_lines
from memcli.text.units import plural
from memcli.values import FINAL_STATES

_CHECK = re.compile(
    r"(?:(?:\w+=\S*|timeout \S+|time|env|npx|bunx|python[\d.]* -m|(?:uv|poetry) run"
    r"|(?:bundle|pnpm) exec) )*(?:\S*/)?"
    r"(?P<check>(?:pytest|unittest|tox|nox|mypy|pyright|ruff|tsc|eslint|biome|jest|vitest|mocha"
    r"|rspec|phpunit|ctest|golangci-lint|make|mvnw?|gradlew?)(?: |$)"
    r"|(?:go|cargo|npm|pnpm|yarn|bun|deno|mise|just|task|turbo|dotnet|swift|mix|bazel|rake)"
    r"(?: \S+){0,4}? (?:test|lint|build|check|typecheck|vet|clippy|verify)\b)"
)
_GIT_FACTS = {
    re.compile(r"\bgit\b|\bgh pr checkout\b"): (
        re.compile(
            r"(?m)^(?:(?:On branch|Switched to .*branch|Preparing worktree \(new branch) \S+"
            r"|## \S+\.\.\.\w\S*(?: \[.*)?)$"
        ),
        1,
    ),
    re.compile(r"\bgit\b.*\b(?:commit|cherry-pick|revert)\b"): (
        re.compile(r"(?m)^\[\S+(?: HEAD| \(root-commit\))? [0-9a-f]{7,40}\] .*"),
        5,
    ),
    re.compile(r"\bgit\b.*\bpush\b"): (re.compile(r"(?m)^ [ *+!] \S.* -> \S.*"), 1),
    re.compile(r"\b(?:gh pr|glab mr) (?:create|view|edit|ready|merge)\b"): (
        re.compile(r"(?m)^(?:url:\s+)?https://\S+/(?:pull|merge_requests)/\d+$"),
        2,
    ),
}
"""For a kind of command, the line that tells what it did, and how many of the latest to give."""
_GIT_STATUS, _GIT_COMMIT = re.compile(r"\bgit status\b"), re.compile(r"\bgit\b.*\bcommit\b")
_UNCOMMITTED = re.compile(
    r"(?m)^(?:\s+(?:both \w+|modified|new file|deleted|renamed): +| ?[MADRU?]{1,2} +)\S.*"
)
_MOST_CHECKS = 3
_MOST_ACTIONS = 8
_MOST_FILES = 25
_CHANGED = "you changed:"
_NO_ERROR = "It returned no error code"
_NO_NEWS = re.compile(r"git push| --help\b")
_WORDED = re.compile(r"(?!</?[\w-]+>$|(?:\S+ )?\$ )\W*\w")
"""A line of output that is neither a tag nor a task runner's echo of a command."""
_COUNT = re.compile(r"(?<![\w/])\d+ (?:(?:pass|fail)(?:ed|ing)?\b|successful\b|errors?$)")
_FAILURES = re.compile(r"\b[1-9]\d* fail")
_LISTED_TASK = re.compile(r"(?m)^#(\d+) \[(\w+)\]")
_TASK_NUMBER = re.compile(r"#(\d+)")


def working_state(steps: Sequence[Step]) -> Iterator[Excerpt]:
    """Yield the state after these steps, the most needed first."""
    calls = [s for s in reversed(steps) if isinstance(s, ActionStep) and veto_of(s) is None]
    written = {
        call.step_number: ParsedCall(call).likely.written
        for call in calls
        if call.state == "completed" and not unusable_result(call)
    }
    last_edit = max((number for number, paths in written.items() if paths), default=0)
    checks = list(islice(_last_checks(calls), _MOST_CHECKS))
    if calls and calls[0] not in checks and unusable_result(calls[0]):
        checks.insert(0, calls[0])
    yield from (facts := list(_git_facts(calls)))
    for call in checks:
        yield _run(call, _last_poll(call, calls), is_stale=call.step_number < last_edit)
    for step in steps:
        if isinstance(step, DelegationStep) and step.state != "completed" and veto_of(step) is None:
            end = (
                f"it ended as {step.state}"
                if step.state in FINAL_STATES
                else "no answer is recorded"
            )
            yield Excerpt(Section.STATE, step, f"you sent this ({end}):\n{quoted_call(step, 200)}")
    yield from _plan(calls[::-1])
    told = {step.step_number for step in (*checks, *(each.step for each in facts))}
    actions = (c for c in calls if acts(c) == "likely" and not _NO_NEWS.search(_command(c)))
    for call in islice(actions, _MOST_ACTIONS):
        if call.step_number not in told and (action := action_of(masked(call, cleaned))):
            yield Excerpt(Section.STATE, call, "you called:", [Piece(action.line)])
    edits = {path: call for call in calls[::-1] for path in written.get(call.step_number, ())}
    for path, call in sorted(edits.items(), key=lambda each: -each[1].step_number)[:_MOST_FILES]:
        yield Excerpt(Section.STATE, call, _CHANGED, [Piece(short_paths(cleaned(path)))])


def left_open(steps: Sequence[Step]) -> Iterator[Excerpt]:
    """Yield the call that the work stopped at, and the files that `git status` last listed."""
    calls = [s for s in reversed(steps) if isinstance(s, ActionStep) and veto_of(s) is None]
    if calls and calls[0] is steps[-1]:
        yield Excerpt(Section.LAST, calls[0], f"your last call:\n{quoted_call(calls[0], 160)}")
    for call in islice((c for c in calls if _GIT_STATUS.search(_command(c))), 1):
        if files := _UNCOMMITTED.findall(cleaned(body(call.result))):
            pieces = [Piece(clip(" ".join(line.split()), 160)) for line in files[:_MOST_ACTIONS]]
            label = f"git status listed {plural(len(files), 'file')}"
            later = (_command(c) for c in calls if c.step_number >= call.step_number)
            if not any(map(_GIT_COMMIT.search, later)):
                yield Excerpt(Section.STATE, call, f"{label}:", pieces)


def _command(call: ActionStep) -> str:
    return "\n".join(
        filter(None, (tools.text(a, tools.COMMAND) for _, a in inner_calls(call).calls))
    )


def _git_facts(calls: Sequence[ActionStep]) -> Iterator[Excerpt]:
    given = Counter[re.Pattern[str]]()
    seen: set[str] = set()
    for call in calls:
        command, lines = _command(call)[:5_000], []
        for kind, (telling, most) in _GIT_FACTS.items():
            if given[kind] < most and kind.search(command):
                # One command may ask two checkouts, and the last need not be the main one.
                found = telling.findall(cleaned(body(call.result)))[-max(most, 2) :]
                lines += [line for line in found if line not in seen]
                given[kind] += len(set(found) - seen)
                seen.update(found)
        if lines:
            given[next(iter(_GIT_FACTS))] += lines[0][0] == "["  # A commit names its branch.
            pieces = [Piece(clip(line, 200)) for line in lines]
            yield Excerpt(Section.STATE, call, "printed:", pieces)


def _last_checks(calls: Sequence[ActionStep]) -> Iterator[ActionStep]:
    """Yield the calls that tested, linted or built, unless later ones ran all of that again."""
    run_later: set[str] = set()
    for call in calls:
        stages = (" ".join(each.words)[:500] for each in shell.parse(_command(call)).likely_stages)
        checks = {each[found.start("check") :] for each in stages if (found := _CHECK.match(each))}
        if checks - run_later:
            yield call
        run_later |= checks


def _last_poll(call: ActionStep, calls: Sequence[ActionStep]) -> ActionStep:
    """Return the latest call that asked after the process which a call left running, or itself."""
    process = (unwrap(call.result).running or "").rpartition(" ")[2]
    for each in calls if process else ():
        ids = (str(args.get("session_id")) for _, args in inner_calls(each).calls)
        if each.step_number > call.step_number and process in ids and each.result:
            return each
    return call


def _run(call: ActionStep, last: ActionStep, *, is_stale: bool) -> Excerpt:
    """Return a command with how `last` saw it end: its first errors, its counts, its last lines."""
    command = cleaned(_command(call)).strip()
    shown = quoted(command[:400] + GAP * bool(command[400:])) or quoted_call(call)
    output = cleaned(body(last.result)).strip()
    errors = [output[start:end] for start, end in error_lines(output) if end - start > 12]
    lines = [line for line in output.split("\n") if _WORDED.match(line)]
    counts = [line for line in lines if _COUNT.search(line)]
    if (ending := _ending(last)) == "It failed" and not _FAILURES.search("\n".join(counts[-2:])):
        counts = []  # They are of a part that worked.
    wanted = {*errors[:3], *(counts[-3:] or lines[-2:])}
    if still_running(last.result) or last.result.startswith("<persisted-output>"):
        lines = []  # The start of an output does not tell how it ended.
    pieces = [Piece(clip(line, 160), line in wanted) for line in dict.fromkeys(lines)]
    if ending == _NO_ERROR and "|" in command.replace("||", ""):
        ending += ", but a pipe can hide one"
    label = f"you ran{', before later edits' * is_stale}:\n{shown}\n{ending}."
    return Excerpt(Section.STATE, call, label + " From its output:" * bool(lines), pieces)


def _ending(call: ActionStep) -> str:
    if call.state not in FINAL_STATES:
        return "No result is recorded"
    if still_running(call.result):
        return "It went on in the background"
    if call.state in ("rejected", "canceled"):
        return "It was blocked or stopped"
    if unusable_result(call) or unwrap(call.result).exit_code:
        return "It failed"
    return _NO_ERROR


def _plan(calls: Sequence[ActionStep]) -> Iterator[Excerpt]:
    """Yield the items of the latest list of things to do that are not marked as done."""
    plans = [c for c in calls if c.state == "completed" and purpose_of(c) == "plan"]
    for call in [each for each in plans if replaces_the_plan(each)][-1:]:
        if not _is_document(call):
            lines = (line for line in plan_lines(call) if not line.startswith("completed: "))
            if pieces := [Piece(clip(cleaned(line), 200)) for line in lines]:
                yield Excerpt(Section.PLAN, call, "to do:", pieces)
    tasks: dict[str, tuple[ActionStep, str]] = {}
    for call in calls:
        name, args = tools.snake_case(call.tool_name), call.tool_args
        if name == "task_create" and (number := _TASK_NUMBER.search(call.result)):
            tasks[number[1]] = call, "pending"
        elif name == "task_update" and (id := str(args.get("taskId"))) in tasks:
            tasks[id] = tasks[id][0], str(args.get("status") or tasks[id][1])
        elif name == "task_list":  # It also shows what other agents have done.
            listed = dict(_LISTED_TASK.findall(call.result))
            tasks = {id: (made, listed.get(id, was)) for id, (made, was) in tasks.items()}
    for call, status in tasks.values():
        if status not in ("completed", "deleted"):
            subject = clip(cleaned(f"{status}: {call.tool_args.get('subject', '')}"), 200)
            yield Excerpt(Section.PLAN, call, "to do:", [Piece(subject)])


def written_plan(steps: Sequence[Step]) -> Iterator[Excerpt]:
    """Yield the latest plan that was written out for the user, and not refused."""
    calls = (s for s in reversed(steps) if isinstance(s, ActionStep) and s.state == "completed")
    for call in islice(filter(_is_document, calls), 1):
        yield Excerpt(Section.PLAN, call, "plan:", prose(call.tool_args["plan"]))


def _is_document(call: ActionStep) -> bool:
    return isinstance(call.tool_args.get("plan"), str) and purpose_of(call) == "plan"


def is_said(excerpt: Excerpt, summary: AgentSummary) -> bool:
    """Whether a summary has all of an excerpt of the state."""
    texts = [each.text for each in excerpt.pieces if each.weight]
    if excerpt.label == _CHANGED:
        return basename(texts[0]) in summary.text
    if excerpt.section is Section.PLAN:
        return all(Piece(text.partition(": ")[2] or text).is_in(summary) for text in texts)
    asked = [line[3:] for line in excerpt.label.split("\n") if line.startswith("\t> ")]
    return all(map(summary.quotes, [*asked, *texts]))
