"""Scores, as functions of a confusion table: a row for each label, and a column for each verdict,
with a last column for unreadable replies. Each takes a stack of tables too, so resampling is one call."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optimizer.judge.spec import Spec

type Table = NDArray[np.float64]
EPSILON = 1e-12  # scores closer than this are a tie


class Scorer:
    def __init__(self, spec: Spec) -> None:
        self.name, self.labels, self.positive = spec.score, spec.labels, spec.positive
        size = len(spec.labels)
        self.index: dict[str | None, int] = {label: i for i, label in enumerate(spec.labels)} | {None: size}
        loss = 1 - np.eye(size)
        if spec.score == "weighted_kappa":
            loss = (np.subtract.outer(range(size), range(size)) / (size - 1)) ** 2
        if spec.score == "cost":
            for label, row in spec.costs.items():
                for verdict, cost in row.items():
                    loss[self.index[label], self.index[verdict]] = cost
        # An unreadable reply is as bad as the worst verdict.
        self.loss = np.column_stack([loss, loss.max(axis=1)])

    def table(self, pairs: Iterable[tuple[str, str | None]]) -> Table:
        """From (label, verdict) pairs."""
        table = np.zeros_like(self.loss)
        for label, verdict in pairs:
            table[self.index[label], self.index[verdict]] += 1
        return table

    def score(self, table: Table) -> float:
        return float(self.scores(table))

    def scores(self, tables: Table) -> Table:
        labelled, agreed = tables.sum(-1), np.diagonal(tables, axis1=-2, axis2=-1)
        if self.name in ("balanced", "macro_f1"):
            judged = labelled if self.name == "balanced" else tables.sum(-2)[..., :-1]
            return _ratio(_ratio(2 * agreed, labelled + judged).sum(-1), (labelled > 0).sum(-1))
        lost = (tables * self.loss).sum((-2, -1))
        if self.name in ("agreement", "cost"):
            return 1 - _ratio(lost, labelled @ self.loss[:, -1])
        by_chance = _ratio(((labelled @ self.loss) * tables.sum(-2)).sum(-1), labelled.sum(-1))
        return _ratio(by_chance - lost, by_chance)

    def ceiling(self, table: Table, remaining: Table) -> float:
        """The highest score that any verdicts on the remaining cases (a count for each label) could give."""

        def completed(verdicts: NDArray[np.intp]) -> float:
            return self.score(table + np.eye(self.loss.shape[1])[verdicts] * remaining[:, None])

        best = completed(self.loss.argmin(axis=1))
        if "kappa" not in self.name:
            return best
        # Kappa can gain from a wrong verdict that lowers chance agreement. "Kappa exceeds s" is linear
        # in the verdicts, so take the best verdicts for s, and repeat while that raises s.
        labelled = table.sum(-1) + remaining
        by_chance = _ratio(labelled @ self.loss, labelled.sum())
        while (higher := completed((self.loss - (1 - best) * by_chance).argmin(axis=1))) > best + EPSILON:
            best = higher
        return best

    def false_approvals(self, table: Table) -> float:
        """Approvals, as a share of the cases that people did not approve."""
        approve = self.index[self.positive]
        others = np.delete(table, approve, axis=0)
        return float(_ratio(others[:, approve].sum(), others.sum()))


def _ratio(top: ArrayLike, bottom: ArrayLike) -> Table:
    some = np.asarray(bottom) > 0
    return np.where(some, np.divide(top, np.where(some, bottom, 1)), 0.0)
