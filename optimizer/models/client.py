"""The one way to call a model. It owns retries, concurrency, reuse of paid replies and the limits."""

import asyncio
import logging
import random
import time
from typing import Protocol

from optimizer.background import cancel
from optimizer.errors import OptimizerError, Unavailable
from optimizer.files import digest
from optimizer.models.base import MAX_REPLY_CHARS, Backend, Messages, Model, Reply, Transient
from optimizer.models.hosted import Hosted
from optimizer.models.local import Local
from optimizer.models.pace import Pace

log = logging.getLogger(__name__)

PATIENCE = 1800.0  # seconds for which one call is retried
FIRST_PATIENCE = 20.0  # the same for an endpoint that has never answered: its address may be wrong
LONGEST_PAUSE = 10.0
REPLY_TOKENS = {"judge": 2048, "proposer": 4096}


class Payer(Protocol):
    """See Account, which production must not import: it brings the ledger."""

    def recall(self, key: str) -> Reply | None: ...
    async def hold(self, role: str, worst_cost: float) -> float: ...
    def release(self, role: str, held: float) -> None: ...
    def settle(self, role: str, held: float, key: str, subject: str, reply: Reply) -> None: ...
    def abandon(self) -> None: ...


def connect(model: Model, role: str = "judge") -> Backend:
    return (Local if model.is_local else Hosted)(model, REPLY_TOKENS[role])


class Client:
    """With an account, replies are stored and reused, and the first lasting failure stops every call.
    Without one, as in production, nothing is kept and each call stands alone."""

    def __init__(
        self,
        backend: Backend,
        concurrency: int,
        account: Payer | None = None,
        role: str = "judge",
        patience: float = PATIENCE,
    ) -> None:
        self.backend, self.account, self.role, self.patience = backend, account, role, patience
        self.pace = Pace(concurrency)
        self.in_flight: dict[str, asyncio.Future[None]] = {}
        self.failure: OptimizerError | None = None
        self.answered = False
        self.warned_at = -1e9

    def key(self, messages: Messages, repeat: object) -> str:
        return digest(self.role, messages, repeat)

    async def ask(self, messages: Messages, repeat: object = 0, subject: str = "") -> Reply:
        """`repeat` tells apart calls that are meant to be made again. `subject` is stored with the reply."""
        if self.account is None:
            return await self._retrying(messages, "", subject)
        key = self.key(messages, repeat)
        while twin := self.in_flight.get(key):
            await asyncio.shield(twin)
        if reply := self.account.recall(key):
            self.answered = True
            return reply
        self.in_flight[key] = asyncio.get_running_loop().create_future()
        try:
            return await self._retrying(messages, key, subject)
        except OptimizerError as error:
            self.failure = self.failure or error
            raise
        finally:
            self.in_flight.pop(key).set_result(None)

    async def _retrying(self, messages: Messages, key: str, subject: str) -> Reply:
        # The slot is kept through each pause, so an endpoint in trouble gets fewer calls.
        async with self.pace:
            began, failures, hangs = time.monotonic(), 0, 0
            while self.failure is None:
                try:
                    return await self._attempt(messages, key, subject, hangs)
                except Transient as failure:
                    failures, hangs = failures + 1, hangs + failure.hung
                    await self._pause(failure, failures, time.monotonic() - began)
            raise self.failure

    async def _pause(self, failure: Transient, failures: int, waited: float) -> None:
        if failure.rate_limited:
            self.pace.rate_limited()
        known = self.answered or failure.rate_limited
        patience = self.patience if known else min(self.patience, FIRST_PATIENCE)
        pause = max(
            failure.retry_after, min(0.1 * 2 ** min(failures, 10), LONGEST_PAUSE) * random.uniform(0.5, 1)
        )
        if failure.retry_after > patience or (failures > 2 and waited + pause > patience):
            raise Unavailable(
                f"{self.backend.name} failed {failures} times in {waited:.0f} s: {failure.cause}"
            )
        if failures >= 5 and time.monotonic() > self.warned_at + 60:
            self.warned_at = time.monotonic()
            log.warning(f"{self.backend.name} is failing, and calls are being retried: {failure.cause}")
        await asyncio.sleep(pause)

    async def _attempt(self, messages: Messages, key: str, subject: str, hangs: int) -> Reply:
        if self.account is None:
            return await self._send(messages, hangs)
        held = await self.account.hold(self.role, self.backend.worst_cost(messages) or 0)
        try:
            reply = await self._send(messages, hangs)
        except asyncio.CancelledError:
            self.account.abandon()
            raise
        except Exception:
            self.account.release(self.role, held)
            raise
        self.account.settle(self.role, held, key, subject, reply)
        return reply

    async def _send(self, messages: Messages, hangs: int) -> Reply:
        began = time.monotonic()
        call = asyncio.create_task(self.backend.send(messages))
        try:
            while not (await asyncio.wait([call], timeout=0.5))[0]:
                waited = time.monotonic() - began
                # After a hang a retry may take twice as long, in case the request is slow and not hung.
                if self.backend.remote and waited > self.pace.deadline() * 2**hangs:
                    raise Transient(f"no reply in {waited:.0f} s", hung=True)
        finally:
            if not call.done():
                await cancel(call)
        reply = call.result()
        self.answered = True
        self.pace.succeeded(time.monotonic() - began)
        if len(reply.text) > MAX_REPLY_CHARS:
            reply = reply._replace(text=f"it is longer than {MAX_REPLY_CHARS:,} characters", finish="refused")
        return reply._replace(text=reply.text.encode(errors="replace").decode())
