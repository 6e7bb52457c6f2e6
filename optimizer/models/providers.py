"""Requests through LiteLLM, which knows each provider's protocol, parameters and prices."""

import asyncio
import functools
import json
import os
import time
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from optimizer.background import at_exit
from optimizer.models.base import Messages, Model
from optimizer.models.wire import Completion, HttpError

# Seconds between two starts: about LiteLLM's own work on a call. Calls that start as one come back as one,
# and then every slot waits for the work on all of them.
STAGGER = 0.004
TABLE = "litellm/model_prices_and_context_window_backup.json"


@functools.cache
def listed_names() -> tuple[str, ...]:
    """The models in LiteLLM's table. It is read as a file, since importing LiteLLM takes seconds."""
    return tuple(json.loads(Path(str(distribution("litellm").locate_file(TABLE))).read_bytes()))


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

    at_exit(tidy)


class Provider:
    def __init__(self, model: Model, key: str | None) -> None:
        self.litellm, self.model, self.key, self.next_start = load_litellm(), model, key, 0.0
        known = self.litellm.model_cost
        self.info: dict[str, Any] = known.get(model.name) or known.get(model.name.partition("/")[2]) or {}

    async def post(
        self, base: str | None, messages: Messages, settings: dict[str, Any]
    ) -> tuple[Completion, float | None]:
        start = max(self.next_start, time.monotonic())
        self.next_start = start + STAGGER
        await asyncio.sleep(start - time.monotonic())
        try:
            response = await self.litellm.acompletion(
                model=self.model.name,
                messages=[dict(message) for message in messages],
                api_base=base,
                api_key=self.key,
                timeout=self.model.timeout,
                max_retries=0,
                num_retries=0,
                **settings,
            )
            billed = response._hidden_params.get("response_cost")
            return Completion.model_validate(response, from_attributes=True), billed
        except Exception as error:
            status = getattr(error, "status_code", None)
            raise HttpError(
                status if isinstance(status, int) and status >= 400 else 500,
                str(error),
                str(getattr(error, "code", "")),
                (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", ""),
            ) from None
        finally:
            _tidy_at_exit(self.litellm)
