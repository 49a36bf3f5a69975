"""Quoting, with each platform's values. Real PowerShell runs the lines if `pwsh` is on the PATH."""

import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli.system import shells

WORDS = ["plain", r"C:\Users\Ann Lee\a.db", "it's", "it\u2019s", "$HOME `x` a;b&c", "@a,b", "日本"]
SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(shells, "IS_WINDOWS", True)


@pytest.fixture(params=["sh", "pwsh"])
def shell(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setattr(shells, "IS_WINDOWS", request.param == "pwsh")
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    return lambda line: subprocess.run([request.param, "-c", line], capture_output=True).stdout


@pytest.fixture
def program(tmp_path):
    """A program in a folder with an awkward name, which prints its arguments."""
    path = tmp_path / "Ann O'Lee\u2019s [$x]" / "show"
    path.parent.mkdir()
    path.write_text(f"#!{sys.executable}\n{SHOW}")
    path.chmod(0o700)
    return path


def test_a_shell_passes_each_word_on(shell, program):
    assert json.loads(shell(shells.join([str(program), *WORDS]))) == WORDS


def test_a_line_runs_in_its_folder_or_not_at_all(shell, program):
    assert json.loads(shell(shells.in_folder(str(program.parent), "./show a"))) == ["a"]
    assert b"[]" not in shell(shells.in_folder(f"{program}-gone", shells.join([str(program)])))


def test_both_shells_of_windows_run_the_same_line(shell, program, monkeypatch):
    monkeypatch.setattr(shells, "IS_WINDOWS", True)
    assert json.loads(shell(shells.join_for_any_shell([str(program), "-P"]))) == ["-P"]


def test_on_windows_a_plain_path_gets_no_quotes(windows):
    assert shells.join([r"C:\py\python.exe", "-P"]) == r"C:\py\python.exe -P"
    assert shells.join_for_any_shell([r"C:\py\python.exe", "-P"]) == "C:/py/python.exe -P"


@given(st.lists(st.text("a \\'\"\u2019$\n")), st.booleans())
def test_splitting_undoes_quoting(words, is_windows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shells, "IS_WINDOWS", is_windows)
        assert shells.split(" ".join(map(shells.quote, words))) == words
