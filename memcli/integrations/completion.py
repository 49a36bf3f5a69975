"""One short answer from a chat model: within a deadline, and only if the model finished it."""

from __future__ import annotations

import asyncio
import re
import threading
import time
from concurrent.futures import Future
from typing import Any

from openai import AsyncOpenAI, BadRequestError, OpenAIError

from memcli.errors import MemcliError

_OUTPUT_TOKENS = 2000
"""Far more than an answer takes, because a model's reasoning counts too."""
_FIRST_OUTPUT_TOKENS = 200
"""Enough for an answer alone. A small model that loops would use all that it is given."""
_NEW_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"
_RETRIES = 3
_THINKING = re.compile(r"(?is)\A.*</think(?:ing)?>|<think(?:ing)?>.*")
"""Some servers put the opening tag in the prompt, and a thought that is cut off has no end."""
_OVERFLOW = re.compile(r"(?i)context[ _](?:size|length|window)")
"""How servers refuse a prompt that is too long. llama.cpp says size, and OpenAI length."""
_UNFINISHED = {
    "length": "the model reached its output limit before it had finished.",
    "content_filter": "the provider's content filter stopped the answer.",
}


class ServiceError(MemcliError):
    """The service is at fault, so asking it more at once would not help."""


class PromptTooLongError(MemcliError):
    """The prompt does not fit the model's context window."""


class ChatModel:
    """A model behind an API that the `openai` client speaks to."""

    def __init__(self, name: str, base_url: str | None, api_key: str, timeout: float) -> None:
        self._name, self._base_url, self._api_key, self._timeout = name, base_url, api_key, timeout
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
        is_openai = not base_url or "api.openai.com" in str(base_url)
        self._limit_name = _NEW_LIMIT if is_openai else _OLD_LIMIT
        self._reasons = False

    def answer(self, instruction: str, text: str, started: float) -> str:
        """Return the answer without its thinking, or raise `MemcliError` with the reason.

        The timeout counts from `started`, by `time.monotonic`, so that several tries can share it.
        """
        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
        deadline = started + self._timeout
        try:
            for room in (_FIRST_OUTPUT_TOKENS, _OUTPUT_TOKENS)[self._reasons :]:
                choice = self._in_time(messages, room, deadline - time.monotonic()).choices[0]
                why, refusal = choice.finish_reason, choice.message.refusal
                words = _THINKING.sub("", choice.message.content or "").strip()
                if why != "length" or _loops(words) or self._limit_name == _NEW_LIMIT:
                    break
                self._reasons |= not words
        except TimeoutError:
            raise ServiceError(f"no answer came within {self._timeout:g} s.") from None
        except OpenAIError as error:
            raise ServiceError(str(error)) from error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ServiceError("the answer was no chat completion.") from error
        if why in _UNFINISHED:
            raise MemcliError(_UNFINISHED[why])
        if refusal or not words:
            raise MemcliError("the model refused." if refusal else "the model's answer was empty.")
        return words

    def _in_time(self, messages: list[Any], room: int, seconds: float) -> Any:
        """Ask within the deadline, in a new thread, since the caller's may have an event loop.

        The client's own timeout is for each read, so a reply that trickles in would never meet it.
        """
        reply: Future[Any] = Future()

        def run() -> None:
            try:
                reply.set_result(asyncio.run(asyncio.wait_for(self._ask(messages, room), seconds)))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return reply.result(seconds)

    async def _ask(self, messages: list[Any], room: int) -> Any:
        """Send the request. The client itself retries a 429 or a server's error."""
        async with AsyncOpenAI(
            base_url=self._base_url, api_key=self._api_key, max_retries=_RETRIES
        ) as client:

            async def create() -> Any:
                # A server that needs the newer name has reasoning models, so they get all the room.
                tokens = _OUTPUT_TOKENS if self._limit_name == _NEW_LIMIT else room
                limit: Any = {self._limit_name: tokens}
                try:
                    return await client.chat.completions.create(
                        model=self._name, messages=messages, **limit
                    )
                except BadRequestError as error:
                    if _OVERFLOW.search(str(error)):
                        raise PromptTooLongError(str(error)) from None
                    raise

            try:
                return await create()
            except BadRequestError as error:
                if self._limit_name not in str(error):
                    raise
            self._limit_name = _OLD_LIMIT if self._limit_name == _NEW_LIMIT else _NEW_LIMIT
            return await create()


def _loops(text: str) -> bool:
    """Return whether a text says a few words again and again, or ends on what it said before."""
    words = re.findall(r"[^\W\d]+", text)
    return len(words) > 3 * len(set(words)) or (len(text) > 80 and text[-40:] in text[:-40])
