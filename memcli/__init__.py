"""memcli: see what an agent asked of others, what it remembers, and what forgetting costs it."""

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

__version__ = "0.2.0"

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
