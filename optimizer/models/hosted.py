"""A model behind an endpoint. One attempt is one HTTP request: retries belong to the client."""

import contextlib
import email.utils
import logging
import os
import re
import time
from collections import Counter
from typing import Any

from optimizer.errors import InputError, Stopped
from optimizer.files import redact
from optimizer.models.base import Messages, Model, Reply, Transient
from optimizer.models.providers import Provider, listed_names
from optimizer.models.wire import Completion, HttpError, Route, Usage

log = logging.getLogger(__name__)

OUT_OF_MONEY = re.compile(r"insufficient_quota|exceeded your current quota|credit balance|hard.limit", re.I)
THIS_REQUEST = re.compile(
    r"context.?(length|window|size)|too long|too large for|token limit|maximum.{0,40}(length|tokens)|"
    r"content.?(policy|filter|management)|safety|flagged",
    re.I,
)
REPLICA_REST = 5  # seconds for which a replica that failed gets no calls, if there are others


def _route(model: Model, key: str | None) -> Route:
    """LiteLLM has nothing to translate or price for a team's own model on an OpenAI-compatible server."""
    provider, _, name = model.name.partition("/")
    if provider != "openai" or not model.api_base or model.options or name.startswith(listed_names()):
        return Provider(model, key)
    from optimizer.models.direct import Direct

    return Direct(model, key)


class Hosted:
    remote = True

    def __init__(self, model: Model, reply_tokens: int) -> None:
        self.model, self.name, self.key = model, model.name, _api_key(model)
        self.route = _route(model, self.key)
        info = self.route.info
        self.price = (
            _dearest_price(info) if model.price is None else (model.price[0] / 1e6, model.price[1] / 1e6)
        )
        tokens = reply_tokens * (4 if info.get("supports_reasoning") else 1)
        self.used: dict[str, Any] = {
            "max_tokens": model.max_tokens or min(tokens, info.get("max_output_tokens") or tokens),
            **({} if model.temperature is None else {"temperature": model.temperature}),
            **model.options,
        }
        self.busy: Counter[str | None] = Counter()
        self.rests_until: dict[str | None, float] = dict.fromkeys(model.api_base or [None], 0.0)

    def worst_cost(self, messages: Messages) -> float | None:
        return self.cost(_most_tokens(messages), self.used["max_tokens"])

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return None if self.price is None else input_tokens * self.price[0] + output_tokens * self.price[1]

    async def send(self, messages: Messages) -> Reply:
        moment, settings = time.monotonic(), dict(self.used)
        base = min(self.rests_until, key=lambda url: (max(self.rests_until[url], moment), self.busy[url]))
        self.busy[base] += 1
        try:
            completion, billed = await self.route.post(base, messages, settings)
        except HttpError as error:
            if "temperature" in settings and "temperature" in error.said and error.status in (400, 422):
                if self.used.pop("temperature", None) is not None:
                    log.warning(f"{self.name} refuses a temperature, so it is called without one.")
                return await self.send(messages)
            self.rests_until[base] = time.monotonic() + REPLICA_REST
            return self._failure(error)
        finally:
            self.busy[base] -= 1
        return self._reply(completion, billed, messages)

    def _failure(self, error: HttpError) -> Reply:
        status, said = error.status, " ".join(redact(error.said).split())[:400]
        if "LLM Provider NOT provided" in said:
            raise InputError(f'"{self.name}" names no provider. Write it like openai/{self.name}.') from None
        if OUT_OF_MONEY.search(said) or status == 402:
            raise Stopped(f"{self.name}: the quota or credit is used up: {said}") from None
        if status in (401, 403) or re.search(
            r"missing.{0,30}(credentials|api.key)|api_key.{0,30}must be set", said, re.I
        ):
            raise Stopped(f"{self.name}: the API key is missing or was refused: {said}") from None
        if status in (408, 409, 429) or status >= 500:
            raise Transient(said, status == 429, _seconds(error.retry_after)) from None
        if status == 413 or THIS_REQUEST.search(f"{said} {error.code}"):
            return Reply(said, "blocked")
        raise Stopped(f"{self.name}: the endpoint refused the request ({status}): {said}") from None

    def _reply(self, completion: Completion, billed: float | None, messages: Messages) -> Reply:
        choice, usage = next(iter(completion.choices), None), completion.usage or Usage()
        text = (choice and choice.message.content) or ""
        # A reply without usage is not free: count it at the most that it could be.
        tokens_in = usage.prompt_tokens or _most_tokens(messages)
        tokens_out = usage.completion_tokens or min(
            len(text.encode(errors="replace")), self.used["max_tokens"]
        )
        billed = billed if self.price and self.model.price is None else None
        paid = (tokens_in, tokens_out, billed or self.cost(tokens_in, tokens_out))
        if choice is None:
            return Reply("", "stop", *paid)
        if choice.finish_reason == "content_filter":
            return Reply("the provider's content filter withheld the reply", "blocked", *paid)
        extras = choice.message.provider_specific_fields or {}
        if refusal := choice.message.refusal or extras.get("refusal"):
            return Reply(str(refusal), "refused", *paid)
        if self.key and len(self.key) >= 8:
            text = text.replace(self.key, "[key]")
        return Reply(text, "length" if choice.finish_reason == "length" else "stop", *paid)


def _api_key(model: Model) -> str | None:
    if model.api_key_env:
        if not os.environ.get(model.api_key_env):
            raise InputError(
                f"{model.api_key_env} is not set, and judge.toml names it as api_key_env. Set it."
            )
        return os.environ[model.api_key_env]
    if model.api_base and model.name.startswith("openai/"):
        # The OpenAI client wants a key even for a server that does not.
        return os.environ.get("OPENAI_API_KEY") or "none"
    return None


def _dearest_price(info: dict[str, Any]) -> tuple[float, float] | None:
    """Dollars a token, in and out, in the model's dearest tier for ordinary calls."""
    tiers = [
        [
            price
            for key, price in info.items()
            if re.fullmatch(rf"{side}_cost_per_token(_above_\w+_tokens)?", key)
        ]
        for side in ("input", "output")
    ]
    return (max(tiers[0]), max(tiers[1])) if all(tiers) else None


def _most_tokens(messages: Messages) -> int:
    # No tokenizer needs more than a token a byte.
    return sum(len(message["content"].encode(errors="replace")) + 16 for message in messages)


def _seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
