"""The edits that passed the screen and wait for the gate. Sent together, they share its cost and stand out more."""

import math
from collections.abc import Iterable, Sequence

from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Search
from optimizer.records import Edit, Rejection
from optimizer.search.checks import Checks
from optimizer.search.lines import Unfit
from optimizer.search.screen import Trial

MOST_LOSSES = 4  # at the gate, after which an edit has one last try


def edit_budget(search: Search, step: int) -> int:
    """The most edits in a patch. Steps count from 0."""
    first, last = search.edit_budget
    done = min(step / max(search.epochs * search.steps_per_epoch - 1, 1), 1)
    left = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[search.schedule]
    return round(last + (first - last) * left)


class Patch:
    """It may hold more edits than one gate takes. Later steps draft and screen on top of them all."""

    def __init__(self, base: Prompt, checks: Checks, trials: Iterable[Trial] = ()) -> None:
        """Trials that no longer fit, since an edit that they built on is gone, are left out."""
        self.base, self.prompt, self.checks = base, base, checks
        self.trials: list[Trial] = []
        for trial in trials:
            self._add(trial)

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(trial.edit for trial in self.trials)

    @property
    def gain(self) -> float:
        return sum(trial.belief.gain for trial in self.trials)

    def _add(self, trial: Trial) -> str | None:
        try:
            self.prompt = self.checks.fit(self.prompt, trial.edit)
        except Unfit as cause:
            return str(cause)
        self.trials.append(trial)
        return None

    def merge(self, ranked: Sequence[Trial]) -> tuple[list[Trial], list[Rejection]]:
        """Add the best edits that do different jobs. Returns those, and why each of the others was left out."""
        added: list[Trial] = []
        left_out = []
        for trial in ranked:
            fixed = set(trial.flipped(wrong=True))
            if len(fixed & {i for other in added for i in other.flipped(wrong=True)}) > len(fixed) / 2:
                why: str | None = "a better edit fixes the same errors"
            elif added and max(one.belief.leans for one in (trial, *added)) > 0.5:
                why = "it or a better edit moves many verdicts, so their gains may not add up"
            else:
                why = self._add(trial)
            if why:
                left_out.append(
                    Rejection(edits=(trial.edit,), stage="merge", why=why, change=trial.belief.gain)
                )
            else:
                added.append(trial)
        return added, left_out

    def best(self, budget: int) -> Patch:
        """What the next gate would take."""
        chosen = sorted(self.trials, key=lambda trial: -trial.rank)[:budget]
        return Patch(self.base, self.checks, [trial for trial in self.trials if trial in chosen])

    def in_parts(self, budget: int) -> list[Patch]:
        """The patches that the gate would take in turn, the best first."""
        if not (first := self.best(budget)).trials:
            return []
        return [first, *self.without(first.trials, first.prompt).in_parts(budget)]

    @staticmethod
    def joined(parts: Sequence[Patch]) -> Patch:
        return Patch(parts[0].base, parts[0].checks, [trial for part in parts for trial in part.trials])

    def to_shed(self, suspect_too: bool) -> list[Trial]:
        """After a loss at the gate. One bad edit can sink good ones: it goes, and the rest get another try."""
        gone = [trial for trial in self.trials if trial.losses >= MOST_LOSSES]
        return gone + [max(self.trials, key=lambda trial: trial.suspicion)] * suspect_too

    def flipped(self, wrong: bool) -> tuple[str, ...]:
        return tuple(sorted({i for trial in self.trials for i in trial.flipped(wrong)}))

    def without(self, gone: Sequence[Trial], base: Prompt) -> Patch:
        return Patch(base, self.checks, [trial for trial in self.trials if trial not in gone])
