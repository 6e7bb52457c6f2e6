"""The search: find errors, draft edits, check, screen, merge, gate. After each epoch, the slow update."""

import contextlib
from dataclasses import dataclass, field
from typing import Literal

from optimizer.errors import InputError, LimitReached
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Search
from optimizer.records import Acceptance, Edit, Rejection
from optimizer.search.drafting import Drafting
from optimizer.search.gate import Gate
from optimizer.search.journal import Journal
from optimizer.search.judging import Judging
from optimizer.search.margins import wrong
from optimizer.search.patch import Patch, edit_budget
from optimizer.search.proposers.protocol import Json
from optimizer.search.screen import SCARCE, Screen
from optimizer.search.train import Seen, Train

# Each gate costs a pass over validation, so a patch that is not full waits until its gain, summed over steps, is this.
OVERDUE = 0.3
MOST_LOSSES = 4  # at the gate, after which an edit has one last try
STANDS_OUT = 0.09  # the gain that makes a first patch worth a gate. Above 150 validation cases it takes less
FRUITLESS, FRUIT = 2900, 0.01  # a run stops after this many verdicts without a patch that gains this much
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
    waited: float = 0  # see OVERDUE
    carried: list[Edit] = field(default_factory=list)  # passed the screen, but did not get into the patch
    lost: set[str] = field(default_factory=set)  # hashes of the prompts that the gate refused

    async def run(self) -> str:
        """Returns why it stopped."""
        try:
            await self._baseline()
            reason = await self._epochs()
        except LimitReached as limit:
            reason = str(limit)
        with contextlib.suppress(LimitReached):
            while self._candidate and self.judging.room() >= len(self.gate.cases):
                self._record("last", await self._gate())
        return reason

    async def _epochs(self) -> str:
        for _ in range(self.settings.epochs):
            first = self.patch.prompt
            for _ in range(self.settings.steps_per_epoch):
                if not (errors := await self._errors()):
                    return "no_errors"
                await self._edit_step(errors)
                if self.idle >= self.settings.patience:
                    return "no_gain"
            await self._slow_step(first)
        return "epochs"

    async def _edit_step(self, errors: list[Seen]) -> None:
        edits = await self.drafting.edits(self._request(errors), self.patch.prompt, self.carried)
        for error in errors:
            error.shown += 1
        self.carried = await self._screen(edits, errors)
        self.step, self.idle = self.step + 1, self.idle + 1
        self.waited += candidate.gain if (candidate := self._candidate) else 0
        due = self._due()
        if due and self.step % self.settings.steps_per_epoch:
            await self._draft_ahead()
        self._record("edits", await self._gate() if due else None)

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
        due = self._due(hurry=self.patch.prompt.hash != last.hash)
        self._record("slow_update", await self._gate() if due else None)
        self.judging.keep_only([self.gate.prompt, self.patch.prompt])

    async def _baseline(self) -> None:
        self._renew_patience()
        await self._draft_ahead()
        await self.gate.baseline()
        if not self.gate.cases:
            raise InputError(
                f"No validation case could be judged: {next(iter(self.judging.skipped.values()))}"
            )
        self._record("baseline", None)

    @property
    def _spare(self) -> int:
        """The verdicts that are kept in hand, so that whatever is found can still go to the gate."""
        gates = -(-len(self.patch.trials) // edit_budget(self.settings, self.step))
        return len(self.gate.cases) * max(gates, 1)

    @property
    def _candidate(self) -> Patch | None:
        """The best waiting edits, unless the gate has refused just those."""
        best = self.patch.best(edit_budget(self.settings, self.step))
        return best if best.trials and best.prompt.hash not in self.lost else None

    async def _errors(self) -> list[Seen]:
        try:
            return await self.train.find_errors(self.patch.prompt, self._spare + SMALLEST_STEP)
        except LimitReached:
            if not self._candidate or self.judging.room() < len(self.gate.cases):
                raise
        self._record("last", await self._gate())  # an acceptance may be reason to go on
        return await self._errors()

    def _renew_patience(self, gain: float = FRUIT) -> None:
        self.idle, self.drafting.against = 0, self.gate.prompt.hash
        if gain >= FRUIT:
            self.judging.give_up_at = self.judging.cases + max(FRUITLESS, 3 * len(self.gate.cases) + 600)

    def _request(self, errors: list[Seen], against: str = "") -> Json:
        prompt, correct = self.patch.prompt, self.train.correct()
        request = self.drafting.request("edits", self.step, prompt, against, errors=errors, correct=correct)
        # Twice what a patch holds, since most drafts fail and a failure is cheap.
        return request | {"max_edits": 2 * edit_budget(self.settings, self.step)}

    async def _draft_ahead(self) -> None:
        """Let the proposer work while validation is judged, on the request that follows an acceptance."""
        with contextlib.suppress(LimitReached):
            if errors := await self.train.find_errors(self.patch.prompt, 2 * self._spare + SMALLEST_STEP):
                self.drafting.ask_ahead(self._request(errors, (self._candidate or self.patch).prompt.hash))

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
        full = len(candidate.trials) >= edit_budget(self.settings, self.step)
        # A first patch must stand out clearly, so a slight one waits for company. So does a run's last.
        ready = (
            self.gate.has_accepted or candidate.gain >= STANDS_OUT * min(150 / len(self.gate.cases), 1) ** 0.5
        )
        more_gates = self.judging.room() > 2 * len(self.gate.cases) + 100
        overdue = (hurry or self.waited >= OVERDUE) and more_gates
        return (ready and (full or overdue)) or self.idle >= self.settings.patience

    async def _gate(self) -> Acceptance | None:
        patch, before = self.patch.best(edit_budget(self.settings, self.step)), self.gate.standing().score
        decision, self.waited = await self.gate.consider(patch.prompt, self.train.reserve), 0
        if not decision.accepted:
            outcome = {"why": decision.why, "change": decision.change, "bound": decision.bound}
            self.drafting.reject(
                [Rejection.model_validate(outcome | {"edits": patch.edits, "stage": "gate"})]
            )
            self._shed(patch, decision.in_doubt)
            return None
        self.patch = self.patch.without(patch.trials, patch.prompt)
        self.train.open_reserve()
        self._renew_patience(decision.change)
        fixed, broke = (
            sorted({i for trial in patch.trials for i in trial.flipped(side)}) for side in (True, False)
        )
        return Acceptance(
            edits=patch.edits,
            prompt=patch.prompt.text,
            before=before,
            after=before + decision.change,
            p_value=decision.p_value,
            fixed=tuple(fixed),
            broke=tuple(broke),
        )

    def _shed(self, loser: Patch, in_doubt: bool) -> None:
        """One bad edit can sink good ones: the most suspect goes, and the rest get another try."""
        self.lost.add(loser.prompt.hash)
        for trial in loser.trials:
            trial.losses += 1
        gone = [trial for trial in loser.trials if trial.losses > MOST_LOSSES]
        if not in_doubt or self.gate.has_accepted:
            gone.append(max(loser.trials, key=lambda trial: trial.suspicion))
        trials, self.patch = self.patch.trials, self.patch.without(gone, self.patch.base)
        for trial in trials:
            if trial not in self.patch.trials:
                self.screen.disown(trial)

    def _record(
        self, kind: Literal["baseline", "edits", "slow_update", "last"], accepted: Acceptance | None
    ) -> None:
        self.journal.record(kind, self.gate.standing(), self.patch.edits, self.drafting, accepted)
        self.judging.caught_up = self.journal.caught_up
