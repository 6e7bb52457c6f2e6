"""The gate: a patch is accepted only if validation strictly improves, by more than noise."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optimizer.cases.case import Case
from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.scores import EPSILON, Scorer
from optimizer.judge.stats import Comparison, Paired
from optimizer.records import Standing
from optimizer.search.judging import ROUND, Judging

# The p that the first try against a prompt needs. The kth try needs 1/k of it.
# A run's first patch decides whether it claims anything, so that one must stand out clearly.
# A gain has a p of at most a half, so a later patch has three tries at which any gain will do.
FIRST_ALPHA, LATER_ALPHA = 0.025, 1.6
# Cases judged at once, for each that the candidate could afford to break. A try just after an acceptance seldom loses.
STRIDE, BOLD_STRIDE = 4, 12
type Verdicts = Mapping[str, str | None]  # by case id


@dataclass(frozen=True)
class Decision:
    accepted: bool
    why: str
    change: float
    bound: bool = False  # stopped early: the change is at most this
    p_value: float = 1
    in_doubt: bool = False  # only noise stands against it, so more cases could settle it


def decide(
    scorer: Scorer,
    validation: Sequence[Paired],
    alpha: float,
    pooled: Sequence[Paired] = (),
    max_false_approvals: float | None = None,
) -> Decision:
    comparison = Comparison(scorer, validation)
    gain = comparison.gain
    if gain <= EPSILON:
        return Decision(False, "validation did not improve", gain)
    if objection := over_ceiling(comparison, max_false_approvals):
        return Decision(False, objection, gain)
    p_value = (Comparison(scorer, [*validation, *pooled]) if pooled else comparison).p_value()
    if p_value > alpha:
        why = f"the gain could be noise (p = {p_value:.2g}, and it needed {alpha:.2g})"
        return Decision(False, why, gain, p_value=p_value, in_doubt=True)
    return Decision(True, "validation improved by more than noise", gain, p_value=p_value)


def over_ceiling(comparison: Comparison, ceiling: float | None) -> str | None:
    """A prompt that starts above the ceiling on false approvals may still move towards it."""
    if ceiling is None:
        return None
    before, after = map(comparison.scorer.false_approvals, comparison.totals)
    if after > ceiling + EPSILON and after >= before - EPSILON:
        return f"its false approvals of {after:.1%} pass the ceiling of {ceiling:.1%}"
    return None


def best_possible(scorer: Scorer, cases: Sequence[Case], verdicts: Verdicts) -> float:
    """The highest score that a candidate with these verdicts so far could end on."""
    table = scorer.table((case.label, verdicts[case.id]) for case in cases if case.id in verdicts)
    left = Counter(case.label for case in cases if case.id not in verdicts)
    return scorer.ceiling(table, np.array([left[label] for label in scorer.labels], dtype=float))


def standing(scorer: Scorer, cases: Sequence[Case], verdicts: Verdicts) -> Standing:
    table = scorer.table((case.label, verdicts[case.id]) for case in cases)
    agreed: dict[str, list[bool]] = defaultdict(list)
    for case in cases:
        if category := case.row.get("category"):
            agreed[str(category)].append(verdicts[case.id] == case.label)
    categories = {name: (sum(hits), len(hits)) for name, hits in sorted(agreed.items())}
    return Standing(score=scorer.score(table), confusion=table.astype(int).tolist(), categories=categories)


class Gate:
    """It holds the current prompt, and is the only part of the search that sees validation cases."""

    def __init__(
        self, judging: Judging, scorer: Scorer, prompt: Prompt, cases: Sequence[Case], tries: int
    ) -> None:
        self.judging, self.scorer, self.prompt, self.tries = judging, scorer, prompt, tries
        self.cases = sorted(cases, key=lambda case: case.id)
        self.verdicts: Verdicts = {}
        self.flips: Counter[str] = Counter()
        self.proven = False  # the run has shown a gain that stands out
        self.proof: float | None = None  # its p, while no patch of it has been kept

    async def baseline(self) -> None:
        # In parts, so that the first step's small rounds need not queue behind all of it.
        parts = itertools.batched(self.cases, max(ROUND, len(self.cases) // 6), strict=False)
        judged = [verdict for part in parts for verdict in await self._judge(self.prompt, part)]
        verdicts = zip(self.cases, judged, strict=True)
        self.verdicts = {case.id: verdict.verdict for case, verdict in verdicts if not verdict.skipped}
        self.cases = [case for case in self.cases if case.id in self.verdicts]

    def standing(self) -> Standing:
        return standing(self.scorer, self.cases, self.verdicts)

    async def consider(self, candidate: Prompt, reserve: Sequence[Case], keep: bool = True) -> Decision:
        """`reserve` holds train cases that had no part in drafting or screening the candidate.
        Without `keep`, a candidate that passes proves the run and leaves the prompt as it is."""
        self.tries += 1
        before = self.standing().score
        verdicts = await self._race(candidate, before)
        if len(verdicts) < len(self.cases):
            bound = best_possible(self.scorer, self.cases, verdicts) - before
            return Decision(False, "validation could no longer improve", bound, bound=True)
        results = [
            Paired(case.group, case.label, self.verdicts[case.id], verdicts[case.id]) for case in self.cases
        ]
        alpha = (LATER_ALPHA if self.proven else FIRST_ALPHA) / self.tries
        ceiling = self.judging.decider.spec.policy.max_false_approvals
        # Two chances to pass share one alpha.
        decision = decide(self.scorer, results, alpha / 2 if reserve else alpha, (), ceiling)
        if reserve and decision.in_doubt:
            decision = decide(
                self.scorer, results, alpha * 0.75, await self._pool(candidate, reserve), ceiling
            )
            decision = replace(
                decision, why=f"{decision.why}, with {len(reserve)} reserved train cases pooled"
            )
        if decision.accepted:
            self.tries, self.proven, self.proof = 0, True, None if keep else decision.p_value
            if keep:
                self.prompt, self.verdicts = candidate, verdicts
        return decision

    async def _judge(self, prompt: Prompt, cases: Sequence[Case]) -> list[Verdict]:
        return await self.judging.beside([(prompt, case) for case in cases])

    async def _race(self, candidate: Prompt, to_beat: float) -> Verdicts:
        # Errors first: only they can add to the score, so a loser shows itself early. Then what flips most.
        order = sorted(
            self.cases, key=lambda case: (self.verdicts[case.id] == case.label, -self.flips[case.id])
        )
        errors = sum(self.verdicts[case.id] != case.label for case in order)
        stride = BOLD_STRIDE if self.proven and self.tries == 1 else STRIDE
        verdicts: dict[str, str | None] = {}
        while (done := len(verdicts)) < len(order):
            if (lead := best_possible(self.scorer, order, verdicts) - to_beat) <= EPSILON:
                break
            # A long lead takes many cases to lose, so they need not wait for each other.
            size = int(len(order) * max(0.1, stride * lead)) if done else errors
            batch = order[done : done + max(size, ROUND)]
            for case, verdict in zip(batch, await self._judge(candidate, batch), strict=True):
                # A case that the model would not take counts alike for both prompts.
                verdicts[case.id] = self.verdicts[case.id] if verdict.skipped else verdict.verdict
                self.flips[case.id] += verdicts[case.id] != self.verdicts[case.id]
        return verdicts

    async def _pool(self, candidate: Prompt, cases: Sequence[Case]) -> list[Paired]:
        both = await self.judging.beside(
            [(prompt, case) for case in cases for prompt in (self.prompt, candidate)]
        )
        return [
            Paired(case.group, case.label, before.verdict, after.verdict)
            for case, before, after in zip(cases, both[::2], both[1::2], strict=True)
            if not (before.skipped or after.skipped)
        ]
