"""How many calls may be in flight, and how long one may take."""

import asyncio
import math
from collections import deque


class Pace:
    """Slots that shrink under rate limits and grow back with success. First come, first served."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.slots = float(most)
        self.taken = 0
        self.waiting: deque[asyncio.Future[None]] = deque()
        self.latencies: deque[float] = deque(maxlen=200)

    async def __aenter__(self) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.taken -= 1
        self._admit()

    def _admit(self) -> None:
        while self.waiting and self.taken < int(self.slots):
            turn = self.waiting.popleft()
            if not turn.done():
                self.taken += 1
                turn.set_result(None)

    def succeeded(self, seconds: float) -> None:
        self.latencies.append(seconds)
        self.slots = min(self.slots + 0.15, self.most)

    def rate_limited(self) -> None:
        # One slot, not half of them: a gateway that refuses calls at random must not starve the run.
        self.slots = max(self.slots - 1, 1)

    def deadline(self) -> float:
        """Seconds after which an attempt is taken to have hung: far longer than recent replies took."""
        if len(took := sorted(self.latencies)) < 3:
            return math.inf
        return max(10 * took[len(took) * 9 // 10], 2 * took[-1], 3)
