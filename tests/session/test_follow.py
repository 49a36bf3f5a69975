"""Following a file that is still being written."""

from contextlib import closing

import pytest

from memcli.errors import TraceError
from memcli.session.catalog import Catalog
from memcli.session.follow import FileFollower
from memcli.session.imports import Options, import_file
from tests.programs import call_line, terminal, write_trace


def grow(path, calls):
    return write_trace(path, [call_line(n) for n in range(calls)])


def test_a_missing_file_is_reported_once_and_read_when_it_is_back(db, tmp_path):
    path, warnings = grow(tmp_path / "run.jsonl", 1), []
    follower = FileFollower(warnings.append)
    with closing(Catalog(db)) as catalog:
        import_file(catalog, path, Options(), reread=True)
        path.unlink()
        for _ in range(2):
            with follower.attempt():
                follower.catch_up(catalog, "run")
        grow(path, 3)
        assert (follower.catch_up(catalog, "run").steps, len(warnings)) == (3, 1)


def test_a_mistyped_path_is_an_error(tmp_path):
    with pytest.raises(TraceError):
        next(FileFollower(print).follow(tmp_path / "nope", Options(), load=pytest.fail))


def test_replay_waits_for_the_first_step_and_then_prints_each_new_one(tmp_path):
    path = grow(tmp_path / "run.jsonl", 0)
    with closing(terminal("replay", path, "--follow")) as screen:
        screen.expect("Waiting for more")
        grow(path, 1)
        screen.expect("Ctrl-C stops")
        grow(path, 2)
        screen.expect("TR-2")
