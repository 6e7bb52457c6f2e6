"""Trying edits on train, side by side, each for only as long as its worth is in doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.scores import Scorer
from optimizer.records import Edit
from optimizer.search.effects import Belief, Experience, Ground
from optimizer.search.judging import ROUND
from optimizer.search.lines import apply
from optimizer.search.margins import GRID, MOVES, STILL, Floats, normal
from optimizer.search.train import Seen, Train

PRICE = 5e-4  # the score that a verdict must be expected to save
# Large gains come first and are cheap to see. After EARLY verdicts the price halves with each HALVES, to this share.
EARLY, HALVES, CHEAPEST = 600, 400, 0.12
MANY = 6  # edits in a step. A proposer with fewer ideas gets a closer look at each
SCARCE = 1000  # verdicts left, at which the price is whole again
SURE = 4  # the stake in a promising edit counts this many times, since it may stay in the prompt
FIRST_CASES = 3  # errors that every edit is tried on
# A round gives an edit the cases that would settle ENOUGH of its doubt, and at most ROUND.
ENOUGH = 0.4
DEEPER, BRISK = 5, 2000  # a small round goes this many times as deep, for a run's first verdicts
CALIBRATION = 2  # cases' worth of trust in the margins as they stood, for each point of the grid


@dataclass(eq=False)
class Trial:
    edit: Edit
    prompt: Prompt
    belief: Belief
    after: Floats  # the margins with the edit
    losses: int = 0  # at the gate

    @property
    def rank(self) -> float:
        return float(self.belief.value * 0.7**self.losses)

    @property
    def suspicion(self) -> float:
        """Highest for the edit that most likely sank a patch."""
        return (len(self.flipped(wrong=False)) + 1) / (len(self.flipped(wrong=True)) + 1)

    @property
    def passed(self) -> bool:
        return bool(self.belief.results) and self.belief.value > 0

    def flipped(self, wrong: bool) -> list[str]:
        """The ids of the errors that it fixed, or of the correct cases that it broke."""
        ground = self.belief.ground
        return [
            ground.ids[i].item()
            for i, right in self.belief.results.items()
            if right == ground.wrong[i] == wrong
        ]

    def __str__(self) -> str:
        errors = sum(self.belief.ground.wrong[i] for i in self.belief.results)
        correct = len(self.belief.results) - errors
        broke = f" and broke {len(self.flipped(False))} of {correct} correct cases" if correct else ""
        return f"on train it fixed {len(self.flipped(True))} of {errors} errors{broke}"


class Screen:
    def __init__(self, train: Train, scorer: Scorer, gate_cost: int) -> None:
        self.train, self.scorer, self.gate_cost = train, scorer, gate_cost
        self.experience = Experience()
        self.most_cases = min(max(0.6 * gate_cost, 48), 200)  # beyond that, the gate is the better buy

    async def race(self, prompt: Prompt, edits: Sequence[Edit], shown: Collection[str]) -> list[Trial]:
        """A trial of each edit, the best first."""
        if not edits:
            return []
        for edit in edits:
            self.train.name_together(set(edit.fixes).intersection(shown))
        ground = Ground(self.train, self.scorer, shown)
        prompts, known = [apply(prompt, [edit]) for edit in edits], ground.margins
        beliefs = [Belief(ground, edit, self.experience) for edit in edits]
        judging = self.train.judging
        while work := self._next_round(beliefs, known):
            verdicts = await judging.each([(prompts[taker], ground.seen[i].case) for taker, i in work])
            for (taker, i), verdict in zip(work, verdicts, strict=True):
                beliefs[taker].results[i] = right = self._is_right(ground.seen[i], verdict)
                self.experience.on_correct[right] += not ground.wrong[i]
                self.train.tally(ground.seen[i].case, verdict)
            for belief in beliefs * 2:  # each edit's verdicts bear on how the others' are read
                known = belief.update(known) if belief.results else known
        known = _calibrated(ground, known, {i for belief in beliefs for i in belief.results})
        for seen, margin in zip(ground.seen, known, strict=True):
            seen.margin = margin
        trials = []
        for edit, edited, belief in zip(edits, prompts, beliefs, strict=True):
            if belief.results:
                self.experience.learn(belief)
                trials.append(Trial(edit, edited, belief, belief.after(known)))
        return sorted(trials, key=lambda trial: -trial.belief.value)

    def _price(self, edits: int) -> float:
        by_age = 0.5 ** (max(self.train.judging.cases - EARLY, 0) / HALVES)
        by_choice = min(edits / MANY, 1)
        by_room = (SCARCE / max(self.train.judging.planned_room(), SCARCE)) ** 2
        surer = min(max(self.gate_cost / 150, 1), 3)  # a dear gate is worth a surer screen
        return float(PRICE / surer * max(by_age * by_choice, by_room, CHEAPEST))

    def _next_round(self, beliefs: Sequence[Belief], known: Floats) -> list[tuple[int, int]]:
        """Pairs of an edit and a case. A part of a round takes as long as a whole one, so it waits or fills up."""
        judging, work = self.train.judging, self._worth_buying(beliefs, known)
        size = len(work) // ROUND * ROUND or len(work)
        if 0 < size < ROUND / 2 and judging.cases < BRISK and judging.planned_room() > SCARCE:
            work += [pair for pair in self._worth_buying(beliefs, known, DEEPER) if pair not in work]
            size = ROUND
        return work[: max(int(min(judging.room() - self.gate_cost, size)), 0)]

    def _worth_buying(
        self, beliefs: Sequence[Belief], known: Floats, depth: float = 1
    ) -> list[tuple[int, int]]:
        """The most valuable first."""
        ranked = sorted(range(len(beliefs)), key=lambda edit: -beliefs[edit].gain)
        worth: dict[tuple[int, int], float] = {}
        for edit in ranked:
            if not (results := beliefs[edit].results):
                worth |= {(edit, i): np.inf for i in beliefs[edit].likeliest(FIRST_CASES)}
            if len(results) >= self.most_cases:
                continue
            (stake, settles), left = beliefs[edit].doubt(known), ENOUGH * depth
            stake *= SURE if beliefs[edit].promising else 1
            least = max(self._price(len(beliefs)) / max(stake, 1e-9), settles.max() / (4 * depth))
            for i in np.argsort(-settles, kind="stable")[:ROUND].tolist():
                # Any change fixes some errors. Where this edit has had the case, see what a loser does.
                control = (one for one in reversed(ranked) if i not in beliefs[one].results)
                taker = next(control, None) if i in results else edit
                if taker is not None and left > 0 and settles[i] >= least:
                    worth.setdefault((taker, i), round(stake * settles[i], 9))
                    left -= settles[i]
        return sorted(worth, key=lambda pair: -worth[pair])

    def _is_right(self, seen: Seen, verdict: Verdict) -> bool:
        """On a scale, an error that comes nearer counts as right."""
        if verdict.skipped:
            return not seen.wrong
        index = self.scorer.index
        loss = self.scorer.loss[index[seen.case.label]]
        return verdict.verdict == seen.case.label or bool(
            loss[index[verdict.verdict]] < loss[index[seen.verdict.verdict]]
        )

    def adopt(self, trials: Sequence[Trial]) -> None:
        """The edits join the prompt. Each case follows the one that moves it most, and is nudged by the rest."""
        if not trials:
            return
        seen = trials[0].belief.ground.seen
        before = np.array([one.margin for one in seen])
        movers = np.abs([(trial.after - before) @ GRID for trial in trials]).round(9).argmax(axis=0)
        nudges = np.linalg.matrix_power(MOVES[STILL], len(trials) - 1)
        for i, (one, mover) in enumerate(zip(seen, movers, strict=True)):
            trial = trials[mover]
            one.margin = trial.after[i]
            if verdict := self.train.judging.known[trial.prompt.hash].get(one.case.id):
                self.train.note(trial.prompt, one.case, verdict)
            if noted := self.train.seen.get(one.case.id):
                noted.margin = noted.margin @ nudges

    def disown(self, trial: Trial) -> None:
        """The edit leaves the prompt, so the cases that it moved go back."""
        ground = trial.belief.ground
        moved = np.abs(trial.after - ground.margins).sum(axis=1) / 2
        before = dict(zip(ground.ids.tolist(), zip(ground.margins, moved, strict=True), strict=True))
        usual = self.train.usual()
        for case_id, one in self.train.seen.items():
            old, share = before.get(case_id, (usual[one.case.label], trial.belief.leans))
            one.margin = (share * old + (1 - share) * one.margin) @ MOVES[STILL]


def _calibrated(ground: Ground, known: Floats, tried: Collection[int]) -> Floats:
    """If the tried cases were more fragile or less than was thought, so are the others."""
    is_tried, result = np.isin(range(len(known)), list(tried)), known.copy()
    for side in (ground.wrong, ~ground.wrong):
        found, thought = (part[side & is_tried].sum(axis=0) + CALIBRATION for part in (known, ground.margins))
        result[side & ~is_tried] *= found / thought
    return normal(result)
