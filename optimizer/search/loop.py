"""The search: find errors, draft edits, check, screen, merge, gate. After each epoch, the slow update."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from optimizer.background import cancel, together
from optimizer.cases.case import Case
from optimizer.errors import LimitReached, OptimizerError
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Search
from optimizer.records import Edit, Rejection
from optimizer.search.closing import Closing, Kind, Outcome
from optimizer.search.drafting import Drafting
from optimizer.search.gate import Gate
from optimizer.search.journal import Journal
from optimizer.search.judging import Judging
from optimizer.search.margins import wrong
from optimizer.search.patch import Patch, edit_budget
from optimizer.search.screen import SCARCE, Screen
from optimizer.search.train import Seen, Train
from optimizer.search.waiting import Waiting

FRUITLESS, FRUIT = 2900, 0.01  # a run stops after this many verdicts without a patch that gains this much
# A run that has gained takes no step this many verdicts after its last acceptance, or after its last find on train.
SATED, BARREN = 2000, 1500
SMALLEST_STEP = 16  # verdicts, below which a step is not worth a proposer's call


@dataclass
class Loop:
    settings: Search
    judging: Judging
    train: Train
    drafting: Drafting
    screen: Screen
    gate: Gate
    patch: Patch
    journal: Journal
    waiting: Waiting
    step: int = 0  # edit steps so far
    idle: int = 0  # of them, since a patch was accepted
    accepted_at: int = 0  # the count of verdicts when the search last heard of an accepted patch
    found_at: int = 0  # the same, for an edit that joined the queue
    carried: list[Edit] = field(default_factory=list)  # passed the screen, but did not get into the patch
    lost: set[str] = field(default_factory=set)  # hashes of the prompts that the gate refused
    gating: asyncio.Task[list[Outcome]] | None = None  # the last step's gate, which works beside this step

    async def run(self) -> str:
        """Returns why it stopped."""
        try:
            reason = await self._epochs()
        except LimitReached as limit:
            reason = str(limit)
        except OptimizerError:
            with contextlib.suppress(OptimizerError):
                await self._settle()  # a patch at the gate is not lost with the proposer
            raise
        with contextlib.suppress(LimitReached):
            await self._settle()
            while self._end_with_gate():
                await self._settle()
        return reason

    async def close(self) -> None:
        if self.gating:
            await cancel(self.gating)
        await self.drafting.close()

    async def _epochs(self) -> str:
        self._renew_patience()
        self.drafting.against, self.judging.promised = self.gate.prompt.hash, len(self.gate.cases)
        self.gating = asyncio.create_task(self._closing("baseline").baseline())
        for _ in range(self.settings.epochs):
            first = self.patch.prompt
            for _ in range(self.settings.steps_per_epoch):
                errors, unsure = await self._errors()
                if not errors:
                    return "no_errors"
                await self._edit_step(errors, unsure)
                if self._weary:
                    await self._settle()
                    if self.idle:  # its last patch was not accepted either
                        return "no_gain"
            await self._slow_step(first)
        return "epochs"

    async def _edit_step(self, errors: list[Seen], unsure: list[Case]) -> None:
        prompt, correct = self.patch.prompt, self.train.correct()
        request = self.drafting.request("edits", self.step, prompt, errors=errors, correct=correct)
        # Twice what a patch holds, since most drafts fail and a failure is cheap.
        request["max_edits"] = 2 * edit_budget(self.settings, self.step)
        for error in errors:
            error.shown += 1
        edits, _ = await together(
            [self.drafting.edits(request, prompt, self.carried), self.train.judge(prompt, unsure, 0)]
        )
        self.carried = await self._screen(edits or [], errors)
        added = self.patch.prompt.hash != prompt.hash
        await self._settle()
        self.step, self.idle = self.step + 1, self.idle + 1
        self.waiting.after_step(self.patch, added)
        self._end_step("edits", self._due())

    async def _slow_step(self, first: Prompt) -> None:
        if self.patch.prompt.hash == first.hash and self.judging.planned_room() > SCARCE:
            await self.train.refresh(first, self._spare)
        (errors, unsure), last = await self._errors(), self.patch.prompt
        before = self.judging.known[first.hash]
        changed = [
            one.case
            for one in self.train.seen.values()
            if one.case.id in before
            and (before[one.case.id].verdict != one.case.label) != (wrong(one.margin) > 0.5)
        ]
        await self.train.judge(last, unsure + [one for one in changed[:8] if one not in unsure], self._spare)
        both = [
            one for one in self.train.seen.values() if one.case.id in before and one.prompt_hash == last.hash
        ]
        moved = [one for one in both if (before[one.case.id].verdict != one.case.label) != one.wrong]
        fixed, broken = ([one for one in moved if one.wrong == side][:6] for side in (False, True))
        now = (self.train.seen.get(one.case.id) for one in errors)
        lasting = [one for one in now if one and one.wrong and one not in broken][:12]
        request = self.drafting.request(
            "slow_update", self.step, last, errors=lasting, correct=[], fixed=fixed, broken=broken
        )
        self.drafting.ask_ahead(request | {"task": "notes"})
        edits = await self.drafting.slow_update(request, last) if errors else []
        await self.drafting.update_notes(request)
        await self._screen(edits, errors)
        if self.patch.prompt.hash != last.hash:
            self.waiting.hurry()  # a slow update comes too seldom to wait for company
        await self._settle()
        self.judging.keep_only([self.gate.prompt, self.patch.prompt])
        self._end_step("slow_update", self._due())

    @property
    def _budget(self) -> int:
        """The most edits in the next patch. A first patch must stand out, so it is never held to fewer."""
        return edit_budget(self.settings, self.step if self.waiting.proven else 0)

    @property
    def _spare(self) -> int:
        """The verdicts that are kept in hand, so that whatever is found can still go to the gate."""
        gates = -(-len(self.patch.trials) // self._budget)
        return self.screen.gate_cost * max(gates, 1)

    async def _errors(self) -> tuple[list[Seen], list[Case]]:
        """Where the search is short of errors or of room, the gate's outcome may let it go on."""
        if self.step and self.judging.planned_room() < self._spare + self.screen.gate_cost:
            await self._settle()
        try:
            errors, unsure = await self.train.find_errors(self.patch.prompt, self._spare + SMALLEST_STEP)
            if errors or not self.gating:
                return errors, unsure
        except LimitReached:
            if not (self.gating or self._end_with_gate()):
                raise
        await self._settle()
        return await self._errors()

    @property
    def _weary(self) -> bool:
        """Whether steps have stopped paying."""
        since = ((self.accepted_at, SATED), (self.found_at, BARREN))
        sated = any(self.judging.cases > at + self._at_least_three_gates(most) for at, most in since)
        return self.idle >= self.settings.patience or (sated and self.waiting.proven)

    def _at_least_three_gates(self, verdicts: int) -> int:
        return max(verdicts, 3 * len(self.gate.cases) + 600)

    def _renew_patience(self, gain: float = FRUIT) -> None:
        self.idle = 0
        if gain >= FRUIT:
            self.judging.give_up_at = self.judging.cases + self._at_least_three_gates(FRUITLESS)

    async def _screen(self, edits: list[Edit], errors: list[Seen]) -> list[Edit]:
        """Merge into the patch the edits that help on train. Returns those that helped and were left out."""
        trials = await self.screen.race(self.patch.prompt, edits, {error.case.id for error in errors})
        added, left_out = self.patch.merge([trial for trial in trials if trial.passed])
        lost = [trial for trial in trials if not trial.passed]
        self.drafting.reject(
            Rejection(edits=(t.edit,), stage="screen", why=str(t), change=t.belief.gain) for t in lost
        )
        self.drafting.reject(left_out)
        self.screen.adopt(added)
        self.found_at = self.judging.cases if added else self.found_at
        return [rejection.edits[0] for rejection in left_out]

    def _due(self, ending: bool = False) -> list[Patch]:
        """The patches that go to the gate now, unless it has refused just that prompt."""
        cost = len(self.gate.cases)
        parts = self.patch.in_parts(self._budget)
        due = parts[: int(min(max(self.judging.room_in_limits() / cost, 1), len(parts)))]
        if not (ending or self._weary):
            due = self.waiting.due(
                due, self._budget, self.judging.cases, self.judging.room() > 2 * cost + 100
            )
        tried_first = due[:1] if self.waiting.proven else due
        return due if due and tried_first[-1].prompt.hash not in self.lost else []

    def _closing(self, kind: Kind) -> Closing:
        rejected, self.drafting.unrecorded = tuple(self.drafting.unrecorded), []
        return Closing(self.gate, self.journal, kind, tuple(self.patch.trials), rejected, self.drafting.notes)

    def _end_step(self, kind: Kind, due: list[Patch]) -> None:
        closing = self._closing(kind)
        if not due:
            closing.record()
            self.judging.caught_up = self.journal.caught_up
            return
        cost, reserve = len(self.gate.cases), self.train.reserve
        # Only a try that passes goes on to the other patches, and then the run is not fruitless.
        room = min(self.judging.room() - cost, self.judging.room_in_limits() - cost * len(due))
        pool = reserve if room >= 2 * len(reserve) else []
        self.judging.promised, self.waiting.waited = cost * len(due) + 2 * len(pool), 0
        self.drafting.against = due[-1].prompt.hash
        self.gating = asyncio.create_task(closing.submit(due, pool))

    def _end_with_gate(self) -> bool:
        """Send what waits to the gate, if there is room."""
        if due := self._due(ending=True) if self.judging.room() >= len(self.gate.cases) else []:
            self._end_step("last", due)
        return bool(due)

    async def _settle(self) -> None:
        """Wait for the gate. Its outcome reaches the search only here, so the timing cannot change a run."""
        gating, self.gating = self.gating, None
        outcomes = await gating if gating else []
        self.judging.settle()
        self.judging.caught_up, self.drafting.against = self.journal.caught_up, self.gate.prompt.hash
        if not outcomes:
            return
        if self.gate.proven:
            self.waiting.proven = True
            self.train.open_reserve()
        if accepted := [one for one in outcomes if not one.rejection]:
            self.patch = self.patch.without([t for one in accepted for t in one.gone], self.gate.prompt)
            self.accepted_at = self.judging.cases
            self._renew_patience(sum(one.change for one in accepted))
        if rejection := (last := outcomes[-1]).rejection:
            self.drafting.rejected.append(rejection)
            self._take_back(last)

    def _take_back(self, refused: Outcome) -> None:
        queue, self.patch = self.patch.trials, self.patch.without(refused.gone, self.gate.prompt)
        self.lost.add(refused.patch.prompt.hash)
        self.waiting.refused = sum(one.belief.gain for one in refused.patch.trials if one not in refused.gone)
        for trial in queue:
            trial.losses += trial in refused.patch.trials
            if trial not in self.patch.trials:
                self.screen.disown(trial)
