"""A file that has grown is read from its bookmark, and ends as if it had been imported once."""

import gzip
import random
from dataclasses import replace

import pytest

from memcli import Memory, ScratchpadStep
from memcli.errors import TraceError
from memcli.session import imports
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file, stored_run
from memcli.store import files
from memcli.traces import records
from tests.invented import ClaudeCode, Codex, invented
from tests.paths import CASES, TRACES, needs_shared
from tests.traces.helpers import SAMPLES

AGENTS = [ClaudeCode, Codex]
RECORDED = [
    SAMPLES["claude_code"],
    SAMPLES["codex"],
    *sorted((CASES / "recorded").glob("c*.jsonl")),
    *sorted((CASES / "recorded" / "codex-fork").iterdir()),
]
REAL = sorted([*TRACES.glob("claude_code/*.jsonl"), *TRACES.glob("codex/*.jsonl")])


class Growing:
    """A file, and a database that it is imported into."""

    def __init__(self, folder, db=":memory:"):
        self.path, self.catalog = folder / "run.jsonl", Catalog(db)

    def holds(self, data, *, growing=True):
        self.path.write_bytes(data)
        return import_file(self.catalog, self.path, Options(growing=growing), reread=True)

    def outcome(self, data, *, growing=True):
        """All that the import said and stored. Sessions go by their runs, whatever their names."""
        imported = self.holds(data, growing=growing)
        stored = {}
        for info in imported.sessions:
            run = stored_run(self.catalog.open(info.name))
            run = replace(run, name=None, parent_name=bool(run.parent_name))
            stored[info.run] = run, info.steps, info.calls, info.newest
        self.was_read_on = read_on(imported)
        return stored, imported.skipped, imported.unknown, imported.notices, imported.superseded


def read_on(imported):
    return any(run.start.steps for run in imported.runs.values())


def check_cuts(folder, data, seed, cuts, *, every=1):
    """Returns how many of the imports that were checked began at a bookmark."""
    draw, file, count = random.Random(seed), Growing(folder), 0
    ends = [at + 1 for at, byte in enumerate(data) if byte == 10] if len(data) < 1e6 else []
    sizes = {
        draw.choice([draw.randrange(len(data)), *draw.sample(ends, bool(ends))])
        for _ in range(cuts)
    }
    for number, size in enumerate(sorted({*sizes, len(data)})):
        growing = size < len(data)
        try:
            if growing and number % every:
                file.holds(data[:size])
                continue
            outcome = file.outcome(data[:size], growing=growing)
        except TraceError:
            assert not file.catalog.db.exists or not files.paths(file.catalog.db)
            continue
        assert outcome == Growing(folder).outcome(data[:size], growing=growing), size
        count += file.was_read_on
    return count


@pytest.mark.parametrize("agent", AGENTS)
def test_an_invented_file_imported_bit_by_bit_is_always_as_if_imported_once(tmp_path, agent):
    assert sum(check_cuts(tmp_path, invented(agent, seed), seed, 16) for seed in range(12)) > 40


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_so_is_a_recorded_one(tmp_path, path):
    for seed in range(2):
        check_cuts(tmp_path, path.read_bytes(), seed, 12)


@needs_shared
@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_so_is_a_real_one(tmp_path, path):
    data = path.read_bytes()
    # A fork's copy of its parent, which may be most of the file, gets no bookmark.
    assert check_cuts(tmp_path, data, 0, 16, every=4) or b'"forked_from_id"' in data[:500]


def plain(agent, calls=30):
    writer = agent(0)
    for number in range(calls):
        writer.calls()
        if number % 5 == 0:
            writer.prompt()
    return writer


@pytest.mark.parametrize("agent", AGENTS)
def test_the_earlier_part_is_not_parsed_even_after_a_compaction(tmp_path, agent, monkeypatch):
    monkeypatch.setattr(imports, "_BOOKMARK_SIZE", 1000)
    writer, file, parsed = plain(agent), Growing(tmp_path), []
    file.holds(writer.text(), growing=False)
    decode = records._decode
    for _ in range(3):
        before = len(writer.lines)
        for happen in (writer.compaction, writer.calls, writer.rewind, writer.compaction):
            happen()
        parsed.clear()
        with monkeypatch.context() as patch:
            patch.setattr(records, "_decode", lambda line: parsed.append(line) or decode(line))
            outcome = file.outcome(writer.text())
        assert 0 < len(parsed) - (len(writer.lines) - before) < 12
        assert outcome == Growing(tmp_path).outcome(writer.text())


