"""Calls that an agent made on Windows."""

import pytest

from memcli.calls.effects import ParsedCall
from memcli.calls.shell import FileView
from memcli.steps import ActionStep


def call(tool, **arguments):
    return ParsedCall(ActionStep(tool_name=tool, tool_args=arguments))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Read", {"file_path": r"C:\shop\cart.py"}),
        ("PowerShell", {"command": r"cat C:\shop\cart.py"}),
        ("PowerShell", {"command": r"cd C:\shop; cat .\cart.py"}),
        ("shell", {"command": ["pwsh", "-Command", "cat C:/shop/cart.py"], "workdir": r"D:\a"}),
    ],
)
def test_a_file_has_one_name_however_it_is_read(tool, arguments):
    assert call(tool, **arguments).certain.view == FileView("C:/shop/cart.py")


def test_powershell_reads_and_deletes_files():
    did = call("PowerShell", command=r"Get-Content src\a.py; Remove-Item C:\shop\b.py")
    assert (did.likely.read, did.likely.overwritten) == (["src/a.py"], ["C:/shop/b.py"])
    assert did.certain.access == "write"
