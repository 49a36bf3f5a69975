"""Anthropic messages. They differ from OpenAI's only in blocks, which that reader takes too."""

from __future__ import annotations

from memcli.traces.format import Format
from memcli.traces.readers.openai_chat import LAYOUT, is_anthropic

FORMAT = Format("anthropic_messages", is_anthropic, LAYOUT.read)
