"""The search: find errors, draft edits, check, screen, merge, gate. After each epoch, the slow update."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from optimizer.background import cancel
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

# Each gate costs a pass over validation, so a patch that is not full waits until its gain, summed over steps, is this.
OVERDUE, FIRST_OVERDUE = 0.12, 0.4  # a first patch waits longer: each failed try makes the next harder
STANDS_OUT = 0.09  # the gain that makes a first patch worth a gate. Above 150 validation cases it takes less
FRUITLESS, FRUIT = 2900, 0.01  # a run stops after this many verdicts without a patch that gains this much
SATED = 2000  # verdicts since the last accepted patch, after which no further step is taken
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
    step: int = 0  # edit steps so far
    idle: int = 0  # of them, since a patch was accepted
    accepted_at: int = 0  # the count of verdicts when the search last heard of an accepted patch
    waited: float = 0  # see OVERDUE
    carried: list[Edit] = field(default_factory=list)  # passed the screen, but did not get into the patch
    lost: set[str] = field(default_factory=set)  # hashes of the prompts that the gate refused
    gating: asyncio.Task[Outcome | None] | None = None  # the last step's gate, which works beside this step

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
                if not (errors := await self._errors()):
                    return "no_errors"
                await self._edit_step(errors)
                if self._weary:
                    await self._settle()
                    if self.idle:  # its last patch was not accepted either
                        return "no_gain"
            await self._slow_step(first)
        return "epochs"

    async def _edit_step(self, errors: list[Seen]) -> None:
        prompt, correct = self.patch.prompt, self.train.correct()
        request = self.drafting.request("edits", self.step, prompt, errors=errors, correct=correct)
        # Twice what a patch holds, since most drafts fail and a failure is cheap.
        request["max_edits"] = 2 * edit_budget(self.settings, self.step)
        edits = await self.drafting.edits(request, prompt, self.carried)
        for error in errors:
            error.shown += 1
        self.carried = await self._screen(edits, errors)
        await self._settle()
        self.step, self.idle = self.step + 1, self.idle + 1
        self.waited += candidate.gain if (candidate := self._candidate) else 0
        self._end_step("edits", self._due())

    async def _slow_step(self, first: Prompt) -> None:
        if self.patch.prompt.hash == first.hash and self.judging.planned_room() > SCARCE:
            await self.train.refresh(first, self._spare)
        errors, last = await self._errors(), self.patch.prompt
        before = self.judging.known[first.hash]
        changed = [
            one.case
            for one in self.train.seen.values()
            if one.case.id in before
            and (before[one.case.id].verdict != one.case.label) != (wrong(one.margin) > 0.5)
        ]
        await self.train.judge(last, changed[:8], self._spare)
        both = [
            one for one in self.train.seen.values() if one.case.id in before and one.prompt_hash == last.hash
        ]
        moved = [one for one in both if (before[one.case.id].verdict != one.case.label) != one.wrong]
        fixed, broken = ([one for one in moved if one.wrong == side][:6] for side in (False, True))
        lasting = [one for one in errors if one not in broken][:12]
        request = self.drafting.request(
            "slow_update", self.step, last, errors=lasting, correct=[], fixed=fixed, broken=broken
        )
        self.drafting.ask_ahead(request | {"task": "notes"})
        edits = await self.drafting.slow_update(request, last) if errors else []
        await self.drafting.update_notes(request)
        await self._screen(edits, errors)
        hurry = self.patch.prompt.hash != last.hash
        await self._settle()
        self.judging.keep_only([self.gate.prompt, self.patch.prompt])
        self._end_step("slow_update", self._due(hurry))

    @property
    def _budget(self) -> int:
        """The most edits in the next patch. A first patch must stand out, so it is never held to fewer."""
        return edit_budget(self.settings, self.step if self.accepted_at else 0)

    @property
    def _spare(self) -> int:
        """The verdicts that are kept in hand, so that whatever is found can still go to the gate."""
        gates = -(-len(self.patch.trials) // self._budget)
        return self.screen.gate_cost * max(gates, 1)

    @property
    def _candidate(self) -> Patch | None:
        """The best waiting edits, unless the gate has refused just those."""
        best = self.patch.best(self._budget)
        return best if best.trials and best.prompt.hash not in self.lost else None

    async def _errors(self) -> list[Seen]:
        """Where the search would end for want of errors or of room, the gate's outcome may let it go on."""
        try:
            errors = await self.train.find_errors(self.patch.prompt, self._spare + SMALLEST_STEP)
            if errors or not self.gating:
                return errors
        except LimitReached:
            if not (self.gating or self._end_with_gate()):
                raise
        await self._settle()
        return await self._errors()

    @property
    def _weary(self) -> bool:
        """Whether steps have stopped paying."""
        sated = self.judging.cases > self.accepted_at + self._at_least_three_gates(SATED)
        return self.idle >= self.settings.patience or (sated and bool(self.accepted_at))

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
        return [rejection.edits[0] for rejection in left_out]

    def _due(self, hurry: bool = False) -> bool:
        if not (candidate := self._candidate):
            return False
        full = len(candidate.trials) >= self._budget
        # A first patch must stand out clearly, so a slight one waits for company. So does a run's last.
        stands_out = candidate.gain >= STANDS_OUT * min(150 / len(self.gate.cases), 1) ** 0.5
        ready = stands_out or bool(self.accepted_at)
        more_gates = self.judging.room() > 2 * len(self.gate.cases) + 100
        overdue = (hurry or self.waited >= (OVERDUE if self.accepted_at else FIRST_OVERDUE)) and more_gates
        return (ready and (full or overdue)) or self._weary

    def _closing(self, kind: Kind) -> Closing:
        rejected, self.drafting.unrecorded = tuple(self.drafting.unrecorded), []
        return Closing(self.gate, self.journal, kind, tuple(self.patch.trials), rejected, self.drafting.notes)

    def _end_step(self, kind: Kind, due: bool) -> None:
        closing = self._closing(kind)
        if not due:
            closing.record()
            self.judging.caught_up = self.journal.caught_up
            return
        patch, reserve = self.patch.best(self._budget), self.train.reserve
        pool = reserve if self.judging.room() >= len(self.gate.cases) + 2 * len(reserve) else []
        self.judging.promised, self.waited = len(self.gate.cases) + 2 * len(pool), 0
        self.drafting.against = patch.prompt.hash
        self.gating = asyncio.create_task(closing.submit(patch, pool))

    def _end_with_gate(self) -> bool:
        """Send what waits to the gate, if there is room."""
        if can := bool(self._candidate) and self.judging.room() >= len(self.gate.cases):
            self._end_step("last", due=True)
        return can

    async def _settle(self) -> None:
        """Wait for the gate. Its outcome reaches the search only here, so the timing cannot change a run."""
        gating, self.gating = self.gating, None
        outcome = await gating if gating else None
        self.judging.settle()
        self.judging.caught_up, self.drafting.against = self.journal.caught_up, self.gate.prompt.hash
        if not outcome:
            return
        queue, self.patch = self.patch.trials, self.patch.without(outcome.gone, self.gate.prompt)
        if outcome.rejection:
            self.drafting.rejected.append(outcome.rejection)
            self.lost.add(outcome.patch.prompt.hash)
            for trial in queue:
                trial.losses += trial in outcome.patch.trials
                if trial not in self.patch.trials:
                    self.screen.disown(trial)
        else:
            self.accepted_at = self.judging.cases
            self.train.open_reserve()
            self._renew_patience(outcome.change)
