"""memcli's optional dependencies, and what to say when one is missing."""

import sys
from importlib.util import find_spec
from pathlib import Path

from memcli.errors import InvalidError

EXTRAS = {
    "semantic": "fastembed",
    "mcp": "mcp",
    "llm": "openai",
    "otel": "opentelemetry.proto_json",
    "langchain": "langchain",
    "openai-agents": "agents",
    "pydantic-ai": "pydantic_ai",
    "smolagents": "smolagents",
}
"""Each extra of `pyproject.toml`, with a module that it installs."""
_TOOL_INSTALLERS = {"uv-receipt.toml": "uv tool", "pipx_metadata.json": "pipx"}
"""The file that each leaves in the environments that it makes."""


class MissingExtraError(InvalidError, ModuleNotFoundError):
    """A feature needs an extra that is not installed. `except ImportError` catches it too."""


def require(extra: str) -> None:
    """Raise `MissingExtraError` unless the extra is installed."""
    if not is_installed(extra):
        raise MissingExtraError(f"This needs memcli's `{extra}` extra. {how_to_install(extra)}")


def is_installed(extra: str) -> bool:
    """Return whether the extra is installed, without importing it."""
    try:
        return find_spec(EXTRAS[extra]) is not None
    except ModuleNotFoundError:  # The package that would hold the module is missing too.
        return False


def how_to_install(extra: str) -> str:
    for receipt, installer in _TOOL_INSTALLERS.items():
        if Path(sys.prefix, receipt).exists():  # It starts afresh, so name those that are there.
            wanted = ",".join(each for each in EXTRAS if each == extra or is_installed(each))
            return f"In a clone: {installer} install --force '.[{wanted}]'"
    return f"In a clone: pip install '.[{extra}]'"
