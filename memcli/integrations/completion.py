"""One short answer from a chat model: within a deadline, and only if the model finished it."""

from __future__ import annotations

import asyncio
import re
import threading
from concurrent.futures import Future
from typing import Any

from openai import AsyncOpenAI, BadRequestError, OpenAIError

from memcli.errors import MemcliError

_OUTPUT_TOKENS = 2000
"""Far more than an answer takes, because a model's reasoning counts too."""
_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
_RETRIES = 3
_THINKING = re.compile(r"(?is)\A.*</think(?:ing)?>|<think(?:ing)?>.*")
"""Some servers put the opening tag in the prompt, and a thought that is cut off has no end."""
_UNFINISHED = {
    "length": "the model reached its output limit before it had finished.",
    "content_filter": "the provider's content filter stopped the answer.",
}


class ServiceError(MemcliError):
    """The service is at fault, so asking it more at once would not help."""


class Model:
    def __init__(self, name: str, base_url: str | None, api_key: str, timeout: float) -> None:
        self._name, self._base_url, self._api_key, self._timeout = name, base_url, api_key, timeout
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
        self._limit_name = _LIMIT_NAMES[bool(base_url) and "api.openai.com" not in str(base_url)]

    def answer(self, instruction: str, text: str) -> str:
        """Without its thinking. Raises `MemcliError`, with the reason, if there is none."""
        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
        try:
            choice = self._in_time(messages).choices[0]
            content, why, refusal = (
                choice.message.content,
                choice.finish_reason,
                choice.message.refusal,
            )
            words = _THINKING.sub("", content or "").strip()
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

    def _in_time(self, messages: list[Any]) -> Any:
        """A client's own timeout is for each read, which a reply that trickles in never meets.

        It runs in a thread, since the caller's may have an event loop.
        """
        reply: Future[Any] = Future()

        def run() -> None:
            try:
                reply.set_result(asyncio.run(asyncio.wait_for(self._ask(messages), self._timeout)))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return reply.result(self._timeout)

    async def _ask(self, messages: list[Any]) -> Any:
        """The client retries a 429 or a server's error, after as long as `Retry-After` says."""
        async with AsyncOpenAI(
            base_url=self._base_url, api_key=self._api_key, max_retries=_RETRIES
        ) as client:

            async def create() -> Any:
                limit: Any = {self._limit_name: _OUTPUT_TOKENS}
                return await client.chat.completions.create(
                    model=self._name, messages=messages, **limit
                )

            try:
                return await create()
            except BadRequestError as error:
                if self._limit_name not in str(error):
                    raise
            self._limit_name = _LIMIT_NAMES[self._limit_name == _LIMIT_NAMES[0]]
            return await create()
