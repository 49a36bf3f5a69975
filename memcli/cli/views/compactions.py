"""How compactions are shown: an agent's own, and the cuts of `fit`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.compactions import Compaction, Loss
from memcli.calls.describe import headline
from memcli.cli.output import one_line, remark, write
from memcli.cli.views.table import Cell, Column, fit_width, print_table
from memcli.session.catalog import SessionInfo
from memcli.session.listing import project_name
from memcli.text.units import format_tokens, plural
from memcli.values import iso, local

_SUMMARY_LINES, _ROWS = 6, 8
_ROOM_FOR_PROJECTS = 100
_FINISHED = {
    "instruction": "message",
    "refusal": "refusal",
    "file": "committed file",
    "error": "failed call",
    "finding": "report",
}


def compaction_json(compaction: Compaction, restored: Sequence[float]) -> dict[str, Any]:
    return {
        "step": compaction.step.step_number,
        "tokens_before": compaction.tokens_before,
        "tokens_after": compaction.tokens_after,
        "tokens_estimated": compaction.estimated,
        "summary": compaction.step.text or None,
        "encrypted": compaction.encrypted,
        "kept": [step.handle for step in compaction.kept],
        "lost": [
            _loss_json(each) | {"missing": each.missing, "restored": round(share, 2)}
            for each, share in zip(compaction.lost, restored, strict=True)
        ],
        "finished": list(map(_loss_json, compaction.finished)),
        "rereads": [
            {"id": each.step.handle, "of": each.of.handle, "tokens": each.tokens}
            for each in compaction.rereads
        ],
    }


def _loss_json(loss: Loss) -> dict[str, Any]:
    step = loss.step
    return {"step": step.step_number, "id": step.handle, "kind": loss.kind, "text": loss.text}


def print_compactions(
    out: Console, found: Sequence[tuple[Compaction, Sequence[float]]], full: bool
) -> None:
    """Print compactions, each given with the share of each loss that a brief would restore."""
    for number, (each, restored) in enumerate(found, 1):
        heading = f"Compaction {number} of {len(found)}, at step {each.step.step_number:,}"
        out.print(Text.assemble((heading, "bold magenta"), f": {describe_sizes(each)}"))
        remark(out, f"It dropped {plural(len(each.dropped), 'step')}, and kept {len(each.kept):,}.")
        _print_summary(out, each, full)
        kept: list[list[Cell]] = [[(s.handle, "cyan"), s.kind, headline(s)] for s in each.kept]
        _print_list(out, "Kept", [Column("Type")], kept, full)
        _print_losses(out, each, restored, full)
        _print_finished(out, each, full)
        _print_rereads(out, each, full)
        out.print()
    remark(
        out,
        "Something counts as in the summary when one line there has most of its words, so a free"
        " paraphrase is listed as lost." + ("" if full else " --full shows everything."),
    )


def session_json(session: SessionInfo, compaction: Compaction) -> dict[str, Any]:
    """What `--all` adds to a compaction's JSON."""
    return {"session": session.name, "title": session.title, "time": iso(compaction.step.timestamp)}


def print_overview(
    out: Console, found: Sequence[tuple[SessionInfo, Compaction]], ids: Mapping[str, str]
) -> None:
    """Print a row for each compaction of many sessions, and their totals."""
    is_wide = out.width >= _ROOM_FOR_PROJECTS

    def row(session: SessionInfo, each: Compaction) -> list[Cell]:
        about, time = "~" if each.estimated else "", each.step.timestamp
        sizes = each.tokens_before, each.tokens_after
        return [
            session.title or "",
            (ids[session.name], "cyan"),
            *([project_name(session)] if is_wide else []),
            (f"{local(time):%Y-%m-%d}" if time else "-", "dim"),
            *("?" if size is None else about + format_tokens(size) for size in sizes),
            f"{len(each.lost):,}",
            f"{len(each.rereads):,}",
        ]

    columns = [
        Column("Title", fills=True),
        Column("Session"),
        *([Column("Project", 16)] if is_wide else []),
        Column("Date"),
        *(Column(name, right=True) for name in ("Before", "After", "Lost", "Reread")),
    ]
    print_table(out, columns, (row(*each) for each in found))
    rereads = [repeat.tokens for _, each in found for repeat in each.rereads]
    out.print(
        f"\n{plural(len(found), 'compaction')} in"
        f" {plural(len({session.name for session, _ in found}), 'session')}."
        f"\nRead again after them: {plural(len(rereads), 'result')},"
        f" for {plural(sum(rereads), 'token')}."
    )
    remark(
        out,
        "Before and After are the context's tokens. Lost counts what was dropped and may still"
        " matter, and that no readable summary mentions.",
    )


