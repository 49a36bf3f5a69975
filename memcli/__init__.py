"""memcli: see what an agent asked of others, what it remembers, and what forgetting costs it."""

# The command cannot answer Ctrl-C until this has run, so names are imported at their first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from memcli.errors import MemcliError
    from memcli.memory import Memory
    from memcli.steps import (
        ActionStep,
        CompactionStep,
        DelegationStep,
        MessageStep,
        ScratchpadStep,
        Step,
        SystemPromptStep,
        TaskStep,
    )
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "errors":
            return import_module("memcli.errors")
        if name not in __all__:
            raise AttributeError(f"module 'memcli' has no attribute {name!r}")
        home = {"MemcliError": "errors", "Memory": "memory"}.get(name, "steps")
        return globals().setdefault(name, getattr(import_module(f"memcli.{home}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.4.0"

__all__ = [
    "ActionStep",
    "CompactionStep",
    "DelegationStep",
    "MemcliError",
    "Memory",
    "MessageStep",
    "ScratchpadStep",
    "Step",
    "SystemPromptStep",
    "TaskStep",
]
