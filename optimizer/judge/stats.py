"""Tests and intervals. Cases of one group rise and fall together, so the group is the unit throughout."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer.judge.scores import EPSILON, Scorer, Table
from optimizer.records import Record

Z95 = 1.96


class Paired(NamedTuple):
    """One case under two prompts."""

    group: str
    label: str
    before: str | None
    after: str | None


class Rate(Record):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float
    cases: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


class Comparison:
    """Two prompts on the same cases. Its random draws are seeded: it is a pure function of the results."""

    def __init__(self, scorer: Scorer, results: Sequence[Paired]) -> None:
        self.scorer, self.cases = scorer, len(results)
        groups = {group: i for i, group in enumerate(sorted({result.group for result in results}))}
        self.tables = np.zeros((2, len(groups), *scorer.loss.shape))
        for group, label, *verdicts in results:
            for side, verdict in enumerate(verdicts):
                self.tables[side, groups[group], scorer.index[label], scorer.index[verdict]] += 1
        self.totals = self.tables.sum(axis=1)
        self.before, self.after = scorer.score(self.totals[0]), scorer.score(self.totals[1])
        self.gain = self.after - self.before

    def p_value(self, sign: int = 1, draws: int = 20_000) -> float:
        """How often chance alone gives such a gain (or with sign -1, such a loss): the two prompts
        trade verdicts in a random half of the groups. It is exact where few groups differ."""
        moves = self.tables[1] - self.tables[0]
        moves = moves[moves.any(axis=(1, 2))]
        exact = 2 ** len(moves) <= draws
        if exact:
            trades = (np.arange(2 ** len(moves))[:, None] >> np.arange(len(moves))) & 1
        else:
            trades = np.random.default_rng(0).integers(2, size=(draws, len(moves)), dtype=np.int8)
            trades[0] = 0  # the observed outcome is one of the draws
        moved = np.tensordot(trades, moves, axes=1)
        gains = self.scorer.scores(self.totals[1] - moved) - self.scorer.scores(self.totals[0] + moved)
        return float(np.mean(sign * gains >= sign * self.gain - EPSILON))

    def intervals(self) -> tuple[Rate, Rate, Rate]:
        """The score before, the score after and the gain, by resampling groups."""
        groups = self.tables.shape[1]
        weights = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), size=2000)
        before, after = (self.scorer.scores(np.tensordot(weights, side, axes=1)) for side in self.tables)
        return (
            spread(self.before, before, self.cases),
            spread(self.after, after, self.cases),
            spread(self.gain, after - before, self.cases),
        )


def spread(value: float, draws: Table, cases: int) -> Rate:
    low, high = np.quantile(draws, [0.025, 0.975])
    return Rate(value=value, low=float(low), high=float(high), cases=cases)


def _mean_and_variance(values: Sequence[tuple[str, float]]) -> tuple[float, float]:
    """The mean of (group, value) pairs, and the variance of that mean."""
    average = sum(value for _, value in values) / len(values)
    residuals: dict[str, float] = defaultdict(float)
    for group, value in values:
        residuals[group] += value - average
    correction = len(residuals) / max(len(residuals) - 1, 1)
    return average, correction * sum(residual**2 for residual in residuals.values()) / len(values) ** 2


def effective_counts(values: Sequence[tuple[str, bool]]) -> tuple[float, float]:
    """Hits and cases, scaled down to the number of independent cases that the groups are worth."""
    if not values:
        return 0, 0
    share, variance = _mean_and_variance(values)
    worth = share * (1 - share) / variance if variance > EPSILON else len({group for group, _ in values})
    cases = min(worth, len(values))
    return share * cases, cases


def proportion(values: Sequence[tuple[str, bool]]) -> Rate:
    """Wilson's interval, from (group, hit) pairs."""
    hits, cases = effective_counts(values)
    if not cases:
        return Rate(value=0, low=0, high=1, cases=0)
    centre = (hits + Z95**2 / 2) / (cases + Z95**2)
    half = Z95 * math.sqrt(max(hits * (1 - hits / cases), 0) + Z95**2 / 4) / (cases + Z95**2)
    return Rate(value=hits / cases, low=max(centre - half, 0), high=min(centre + half, 1), cases=len(values))


def mean(values: Sequence[tuple[str, float]], z: float = Z95) -> Rate:
    """For differences between -1 and 1. One made-up case each way keeps a small sample's interval honest."""
    if not values:
        return Rate(value=0, low=-1, high=1, cases=0)
    average, variance = _mean_and_variance(values)
    half = z * math.sqrt(variance + 1 / len(values) ** 2)
    return Rate(value=average, low=max(average - half, -1), high=min(average + half, 1), cases=len(values))


def corrected_rate(
    approved: int, cases: int, on_good: tuple[float, float], on_bad: tuple[float, float]
) -> Rate | None:
    """The share that people would approve, given the judge's (approvals, cases) on good and on bad cases.
    The interval carries the uncertainty of all three rates. None for a judge too near chance to correct."""
    counts = np.array([(approved, cases), on_good, on_bad], dtype=float)
    if not counts[:, 1].all():
        return None
    hits, misses = counts[:, :1], counts[:, 1:] - counts[:, :1]
    seen, good, bad = np.random.default_rng(0).beta(hits + 0.5, misses + 0.5, size=(3, 20_000))
    if np.mean(good <= bad) > 0.01:
        return None
    rates = counts[:, 0] / counts[:, 1]
    value = float(np.clip((rates[0] - rates[2]) / (rates[1] - rates[2]), 0, 1))
    return spread(value, np.clip((seen - bad) / (good - bad), 0, 1), cases)
