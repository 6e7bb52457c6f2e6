"""What an edit may be doing, and how the screen learns which it is.

An edit has a reach: it fixes none of the errors, or the kind that it names in `fixes`, or a share of all of
them. It also has a lean: it pushes cases towards one label, or not. Each pair is a hypothesis that gives
every train case a chance of flipping, and so a gain. Verdicts weigh the hypotheses by Bayes' rule."""

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from optimizer.judge.scores import Scorer
from optimizer.search.train import Floats, Seen, Train

# The share fixed among the named errors, the share among all errors, and the prior.
REACHES = np.array([(0, 0, 0.6), (0.4, 0, 0.08), (0.9, 0, 0.25), (0, 0.2, 0.05), (0, 0.45, 0.02)])
# In log-odds of being right: the rise for the favoured label, and the fall for the others.
LEANS = np.array(list(itertools.product((0, 1, 2, 3.5), repeat=2)))
NO_LEAN = 0.65
PRIOR_WEIGHT, MEMORY = (
    10,
    0.97,
)  # the prior counts as this many edits; an edit's lesson fades by this with each next
DOUBT = 0.6
LOOK_AHEAD = 24  # cases
SMALLEST_GAIN = 0.0025
BREAKING_COSTS = 1.3  # a case broken outweighs a case fixed, so that a mere trade of errors loses


class Experience:
    """What this proposer's edits have turned out to be. It sets the prior for the next one."""

    def __init__(self) -> None:
        up, down = LEANS.T
        leans = np.exp(-np.abs(up - down) - 0.3 * np.maximum(up, down) - 0.5 * (up > down))
        leans = np.append(NO_LEAN, (1 - NO_LEAN) * leans[1:] / leans[1:].sum())
        self.first = PRIOR_WEIGHT * np.outer(REACHES[:, 2], leans)
        self.learnt = np.zeros_like(self.first)

    def prior(self) -> Floats:
        counts = self.first + self.learnt
        # If edits never fix what they name, they may yet fix something else.
        aimed = REACHES[:, 0] > 0
        if self.learnt.sum() > PRIOR_WEIGHT / 2:
            doubt = max(DOUBT - 3 * self.learnt[aimed].sum() / self.learnt.sum(), 0)
            diffuse = self.first * (REACHES[:, 1:2] > 0)
            counts += doubt * counts.sum() * diffuse / diffuse.sum()
        return np.asarray(counts / counts.sum())

    def learn(self, belief: Floats) -> None:
        self.learnt = MEMORY * self.learnt + belief.reshape(*self.first.shape, -1).sum(axis=-1)


class Ground:
    """The train cases as one step finds them: right or wrong, how easily flipped, and their worth in score."""

    def __init__(self, train: Train, scorer: Scorer, prompt_hash: str, shown: Collection[str]) -> None:
        self.seen = list(train.seen.values())
        self.labels = np.array([scorer.index[one.case.label] for one in self.seen])
        self.wrong = np.array([one.wrong for one in self.seen])
        self.ids = np.array([one.case.id for one in self.seen])
        self.counts = np.array([(one.flips, one.tries) for one in self.seen]).T
        self.shown = np.array([one.case.id in shown for one in self.seen])
        # An error of an older prompt may be fixed by now, and an edit must not get the credit.
        self.usable = ~self.wrong | np.array([one.prompt_hash == prompt_hash for one in self.seen])
        self.worth = _worth(self.seen, train, scorer)


def _worth(seen: Sequence[Seen], train: Train, scorer: Scorer) -> Floats:
    """The change in score if each case flipped, with the unjudged cases that it stands for."""
    table = scorer.table((one.case.label, one.verdict.verdict) for one in seen)
    scale = np.array([train.counts[label] for label in scorer.labels]) / np.maximum(table.sum(axis=1), 1)
    table, worth = table * scale[:, None], np.zeros_like(table)
    for label, verdict in zip(*np.nonzero(table), strict=True):
        others = np.where(np.arange(len(scale)) == label, np.inf, scorer.loss[label, :-1])
        moved = table.copy()
        moved[label, verdict] -= scale[label]
        moved[label, others.argmin() if verdict == label else label] += scale[label]
        worth[label, verdict] = scorer.score(moved) - scorer.score(table)
    return np.array([worth[scorer.index[one.case.label], scorer.index[one.verdict.verdict]] for one in seen])


