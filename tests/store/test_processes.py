"""Many processes on one file, and one that is killed."""

import itertools
import multiprocessing
import sqlite3
from contextlib import closing

import pytest

from memcli import DelegationStep, Memory

forking = multiprocessing.get_context("fork")


def run_together(*jobs):
    barrier = forking.Barrier(len(jobs))

    def run(job, *arguments):
        barrier.wait(30)
        job(*arguments)

    processes = [forking.Process(target=run, args=job, daemon=True) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * len(jobs)


def write(path, writer, count):
    with Memory(path) as memory:
        for number in range(count):
            memory.add(DelegationStep(str(number), peer=str(writer)))


def read_until(path, total):
    steps = []
    while len(steps) < total:
        with Memory(path) as memory:
            steps = memory.steps()
        assert [step.step_number for step in steps] == list(range(1, len(steps) + 1))


def test_eight_writing_processes_lose_nothing(db):
    run_together(*[(write, db, writer, 40) for writer in range(8)])
    with Memory(db) as memory:
        steps = memory.steps()
        assert memory.rolling.tasks() == steps[-50:]
    assert [step.id for step in steps] == [f"TR-{n}" for n in range(1, 321)]
    for writer in range(8):
        assert [int(step.request) for step in steps if step.peer == str(writer)] == list(range(40))


@pytest.mark.parametrize("attempt", range(3))
def test_ten_writers_and_a_reader_can_open_a_new_file_at_once(tmp_path, attempt):
    path = tmp_path / "new" / "memory.db"
    run_together((read_until, path, 10), *[(write, path, writer, 1) for writer in range(10)])
    with Memory(path) as memory:
        assert sorted(int(step.peer) for step in memory.steps()) == list(range(10))


def write_and_acknowledge(path, pipe):
    memory = Memory(path)
    for number in itertools.count():
        stored = memory.add(DelegationStep(f"{number} " * 1000))
        pipe.send((stored.id, number))


def test_a_killed_writer_loses_nothing_that_was_acknowledged(db):
    acknowledged = []
    for wanted in (1, 7, 60):
        ours, theirs = forking.Pipe(duplex=False)
        writer = forking.Process(target=write_and_acknowledge, args=(db, theirs), daemon=True)
        writer.start()
        theirs.close()
        acknowledged += [ours.recv() for _ in range(wanted)]
        writer.kill()
        writer.join()
        with pytest.raises(EOFError):
            while True:
                acknowledged.append(ours.recv())

    with Memory(db) as memory:
        assert all(memory.get(id).request == f"{number} " * 1000 for id, number in acknowledged)
        assert memory.rolling.tasks() == memory.steps()[-50:]
    with closing(sqlite3.connect(db)) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
