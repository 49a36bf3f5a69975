"""The commands, by subject. Each parses, calls and renders. Importing one registers it."""

_COMMANDS_IN = {
    "a2a": "send remote cancel cancelTask connect disconnect card listen stop",
    "brief": "brief",
    "compactions": "compactions",
    "context": "context compress expand pin note compare mcp",
    "export": "show export report",
    "fit": "fit",
    "hook": "hook",
    "housekeeping": "doctor forget limits",
    "imports": "import replay",
    "repeats": "repeats links",
    "search": "search",
    "sessions": "sessions use browse",
    "statements": "statements",
    "tasks": "memory task memoryTask history log add",
    "travel": "goto next prev diff repl",
    "usage": "usage",
}
MODULE_OF = {
    name: f"{__name__}.{module}" for module, names in _COMMANDS_IN.items() for name in names.split()
}
"""Where each command is, so that running one loads no other."""