def describe_sizes(compaction: Compaction) -> str:
    """The sizes before and after a compaction, and where they come from."""
    about = "~" if compaction.estimated else ""
    before, after = (
        "unknown" if size is None else f"{about}{size:,}"
        for size in (compaction.tokens_before, compaction.tokens_after)
    )
    return f"{before} → {after} tokens, {'estimated' if compaction.estimated else 'as reported'}"


def why_no_summary(compaction: Compaction) -> str:
    if compaction.is_cut:
        return "The policy wrote none, or it was erased, or this session is masked or a copy."
    why = "It is encrypted" if compaction.encrypted else "It is not in the trace"
    return f"{why}, so memcli cannot tell what it covers."


def lost_title(compaction: Compaction) -> str:
    return "Lost, and not in the summary" if compaction.step.text else "Dropped, and may matter"


def describe_finished(compaction: Compaction) -> str:
    """A count of what it dropped that was finished. Empty if there is none."""
    counts = Counter(_FINISHED[each.kind] for each in compaction.finished)
    listed = ", ".join(plural(count, name) for name, count in counts.items())
    return listed and f"Also dropped, but finished or left behind: {listed}."


def lost_text(loss: Loss) -> str:
    """The text of a loss. For an instruction, it is only what the summary lacks."""
    partly = loss.missing and not loss.text.lstrip().startswith(loss.missing[0].strip())
    return ("… " if partly else "") + " ".join(loss.missing) if loss.missing else loss.text


def _print_summary(out: Console, compaction: Compaction, full: bool) -> None:
    out.print(Text("\nSummary", "bold"))
    lines = [line for line in compaction.step.text.split("\n") if full or line.strip()]
    if not compaction.step.text:
        out.print(Text(why_no_summary(compaction), "yellow"))
    elif full:
        write(out, "\n".join(f"│ {line}" for line in lines))
    else:
        write(
            out, "\n".join(fit_width(f"│ {one_line(s)}", out.width) for s in lines[:_SUMMARY_LINES])
        )
        if more := lines[_SUMMARY_LINES:]:
            remark(out, f"│ … and {plural(len(more), 'more line')}")


def _print_losses(
    out: Console, compaction: Compaction, restored: Sequence[float], full: bool
) -> None:
    title = lost_title(compaction)
    if compaction.is_cut:  # No brief follows a cut.
        plain: list[list[Cell]] = [
            [(each.step.handle, "cyan"), each.kind, lost_text(each)] for each in compaction.lost
        ]
        _print_list(out, title, [Column("What")], plain, full)
        return
    rows = list(map(_loss_row, compaction.lost, restored))
    _print_list(out, title, [Column("What"), Column("Hook restores", right=True)], rows, full)
    if rows:
        whole, some = restored.count(1), sum(0 < share < 1 for share in restored)
        partly = f", and part of {some:,} more" if some else ""
        remark(out, f"memcli's brief would have restored {whole:,} of {len(rows):,}{partly}.")


def describe_share(restored: float) -> str:
    """How much of a loss the hook would give back."""
    return "no" if restored < 0.005 else "yes" if restored == 1 else f"{restored:.0%}"


def _loss_row(loss: Loss, restored: float) -> list[Cell]:
    return [(loss.step.handle, "cyan"), loss.kind, describe_share(restored), lost_text(loss)]


def _print_finished(out: Console, compaction: Compaction, full: bool) -> None:
    if full and compaction.finished:
        rows: list[list[Cell]] = [
            [(each.step.handle, "cyan"), each.kind, each.text] for each in compaction.finished
        ]
        _print_list(out, "Finished or left behind", [Column("What")], rows, full)
    elif counts := describe_finished(compaction):
        remark(out, counts)


def _print_rereads(out: Console, compaction: Compaction, full: bool) -> None:
    rereads = sorted(compaction.rereads, key=lambda each: -each.tokens)
    rows: list[list[Cell]] = [
        [(each.step.handle, "cyan"), each.of.handle, f"{each.tokens:,}", headline(each.step)]
        for each in rereads
    ]
    cost = f", for {plural(sum(each.tokens for each in rereads), 'token')}" if rereads else ""
    _print_list(out, f"Read again{cost}", [Column("Of"), Column("Tokens", right=True)], rows, full)


def _print_list(
    out: Console, title: str, middle: list[Column], rows: Sequence[Sequence[Cell]], full: bool
) -> None:
    out.print(Text.assemble((f"\n{title}", "bold"), "" if rows else ": nothing"))
    if rows:
        print_table(
            out, [Column("ID"), *middle, Column("", fills=True)], rows if full else rows[:_ROWS]
        )
    if not full and len(rows) > _ROWS:
        remark(out, f"… and {len(rows) - _ROWS:,} more")
