"""The end of a step: its patch goes to the gate, and the step goes on record as soon as the gate has decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from optimizer.cases.case import Case
from optimizer.errors import InputError
from optimizer.records import Acceptance, Rejection
from optimizer.search.gate import Gate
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

    async def baseline(self) -> None:
        await self.gate.baseline()
        if not self.gate.cases:
            cause = next(iter(self.gate.judging.skipped.values()))
            raise InputError(f"No validation case could be judged: {cause}")
        self.record()

    async def submit(self, patch: Patch, reserve: Sequence[Case]) -> Outcome:
        before, against = self.gate.standing().score, self.gate.prompt.hash
        decision = await self.gate.consider(patch.prompt, reserve)
        if not decision.accepted:
            gone = patch.to_shed(suspect_too=self.gate.has_accepted or not decision.in_doubt)
            rejection = Rejection(
                edits=patch.edits,
                stage="gate",
                why=decision.why,
                change=decision.change,
                bound=decision.bound,
                against=against,
            )
            self.record(gone, [rejection])
            return Outcome(patch, decision.change, gone, rejection)
        accepted = Acceptance(
            edits=patch.edits,
            prompt=patch.prompt.text,
            before=before,
            after=before + decision.change,
            p_value=decision.p_value,
            fixed=patch.flipped(wrong=True),
            broke=patch.flipped(wrong=False),
        )
        self.record(patch.trials, accepted=accepted)
        return Outcome(patch, decision.change, patch.trials)

    def record(
        self, gone: Sequence[Trial] = (), lost: Sequence[Rejection] = (), accepted: Acceptance | None = None
    ) -> None:
        self.journal.record(
            kind=self.kind,
            standing=self.gate.standing(),
            waiting=tuple(trial.edit for trial in self.queue if trial not in gone),
            rejected=(*self.rejected, *lost),
            accepted=accepted,
            notes=self.notes,
        )
