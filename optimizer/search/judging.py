"""A run's verdicts, and how many more it can afford."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from optimizer.background import together
from optimizer.cases.case import Case
from optimizer.errors import LimitReached
from optimizer.judge.deciding import Decider, Verdict
from optimizer.judge.prompt import Prompt
from optimizer.models.account import Account

ROUND = 24  # verdicts that are bought together, where there is a choice. It never follows the concurrency
MARGIN = 1.25  # on estimates of money and time


class Judging:
    """A resumed run goes through its finished steps again from stored replies. To decide as it did then,
    it counts calls as they are asked for, and looks at money and time only once it has caught up.

    The gate works beside the search. Its verdicts count as promised until `settle`, so that the search
    decides the same however far the gate has got."""

    def __init__(self, decider: Decider, account: Account, planned_calls: int) -> None:
        self.decider, self.account, self.planned_calls = decider, account, planned_calls
        self.caught_up = False
        self.known: dict[str, dict[str, Verdict]] = defaultdict(dict)  # by prompt, then case
        self.skipped: dict[str, str] = {}
        self.calls = self.cases = self.promised = 0
        self.unsettled: list[Verdict] = []
        self.last_judged, self.longest_pause = math.inf, 0.0  # a pause is mostly the proposer's time
        self.give_up_at = math.inf  # in cases
        self.seconds, self.calls_before = 0.0, account.calls

    async def verdicts(self, prompt: Prompt, cases: Sequence[Case]) -> list[Verdict]:
        return await self.each([(prompt, case) for case in cases])

    async def each(self, work: Sequence[tuple[Prompt, Case]]) -> list[Verdict]:
        self.longest_pause = max(self.longest_pause, time.monotonic() - self.last_judged)
        self._count(await self._buy(work))
        self.last_judged = time.monotonic()
        return [self.known[prompt.hash][case.id] for prompt, case in work]

    async def beside(self, work: Sequence[tuple[Prompt, Case]]) -> list[Verdict]:
        """`each`, for verdicts that were promised."""
        self.unsettled += await self._buy(work)
        return [self.known[prompt.hash][case.id] for prompt, case in work]

    def settle(self) -> None:
        self._count(self.unsettled)
        self.promised, self.unsettled = 0, []

    def _count(self, verdicts: Sequence[Verdict]) -> None:
        self.calls += sum(verdict.calls for verdict in verdicts)
        self.cases += len(verdicts)

    async def _buy(self, work: Sequence[tuple[Prompt, Case]]) -> list[Verdict]:
        new = [(prompt, case) for prompt, case in work if case.id not in self.known[prompt.hash]]
        began = time.monotonic()
        verdicts = await together(self.decider.decide(prompt, case.row) for prompt, case in new)
        self.seconds += time.monotonic() - began
        for (prompt, case), verdict in zip(new, verdicts, strict=True):
            self.known[prompt.hash][case.id] = verdict
            if verdict.skipped:
                self.skipped[case.id] = verdict.error or ""
        return verdicts

    def keep_only(self, prompts: Iterable[Prompt]) -> None:
        self.known = defaultdict(dict, {prompt.hash: self.known[prompt.hash] for prompt in prompts})

    @property
    def _calls_a_case(self) -> float:
        return max(self.calls / max(self.cases, 1), 1)

    def _rooms(self) -> dict[str, float]:
        """The cases that each limit leaves room for."""
        account, promised = self.account, self.promised * self._calls_a_case
        calls = {"max_calls": self.planned_calls - self.calls - promised}
        if self.caught_up:
            spend, paid_now = account.ledger.spend(account.scope, "judge"), account.calls - self.calls_before
            calls["max_calls"] = account.max_calls - max(self.calls + promised, account.calls)
            if spend.cost:
                left = account.max_cost - account.cost
                calls["max_cost"] = left * spend.calls / (MARGIN * spend.cost) - promised
            if paid_now >= 20 and self.seconds:
                left = account.ends - time.monotonic() - MARGIN * self.longest_pause
                calls["max_time"] = left * paid_now / (MARGIN * self.seconds) - promised
        return {limit: room / self._calls_a_case for limit, room in calls.items()} | {
            "no_gain": self.give_up_at - self.cases - self.promised
        }

    def room(self) -> float:
        """How many more cases can be judged."""
        return min(self._rooms().values())

    def room_in_limits(self) -> float:
        """The room that the user's limits leave, whether or not the search would give up sooner."""
        return min(room for limit, room in self._rooms().items() if limit != "no_gain")

    def planned_room(self) -> float:
        """The room by counts alone. A resumed run finds it the same, so it may steer the search."""
        by_calls = (self.planned_calls - self.calls) / self._calls_a_case
        return min(by_calls, self.give_up_at - self.cases) - self.promised

    def need(self, cases: int) -> None:
        rooms = self._rooms()
        if rooms[tightest := min(rooms, key=rooms.__getitem__)] < cases:
            raise LimitReached(tightest)
