"""Jobs in other processes, as a program meets them."""

import os
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, os, sys, threading, time
from memcli.system.cores import spread

def square(job):
    return job * job, bool(multiprocessing.parent_process())

def die(job):
    return os._exit(1) if multiprocessing.parent_process() else square(job)

def fail(job):
    raise ValueError("bad job")

def wait(job):
    os.write(1, b"started\\n")
    time.sleep(60)

if __name__ == "__main__":
    work, workers, method = sys.argv[1:]
    if method == "spawn":
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    try:
        with spread(globals()[work], range(3), int(workers)) as results:
            print(sorted(results))
    except (KeyboardInterrupt, ValueError) as error:
        print(repr(error))
"""


@pytest.fixture(params=["fork", "spawn"])
def start(request, tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)

    def start(work, workers=2):
        command = sys.executable, path, work, str(workers), request.param
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, start_new_session=True, **pipes)

    return start


@pytest.mark.parametrize(
    ("work", "workers", "elsewhere"), [("square", 2, True), ("square", 1, False), ("die", 2, False)]
)
def test_every_job_is_done_once_here_or_elsewhere(start, work, workers, elsewhere):
    expected = [(job, (job * job, elsewhere)) for job in range(3)]
    assert start(work, workers).communicate(timeout=30)[0] == f"{expected}\n"


def test_a_jobs_error_reaches_the_caller(start):
    assert start("fail").communicate(timeout=30) == ("ValueError('bad job')\n", "")


def test_ctrl_c_ends_every_process_without_a_word_from_them(start):
    program = start("wait")
    program.stdout.readline()
    os.killpg(program.pid, signal.SIGINT)
    out, err = program.communicate(timeout=30)  # It waits for all that hold the pipes.
    assert (out.splitlines()[-1], err) == ("KeyboardInterrupt()", "")


def test_no_process_outlives_a_parent_that_is_killed(start):
    program = start("wait")
    program.stdout.readline()
    program.kill()
    assert "Traceback" not in program.communicate(timeout=30)[1]
