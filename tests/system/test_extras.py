import subprocess
import sys
import tomllib

import pytest

from memcli.system.extras import EXTRAS, is_installed
from tests.paths import ROOT


def test_the_table_and_the_readme_name_every_extra_for_users():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert EXTRAS.keys() == project["optional-dependencies"].keys() - {"test", "dev"}
    readme = (ROOT / "README.md").read_text()
    assert [extra for extra in EXTRAS if f"`{extra}`" not in readme] == []
    assert all(map(is_installed, EXTRAS))


@pytest.mark.parametrize("extra", ["langchain", "openai-agents", "pydantic-ai", "smolagents"])
def test_importing_an_adapter_without_its_framework_names_the_extra(extra):
    program = f"""
import sys
sys.modules[{EXTRAS[extra]!r}] = None
try:
    import memcli.integrations.{extra.replace("-", "_")}
except ImportError as error:
    print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said == f"This needs memcli's `{extra}` extra. In a clone: pip install '.[{extra}]'\n"


@pytest.mark.parametrize(
    ("extra", "command"), [("mcp", ["mcp"]), ("otel", ["export", "--format", "otlp"])]
)
def test_a_command_names_the_extra_that_it_lacks(cli, monkeypatch, extra, command):
    cli("replay", "sample:devops")
    monkeypatch.setitem(EXTRAS, extra, "no_such_package.module")
    outcome = cli(*command)
    assert outcome.status == 1
    assert f"'.[{extra}]'" in outcome.err
