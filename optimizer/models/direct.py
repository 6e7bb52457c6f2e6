"""Requests straight to an OpenAI-compatible server. LiteLLM would take twenty times the CPU for each."""

import asyncio
import functools
import json
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from optimizer.background import at_exit
from optimizer.models.base import Messages, Model
from optimizer.models.wire import Completion, HttpError


@functools.cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    """One for each event loop, since a forked worker has its own. The client limits the calls in flight."""
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), loop=loop)
    at_exit(session.close)
    return session


def _proxy(url: str) -> str | None:
    # Not aiohttp's trust_env, which also reads .netrc and then refuses to send the key.
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Direct:
    def __init__(self, model: Model, key: str | None) -> None:
        self.model, self.key, self.info = model, key, dict[str, Any]()
        self.proxies = {url: _proxy(url) for url in model.api_base}

    async def post(
        self, base: str | None, messages: Messages, settings: dict[str, Any]
    ) -> tuple[Completion, None]:
        try:
            async with _session(asyncio.get_running_loop()).post(
                f"{str(base).rstrip('/')}/chat/completions",
                json={"model": self.model.name.partition("/")[2], "messages": messages, **settings},
                headers={"Authorization": f"Bearer {self.key}"},
                proxy=self.proxies[str(base)],
                timeout=aiohttp.ClientTimeout(self.model.timeout),
                allow_redirects=False,  # cases go to the configured endpoints and nowhere else
            ) as response:
                text = await response.text("utf-8", "replace")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise HttpError(500, f"{type(error).__name__}: {error}") from None
        if response.status >= 300:
            said = f"it redirects to {to}" if (to := response.headers.get("location")) else text
            raise HttpError(response.status, said, retry_after=response.headers.get("retry-after", ""))
        try:
            return Completion.model_validate(json.loads(text)), None
        except ValueError, RecursionError:
            raise HttpError(500, f"the reply is not a chat completion: {text}") from None