class Belief:
    """About one edit, given which cases it flipped. Hypotheses are in the order reach, lean, favoured label.
    `chance` is how likely each case is to flip under an edit that means nothing."""

    def __init__(
        self,
        ground: Ground,
        chance: Floats,
        fixes: Collection[str],
        prior: Floats,
        results: Mapping[int, bool],
    ) -> None:
        self.ground, self.chance, self.results = ground, chance, dict(results)
        named = ground.wrong & ground.usable & np.isin(ground.ids, list(fixes))
        # Errors that the proposer has not seen are of the named kind as often as those that it has.
        share = min(named.sum() / max(ground.shown.sum(), 1), 1)
        kin = (
            np.where(named, 1, np.where(ground.shown, 0.02, share))
            if named.any()
            else np.full(len(named), 0.25)
        )
        reach = ((REACHES[:, :1] * kin + REACHES[:, 1:2]) * ground.wrong)[:, None, None, :]
        favoured = ground.labels == np.unique(ground.labels)[:, None]
        shift = np.where(favoured, LEANS[:, :1, None], -LEANS[:, 1:, None]) * np.where(ground.wrong, 1, -1)
        odds = chance / (1 - chance) * np.exp(shift)
        self.flips = (reach + (1 - reach) * odds / (1 + odds)).reshape(-1, len(named))
        changes = (self.flips - chance) * ground.worth
        gains = changes.sum(axis=1)
        self.helps = gains + (BREAKING_COSTS - 1) * changes.clip(max=0).sum(axis=1) > SMALLEST_GAIN
        # An edit most likely leans towards the label of the errors that it names.
        sides = 0.3 / len(favoured) + (favoured & named).sum(axis=1) / max(named.sum(), 1)
        tried = self.flips[:, list(results)].clip(0.002, 0.98)
        fit = np.log(np.where(list(results.values()), tried, 1 - tried)).sum(axis=1)
        self.weights = (prior[:, :, None] * sides).ravel() * np.exp(fit - fit.max())
        self.weights /= self.weights.sum()
        self.promise = round(float(self.weights @ self.helps), 9)  # the probability that it is worth having
        self.gain = round(float(self.weights @ gains), 9)

    @property
    def leans(self) -> float:
        """The probability that the edit pushes many cases towards one label."""
        by_lean = self.weights.reshape(len(REACHES), len(LEANS), -1).sum(axis=(0, 2))
        return float(by_lean[LEANS.max(axis=1) > 1].sum())

    def chance_flips(self) -> Floats:
        """Flips and tries for each case, weighted by the probability that the edit was not about that case."""
        counts, tried = np.zeros((2, len(self.chance))), list(self.results)
        counts[1, tried] = self.weights @ (np.abs(self.flips[:, tried] - self.chance[tried]) < 0.03)
        counts[0, tried] = counts[1, tried] * list(self.results.values())
        return counts

    def most_telling(self) -> tuple[list[int], float]:
        """The cases that would say most about whether the edit helps, and how far they may move its promise."""
        expected = self.weights @ self.flips
        link = (self.weights * (self.helps - self.promise)) @ self.flips
        value = link**2 / (expected * (1 - expected)) * self.ground.usable
        value[list(self.results)] = 0
        best = np.argsort(-value.round(12), kind="stable")[:LOOK_AHEAD]
        # Cases repeat each other's news, and together cannot do more than settle the matter.
        whole, summed = self.promise * (1 - self.promise), value[best].sum()
        swing = np.sqrt(whole * summed / (whole + summed + 1e-12))
        return [int(i) for i in best if value[i] > value[best[0]] / 4], float(swing)
