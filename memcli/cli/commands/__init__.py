"""The commands, by subject. Each parses, calls and renders."""

from memcli.cli.commands import (
    compare,
    context,
    doctor,
    export,
    forget,
    listen,
    mcp,
    remote,
    repeats,
    repl,
    report,
    search,
    sessions,
    statements,
    tasks,
    traces,
)

__all__ = [
    "compare",
    "context",
    "doctor",
    "export",
    "forget",
    "listen",
    "mcp",
    "remote",
    "repeats",
    "repl",
    "report",
    "search",
    "sessions",
    "statements",
    "tasks",
    "traces",
]
