"""Live tasks over A2A, on the official SDK."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memcli.integrations.a2a.recording import RecordingClient

__all__ = ["RecordingClient"]


def __getattr__(name: str) -> object:
    if name != "RecordingClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from memcli.integrations.a2a.recording import RecordingClient  # The SDK is slow to import.

    return RecordingClient
