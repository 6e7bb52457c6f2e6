"""Trying edits on train, side by side, each for only as long as its worth is in doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.scores import Scorer
from optimizer.records import Edit
from optimizer.search.effects import Belief, Experience, Ground
from optimizer.search.lines import apply
from optimizer.search.train import Floats, Seen, Train

LIKELY = 0.8  # the promise at which an edit passes
WORTH_A_TRY, LARGE_GAIN = 0.65, 0.035  # a lower promise does, where this much gain is expected
PATIENCE = 1.7  # a trial goes on while this many swings of its promise would change the outcome
FIRST_BATCH, BATCH = 3, 6
BLIND_BATCH = (
    24  # first, if the proposer never names `fixes`: a few errors would miss the kind that an edit fixes
)
HOPEFULS, HOPE = 2, 0.004  # how many, and the gain expected of them
FEW = 4  # fixes, which chance could explain
STRANGER = 1.5  # the tries that the usual rate of flips is worth for a single case


@dataclass(frozen=True)
class Trial:
    edit: Edit
    prompt: Prompt
    belief: Belief

    @property
    def passed(self) -> bool:
        belief = self.belief
        return bool(belief.results) and belief.promise >= (
            WORTH_A_TRY if belief.gain >= LARGE_GAIN else LIKELY
        )

    def flipped(self, wrong: bool) -> list[str]:
        """The ids of the errors that it fixed, or of the correct cases that it broke."""
        seen = self.belief.ground.seen
        return [seen[i].case.id for i, flip in self.belief.results.items() if flip and seen[i].wrong == wrong]

    def __str__(self) -> str:
        errors = sum(self.belief.ground.wrong[i] for i in self.belief.results)
        correct = len(self.belief.results) - errors
        broke = f" and broke {len(self.flipped(False))} of {correct} correct cases" if correct else ""
        return f"on train it fixed {len(self.flipped(True))} of {errors} errors{broke}"


class Screen:
    def __init__(self, train: Train, scorer: Scorer, gate_cost: int) -> None:
        self.train, self.scorer, self.gate_cost = train, scorer, gate_cost
        self.experience, self.first_batch = Experience(), BLIND_BATCH
        self.patience = (
            PATIENCE * min(max(gate_cost / 150, 1), 3) ** 0.4
        )  # a dear gate is worth a surer screen
        self.most_cases = min(max(0.6 * gate_cost, 48), 200)  # beyond that, the gate is the better buy

    async def race(self, prompt: Prompt, edits: Sequence[Edit], shown: Collection[str]) -> list[Trial]:
        """A trial of each edit, the best first."""
        if not edits:
            return []
        if any(edit.fixes for edit in edits):
            self.first_batch = FIRST_BATCH
        ground, prior = Ground(self.train, self.scorer, prompt.hash, shown), self.experience.prior()
        prompts = [apply(prompt, [edit]) for edit in edits]
        results: list[dict[int, bool]] = [{} for _ in edits]

        def believe(counts: Floats) -> list[Belief]:
            chances = self._chances(ground, counts)
            return [
                Belief(ground, c, e.fixes, prior, r) for c, e, r in zip(chances, edits, results, strict=True)
            ]

        while True:
            # Idle edits show how easily each case flips. Which are idle is judged of each alone, or several
            # good edits that fix the same errors would explain each other away.
            counts = np.array(
                [alone.chance_flips() for alone in believe(np.zeros((len(edits), 2, len(ground.seen))))]
            )
            beliefs = believe(counts)
            if not (work := self._next_round(beliefs)):
                break
            verdicts = await self.train.judging.each(
                [(prompts[edit], ground.seen[i].case) for edit, i in work]
            )
            for (edit, i), verdict in zip(work, verdicts, strict=True):
                results[edit][i] = self._flipped(ground.seen[i], verdict)
                self.train.tally(ground.seen[i].case, verdict)
        self.train.note_flips(ground.seen, counts.sum(axis=0))
        for belief in beliefs:
            self.experience.learn(belief.weights)
        return sorted(map(Trial, edits, prompts, beliefs), key=lambda trial: -trial.belief.gain)

    def _chances(self, ground: Ground, counts: Floats) -> Floats:
        """For each edit, how easily each case flips: by its history, and under the other edits."""
        flips, tries = self.train.flip_rates(ground.seen, counts.sum(axis=0)).T
        usual = (flips / tries)[ground.wrong.astype(int)]
        others = ground.counts + counts.sum(axis=0) - counts
        chances = (others[:, 0] + STRANGER * usual) / (others[:, 1] + STRANGER)
        # Chance breaks as much as it fixes. Fixes beyond that are a gain, even if most edits bring them.
        fixes, breaks = chances @ ground.worth.clip(min=0), -chances @ ground.worth.clip(max=0)
        fair = np.minimum(breaks / np.maximum(fixes, 1e-9), 1)[:, None]
        return np.asarray(np.where(ground.wrong, fair * chances, chances).clip(0.002, 0.9))

    def _next_round(self, beliefs: Sequence[Belief]) -> list[tuple[int, int]]:
        """Pairs of an edit and a case."""
        work, ranked = [], sorted(range(len(beliefs)), key=lambda edit: -beliefs[edit].promise)
        best, control = beliefs[ranked[0]], beliefs[ranked[-1]]
        for edit in ranked:
            belief, tried = beliefs[edit], len(beliefs[edit].results)
            cases, swing = belief.most_telling()
            # A real judge's best edits may fix just a fifth of the errors, which takes long to show. So
            # while nothing has passed, those that are likeliest to gain get a longer hearing.
            hopeful = edit in ranked[:HOPEFULS] and best.promise < LIKELY and belief.gain > HOPE
            in_doubt = abs(belief.promise - LIKELY) < self.patience * swing * (3 if hopeful else 1)
            if not tried or (in_doubt and tried < self.most_cases):
                work += [(edit, i) for i in cases[: max(BATCH, tried // 3) if tried else self.first_batch]]
            # Any change fixes some of the cases that were picked for being wrong. See whether a loser does too.
            fixed = [i for i, flip in belief.results.items() if flip and belief.ground.wrong[i]]
            if belief.promise > 0.5 > control.promise and len(fixed) <= FEW:
                work += [
                    (ranked[-1], i)
                    for i in fixed
                    if i not in control.results and belief.ground.counts[1, i] < 1
                ]
        work = list(dict.fromkeys(work))
        return work[: max(int(min(self.train.judging.room() - self.gate_cost, len(work))), 0)]

    def _flipped(self, seen: Seen, verdict: Verdict) -> bool:
        """On a scale, an error that comes nearer counts as fixed."""
        if verdict.skipped or not seen.wrong:
            return not verdict.skipped and verdict.verdict != seen.case.label
        index = self.scorer.index
        loss = self.scorer.loss[index[seen.case.label]]
        return bool(loss[index[verdict.verdict]] < loss[index[seen.verdict.verdict]])

    def adopt(self, trial: Trial) -> None:
        """The edit joins the prompt, so its verdicts are now the latest."""
        if trial.belief.leans > 0.5:
            self.train.start_over()
            return
        for case_id, verdict in self.train.judging.known[trial.prompt.hash].items():
            if seen := self.train.seen.get(case_id):
                self.train.note(trial.prompt, seen.case, verdict)

    def disown(self, trial: Trial) -> None:
        """The edit leaves the prompt, so the errors that it fixed are back."""
        if trial.belief.leans > 0.5:
            self.train.start_over()
        self.train.seen |= {
            old.case.id: old
            for old in trial.belief.ground.seen
            if old.wrong and old.case.id in self.train.seen
        }
