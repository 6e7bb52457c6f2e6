"""The end of a step: its patch goes to the gate, and the step goes on record as soon as the gate has decided."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from optimizer.cases.case import Case
from optimizer.errors import InputError
from optimizer.records import Acceptance, Rejection
from optimizer.search.gate import Decision, Gate
from optimizer.search.journal import Journal
from optimizer.search.patch import Patch
from optimizer.search.screen import Trial

type Kind = Literal["baseline", "edits", "slow_update", "last"]


@dataclass(frozen=True)
class Outcome:
    patch: Patch
    change: float
    gone: Sequence[Trial]  # from the queue, into the prompt or for good
    rejection: Rejection | None = None


@dataclass(frozen=True)
class Closing:
    """It holds the search as the step left it, since the next step is already under way."""

    gate: Gate
    journal: Journal
    kind: Kind
    queue: tuple[Trial, ...]
    rejected: tuple[Rejection, ...]
    notes: str

    async def baseline(self) -> list[Outcome]:
        await self.gate.baseline()
        if not self.gate.cases:
            cause = next(iter(self.gate.judging.skipped.values()))
            raise InputError(f"No validation case could be judged: {cause}")
        self.record()
        return []

    async def submit(self, patches: Sequence[Patch], reserve: Sequence[Case]) -> list[Outcome]:
        """Each patch builds on the one before. Small gains may stand out only in sum, so a run's first
        patches are tested against noise as one, and then each must improve on the last."""
        if len(patches) > 1 and not self.gate.proven:
            whole = Patch.joined(patches)
            if not (decision := await self.gate.consider(whole.prompt, reserve, keep=False)).accepted:
                return [self._refused(whole, decision)]
        outcomes, closing, joint = list[Outcome](), self, self.gate.proof
        for patch in patches:
            before = self.gate.standing().score
            decision = await self.gate.consider(patch.prompt, () if self.gate.proven else reserve)
            if not decision.accepted:
                return [*outcomes, closing._refused(patch, decision)]
            outcomes.append(closing._accepted(patch, decision, before, joint))
            closing = replace(self, queue=closing._left(patch.trials), rejected=())
        return outcomes

    def _refused(self, patch: Patch, decision: Decision) -> Outcome:
        gone = patch.to_shed(suspect_too=self.gate.proven or not decision.in_doubt)
        rejection = Rejection(
            edits=patch.edits,
            stage="gate",
            why=decision.why,
            change=decision.change,
            bound=decision.bound,
            against=self.gate.prompt.hash,
        )
        self.record(gone, [rejection])
        return Outcome(patch, decision.change, gone, rejection)

    def _accepted(self, patch: Patch, decision: Decision, before: float, joint: float | None) -> Outcome:
        accepted = Acceptance(
            edits=patch.edits,
            prompt=patch.prompt.text,
            before=before,
            after=before + decision.change,
            p_value=decision.p_value,
            joint_p_value=joint,
            fixed=patch.flipped(wrong=True),
            broke=patch.flipped(wrong=False),
        )
        self.record(patch.trials, accepted=accepted)
        return Outcome(patch, decision.change, patch.trials)

    def _left(self, gone: Sequence[Trial]) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.queue if trial not in gone)

    def record(
        self, gone: Sequence[Trial] = (), lost: Sequence[Rejection] = (), accepted: Acceptance | None = None
    ) -> None:
        self.journal.record(
            kind=self.kind,
            standing=self.gate.standing(),
            waiting=tuple(trial.edit for trial in self._left(gone)),
            rejected=(*self.rejected, *lost),
            accepted=accepted,
            notes=self.notes,
        )
