"""Any model that LiteLLM can reach. One attempt is one HTTP request: retries belong to the client."""

import asyncio
import atexit
import contextlib
import email.utils
import functools
import logging
import os
import re
import time
from collections import Counter
from typing import Any

from optimizer.background import submit
from optimizer.errors import InputError, Stopped
from optimizer.files import redact
from optimizer.models.base import Messages, Model, Reply, Transient

log = logging.getLogger(__name__)

OUT_OF_MONEY = re.compile(r"insufficient_quota|exceeded your current quota|credit balance|hard.limit", re.I)
THIS_REQUEST = re.compile(
    r"context.?(length|window|size)|too long|too large for|token limit|maximum.{0,40}(length|tokens)|"
    r"content.?(policy|filter|management)|safety|flagged",
    re.I,
)
# Seconds between two starts: about LiteLLM's own work on a call. Calls that start as one come back as one,
# and then every slot waits for the work on all of them.
STAGGER = 0.004
REPLICA_REST = 5  # seconds for which a replica that failed gets no calls, if there are others


def load_litellm() -> Any:
    # Without these, importing LiteLLM fetches files from GitHub and reads a .env file.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    import litellm

    litellm.suppress_debug_info = True
    return litellm


@functools.cache
def _tidy_at_exit(litellm: Any) -> None:
    """LiteLLM's exit handlers use a loop of their own, race ours and print tracebacks. This one is registered
    after a first call, when theirs are in place, so it runs before them and leaves them nothing to do."""

    async def tidy() -> None:
        await litellm.litellm_core_utils.logging_worker.GLOBAL_LOGGING_WORKER.flush()
        await litellm.close_litellm_async_clients()

    @atexit.register
    def wait_briefly() -> None:
        with contextlib.suppress(Exception):
            submit(tidy()).result(2)


class Hosted:
    remote = True

    def __init__(self, model: Model, reply_tokens: int) -> None:
        self.litellm = load_litellm()
        self.model, self.name = model, model.name
        known = self.litellm.model_cost
        info = known.get(model.name) or known.get(model.name.partition("/")[2]) or {}
        self.price = (
            _dearest_price(info) if model.price is None else (model.price[0] / 1e6, model.price[1] / 1e6)
        )
        tokens = reply_tokens * (4 if info.get("supports_reasoning") else 1)
        self.used: dict[str, Any] = {
            "max_tokens": model.max_tokens or min(tokens, info.get("max_output_tokens") or tokens),
            **({} if model.temperature is None else {"temperature": model.temperature}),
            **model.options,
        }
        self.key, self.next_start = _api_key(model), 0.0
        self.busy: Counter[str | None] = Counter()
        self.rests_until: dict[str | None, float] = dict.fromkeys(model.api_base or [None], 0.0)

    def worst_cost(self, messages: Messages) -> float | None:
        return self.cost(_most_tokens(messages), self.used["max_tokens"])

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        return None if self.price is None else input_tokens * self.price[0] + output_tokens * self.price[1]

    async def send(self, messages: Messages) -> Reply:
        start = max(self.next_start, time.monotonic())
        self.next_start = start + STAGGER
        await asyncio.sleep(start - time.monotonic())
        moment, settings = time.monotonic(), dict(self.used)
        base = min(self.rests_until, key=lambda url: (max(self.rests_until[url], moment), self.busy[url]))
        self.busy[base] += 1
        try:
            response = await self.litellm.acompletion(
                model=self.name,
                messages=[dict(message) for message in messages],
                api_base=base,
                api_key=self.key,
                timeout=self.model.timeout,
                max_retries=0,
                num_retries=0,
                **settings,
            )
        except Exception as error:
            if "temperature" in settings and "temperature" in str(error) and _status(error) in (400, 422):
                if self.used.pop("temperature", None) is not None:
                    log.warning(f"{self.name} refuses a temperature, so it is called without one.")
                return await self.send(messages)
            self.rests_until[base] = time.monotonic() + REPLICA_REST
            return self._failure(error)
        finally:
            self.busy[base] -= 1
            _tidy_at_exit(self.litellm)
        return self._reply(response, messages)

    def _failure(self, error: Exception) -> Reply:
        status, said = _status(error), " ".join(redact(str(error)).split())[:400]
        if "LLM Provider NOT provided" in said:
            raise InputError(f'"{self.name}" names no provider. Write it like openai/{self.name}.') from None
        if OUT_OF_MONEY.search(said) or status == 402:
            raise Stopped(f"{self.name}: the quota or credit is used up: {said}") from None
        if status in (401, 403) or re.search(
            r"missing.{0,30}(credentials|api.key)|api_key.{0,30}must be set", said, re.I
        ):
            raise Stopped(f"{self.name}: the API key is missing or was refused: {said}") from None
        if status in (408, 409, 429) or status >= 500:
            raise Transient(said, status == 429, _retry_after(error)) from None
        if status == 413 or THIS_REQUEST.search(f"{said} {getattr(error, 'code', '')}"):
            return Reply(said, "blocked")
        raise Stopped(f"{self.name}: the endpoint refused the request ({status}): {said}") from None

    def _reply(self, response: Any, messages: Messages) -> Reply:
        choice = response.choices[0] if response.choices else None
        text = (choice and choice.message.content) or ""
        usage = getattr(response, "usage", None)
        # A reply without usage is not free: count it at the most that it could be.
        tokens_in = getattr(usage, "prompt_tokens", 0) or _most_tokens(messages)
        tokens_out = getattr(usage, "completion_tokens", 0) or min(
            len(text.encode(errors="replace")), self.used["max_tokens"]
        )
        billed = self.price and self.model.price is None and response._hidden_params.get("response_cost")
        paid = (tokens_in, tokens_out, billed or self.cost(tokens_in, tokens_out))
        if choice is None:
            return Reply("", "stop", *paid)
        if choice.finish_reason == "content_filter":
            return Reply("the provider's content filter withheld the reply", "blocked", *paid)
        extras = choice.message.provider_specific_fields or {}
        if refusal := getattr(choice.message, "refusal", None) or extras.get("refusal"):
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


def _status(error: Exception) -> int:
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) and status >= 400 else 500


def _retry_after(error: Exception) -> float:
    value = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
    with contextlib.suppress(ValueError):
        return float(value)
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0
