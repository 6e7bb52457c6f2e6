"""Paid replies and limits for one piece of work, such as a run or a look at the test set."""

import asyncio
import math
import time
from collections import defaultdict

from optimizer.errors import LimitReached
from optimizer.ledger import Ledger
from optimizer.models.base import Reply


class Account:
    """A call holds its worst cost before it is sent, so no number of calls in flight can pass a limit."""

    def __init__(
        self,
        ledger: Ledger,
        scope: str,
        max_calls: float = math.inf,
        max_cost: float = math.inf,
        max_time: float = math.inf,
    ) -> None:
        self.ledger, self.scope = ledger, scope
        self.max_calls, self.max_cost, self.ends = max_calls, max_cost, time.monotonic() + max_time
        judge, proposer = ledger.spend(scope, "judge"), ledger.spend(scope, "proposer")
        # Calls that were in flight when an earlier attempt died may have been billed, so they count.
        self.calls = judge.calls + judge.open_calls
        self.cost = judge.cost + judge.open_cost + proposer.cost + proposer.open_cost
        self.dearest: dict[str, float] = defaultdict(float)
        self.in_flight = 0
        self.landed = asyncio.Event()

    def recall(self, key: str) -> Reply | None:
        row = self.ledger.reply(self.scope, key)
        return None if row is None else Reply(*row)

    def forget(self, key: str) -> None:
        self.ledger.forget(self.scope, key)

    def check_time(self) -> None:
        if time.monotonic() > self.ends:
            raise LimitReached("max_time")

    async def hold(self, role: str, worst_cost: float) -> float:
        while True:
            self.check_time()
            held = max(worst_cost, self.dearest[role])
            over_calls = role == "judge" and self.calls >= self.max_calls
            if not over_calls and self.cost + held <= self.max_cost:
                break
            if not self.in_flight:
                raise LimitReached("max_calls" if over_calls else "max_cost")
            # A call in flight may yet fail, or cost less than it holds.
            self.landed.clear()
            await self.landed.wait()
        self.ledger.hold(self.scope, role, 1, held)
        self.calls += role == "judge"
        self.cost += held
        self.in_flight += 1
        return held

    def release(self, role: str, held: float) -> None:
        """The call failed, and does not count."""
        self.calls -= role == "judge"
        self._land(-held)
        self.ledger.hold(self.scope, role, -1, -held)

    def settle(self, role: str, held: float, key: str, subject: str, reply: Reply) -> None:
        self.dearest[role] = max(self.dearest[role], reply.cost or 0)
        self._land((reply.cost or 0) - held)
        self.ledger.store(self.scope, key, role, subject, reply, held)

    def abandon(self) -> None:
        """The call was cancelled in flight. It may be billed, so it keeps what it holds."""
        self._land(0)

    def _land(self, cost: float) -> None:
        self.cost += cost
        self.in_flight -= 1
        self.landed.set()
