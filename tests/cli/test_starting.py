"""Ctrl-C before a command has begun."""

import signal
import subprocess
import sys

import pytest

import memcli

# Sends the signal as a given module is about to load, and starts memcli in one of its two ways.
INTERRUPTING = """
import os, runpy, signal, sys
module, start = sys.argv[1:]
sys.argv[1:] = ["sessions"]
sys.addaudithook(
    lambda event, about: event == "import" and about[0] == module and os.kill(os.getpid(), 2)
)
exec(start)
"""
STARTS = ["from memcli.cli import main; main()", "runpy.run_module('memcli', run_name='__main__')"]


def interrupted(module, start, usual=signal.SIG_DFL):
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTING, module, start],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, usual),
    )
    return done.returncode, done.stderr


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("module", ["memcli.errors", "memcli.steps", "sqlite3", "typer"])
def test_ctrl_c_while_modules_load_ends_quietly(module, start):
    assert interrupted(module, start) == (130, "")


def test_a_command_that_was_told_to_ignore_ctrl_c_does():
    assert interrupted("typer", STARTS[0], signal.SIG_IGN)[0] == 0


def test_the_package_has_its_names_though_it_loads_them_late():
    assert [getattr(memcli, name).__name__ for name in memcli.__all__] == memcli.__all__
    assert {*memcli.__all__} <= {*dir(memcli)}
    assert not hasattr(memcli, "Memoir")