@pytest.mark.parametrize("agent", AGENTS)
def test_a_bookmark_holds_no_text_of_the_trace(tmp_path, agent):
    writer, file = plain(agent), Growing(tmp_path)
    for happen in (writer.title, writer.background_agent, writer.compaction, writer.calls):
        happen()
    file.holds(writer.text())
    (source,) = files.sources(file.catalog.db, path=str(file.path))
    assert "Private" not in files.bookmark(file.catalog.db, source)


@pytest.mark.parametrize("agent", AGENTS)
def test_notes_and_marks_stay_and_what_was_erased_stays_out(tmp_path, agent):
    writer, file = plain(agent), Growing(tmp_path, tmp_path / "m.db")
    file.holds(writer.text())
    with Memory(tmp_path / "m.db", "run") as memory:
        memory.add(ScratchpadStep("Mine."))
        memory.pin("TR-2")
    for _ in range(2):
        writer.calls()
        writer.compaction()
        assert read_on(file.holds(writer.text()))
    session = file.catalog.open("run")
    with session.log.read() as reader:
        assert reader.get("TR-2").step_number in reader.state().pinned
        assert [step.text for step in reader.steps("note")] == ["Mine."]
        (whole,) = Growing(tmp_path).holds(writer.text()).runs.values()
        assert len(reader.entries()) == len(whole.entries) + 2
    with Memory(tmp_path / "m.db", "run") as memory:
        memory.forget("TR-3")
    writer.calls()
    imported = file.holds(writer.text())
    assert (read_on(imported), imported.superseded) == (False, [])
    assert imported.sessions[0].erased_calls == 1


@pytest.mark.parametrize("place", [0, -1])
def test_a_file_that_was_changed_on_either_side_of_the_bookmark_is_read_whole(tmp_path, place):
    writer, file = plain(ClaudeCode), Growing(tmp_path)
    file.holds(writer.text())
    writer.lines[place] = writer.text().splitlines()[place].decode().replace("words", "wards")
    writer.calls()
    imported = file.holds(writer.text())
    assert (read_on(imported), imported.superseded, imported.replaced_text) == (False, [], True)


def test_a_bookmark_of_other_readers_is_not_used(tmp_path, monkeypatch):
    file, data = Growing(tmp_path), plain(Codex).text()
    file.holds(data)
    assert read_on(file.holds(data))
    monkeypatch.setattr(imports, "_VERSIONS", [1, -1])
    assert not read_on(file.holds(data))


@pytest.mark.parametrize(
    ("rewrite", "is_read_on"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), True),
        (lambda data: b"\xef\xbb\xbf" + data, True),
        (lambda data: data.replace(b"\n", b"\r", 2), False),
        (lambda data: b"[\n" + data.replace(b"\n", b",\n"), False),
        (lambda data: data.decode().encode("utf-16"), False),
        (lambda data: gzip.compress(data, mtime=0), False),
    ],
)
def test_only_plain_lines_are_read_on(tmp_path, rewrite, is_read_on):
    writer, file = plain(Codex), Growing(tmp_path)
    file.holds(rewrite(writer.text()))
    writer.calls()
    data = rewrite(writer.text())
    assert file.outcome(data) == Growing(tmp_path).outcome(data)
    assert file.was_read_on == is_read_on


class InPieces(Growing):
    def holds(self, data, *, growing=True):
        self.path.write_bytes(data)
        return import_file(self.catalog, self.path, Options(growing=growing), reread=False)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_file_imported_in_pieces_ends_as_one_read_whole(tmp_path, monkeypatch, agent):
    read_in_pieces = 0
    for seed in range(20):
        data, file = invented(agent, seed), InPieces(tmp_path)
        monkeypatch.setattr(imports, "_PIECE_SIZE", len(data) // (2 + seed % 5))
        whole = Growing(tmp_path).outcome(data, growing=False)
        assert file.outcome(data, growing=False) == whole, seed
        assert not any(session.partial for session in file.holds(data, growing=False).sessions)
        read_in_pieces += file.was_read_on
    assert read_in_pieces


def test_a_large_file_without_bookmarks_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "_PIECE_SIZE", 300)
    for data in (gzip.compress(invented(Codex, 1)), SAMPLES["openai_chat"].read_bytes()):
        whole = Growing(tmp_path).outcome(data, growing=False)
        assert InPieces(tmp_path).outcome(data, growing=False) == whole
