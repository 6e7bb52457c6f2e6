"""What an edit may be doing, and how the screen learns which it is.

An edit has a reach: it fixes none of the errors, or the kind that it names in `fixes`, or a share of one
label's. It also has a lean: it pushes cases towards that label, or not. Each pair is a hypothesis that gives
every train case a chance of being right, and so a gain. Verdicts weigh the hypotheses by Bayes' rule."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from optimizer.judge.scores import Scorer
from optimizer.records import Edit
from optimizer.search import margins
from optimizer.search.margins import FIXED, MOVES, SAYS, STILL, Floats, normal
from optimizer.search.train import Seen, Train

# The share fixed among the named errors, the share among all errors, and the prior.
REACHES = np.array([(0, 0, 0.6), (0.4, 0, 0.08), (0.95, 0, 0.25), (0, 0.15, 0.05), (0, 0.4, 0.02)])
AIMED = REACHES[:, 0] > 0
ASIDE = 0.1  # the share among all errors is 2 - ASIDE times as large for the favoured label, else ASIDE times
ALIKE = 0.8  # the chance that a case is of an edit's kind, if earlier edits named it with the edit's errors
# In steps of SHIFTS: the rise for the favoured label, and the fall for the others.
LEANS = np.array(list(itertools.product(range(STILL + 1), repeat=2)))
NO_LEAN = 0.6  # the prior
EVEN = 2.5  # how much less likely a lean is for each step between its rise and its fall, in log odds
PRIOR_WEIGHT = 10  # the prior counts as this many edits
MEMORY = 0.99  # an edit's lesson fades by this with each next
DOUBT = 0.6  # the prior added to a general reach, once edits have failed to fix what they name
LINE_COSTS = 0.003  # in score: a line that does nothing still flips verdicts
JUMPY = 0.05  # the share of correct cases that edits must break, for a line to cost all of that
CAUTION = 3  # a loss counts this many times a gain, since an edit that is passed over can be drafted again
CLEAN = 4  # one edit in this many that fixes and breaks nothing makes breaking cost double
GOOD_TRADE = 0.05  # a net gain that is worth having, whatever it breaks
STUBBORN = 16  # failures of other edits on an error, which halve the chance that the next will reach it
ANSWERS = np.einsum("smn,vn->vsm", MOVES, SAYS)  # the chance of each verdict, by shift and old margin


class Experience:
    """What this proposer's edits have turned out to be. It sets the prior for the next one."""

    def __init__(self) -> None:
        up, down = LEANS[1:].T
        leans = normal(np.exp(-EVEN * np.abs(up - down) - 0.3 * np.maximum(up, down) - 0.5 * (up > down)))
        self.first = PRIOR_WEIGHT * np.outer(REACHES[:, 2], np.append(NO_LEAN, (1 - NO_LEAN) * leans))
        self.learnt = np.zeros_like(self.first)
        self.on_correct = Counter[bool]()  # edits' verdicts on correct cases, by whether they stayed right

    def prior(self) -> Floats:
        counts = self.first + self.learnt
        # If edits never fix what they name, they may yet fix something else.
        if self.learnt.sum() > PRIOR_WEIGHT / 2:
            doubt = max(DOUBT - 3 * self.learnt[AIMED].sum() / self.learnt.sum(), 0)
            diffuse = self.first * (REACHES[:, 1:2] > 0)
            counts += doubt * counts.sum() * diffuse / diffuse.sum()
        return np.asarray(counts / counts.sum())

    def breaking_costs(self) -> float:
        """What a broken case costs, in fixed ones. A trade is a poor buy where edits can fix and break nothing."""
        counts = self.first + self.learnt
        return float(min(1 + CLEAN * counts[AIMED, 0].sum() / counts.sum(), 2))

    def line_costs(self) -> float:
        return LINE_COSTS * min((self.on_correct[False] + 1) / (JUMPY * self.on_correct.total() + 1), 1)

    def learn(self, belief: Belief) -> None:
        self.learnt = MEMORY * self.learnt + belief.weights.reshape(*self.first.shape, -1).sum(axis=-1)


class Ground:
    """The train cases as one step finds them: their margins, and their worth in score."""

    def __init__(self, train: Train, scorer: Scorer, shown: Collection[str]) -> None:
        self.seen, self.named_with = list(train.seen.values()), train.named_with
        self.ids = np.array([one.case.id for one in self.seen])
        self.shown = np.array([one.case.id in shown for one in self.seen])
        self.margins = np.array([one.margin for one in self.seen])
        self.wrong = margins.wrong(self.margins) > 0.5
        self.within_reach = STUBBORN / (STUBBORN + np.array([train.failures(one.case) for one in self.seen]))
        self.worth = _worth(self.seen, train, scorer)
        labels = np.array([scorer.index[one.case.label] for one in self.seen])
        self.favoured = labels == np.unique(labels)[:, None]
        # For each lean and favoured label, the shift that each case gets.
        shifts = STILL + np.where(self.favoured, LEANS[:, :1, None], -LEANS[:, 1:, None])
        self.shifts = shifts.reshape(-1, len(labels))


def _worth(seen: Sequence[Seen], train: Train, scorer: Scorer) -> Floats:
    """What each case adds to the score when it is right, with the unjudged cases that it stands for."""
    table = scorer.table((one.case.label, one.verdict.verdict) for one in seen)
    scale = np.array([train.counts[label] for label in scorer.labels]) / np.maximum(table.sum(axis=1), 1)
    table, worth = table * scale[:, None], np.zeros_like(table)
    for label, verdict in zip(*np.nonzero(table), strict=True):
        others = np.where(np.arange(len(scale)) == label, np.inf, scorer.loss[label, :-1])
        moved = table.copy()
        moved[label, verdict] -= scale[label]
        moved[label, others.argmin() if verdict == label else label] += scale[label]
        worth[label, verdict] = abs(scorer.score(moved) - scorer.score(table))
    return np.array([worth[scorer.index[one.case.label], scorer.index[one.verdict.verdict]] for one in seen])


class Belief:
    """About one edit, given the cases that it got right. Hypotheses are in the order reach, lean, label."""

    def __init__(self, ground: Ground, edit: Edit, experience: Experience) -> None:
        self.ground, self.experience, self.deletes = ground, experience, edit.op == "delete"
        self.results: dict[int, bool] = {}
        named, labels = ground.shown & np.isin(ground.ids, list(edit.fixes)), ground.favoured
        # Cases that the proposer has not seen are of the named kind as often as those that it has.
        share = ((labels & named).sum(axis=1) / ((labels & ground.shown).sum(axis=1) + 1)) @ labels
        near = margins.fragile(ground.margins) * ground.within_reach
        alike = np.isin(ground.ids, [other for one in ground.ids[named] for other in ground.named_with[one]])
        kin = np.select([named, ground.shown, alike], [1, 0.03, ALIKE], share * near)
        aimed = kin if named.any() else 0.25 * near
        general = near * np.tile(np.where(labels, 2 - ASIDE, ASIDE), (len(LEANS), 1))
        self.reach = REACHES[:, :1, None] * aimed + REACHES[:, 1:2, None] * general
        # An edit most likely leans towards the label of the errors that it names.
        sides = normal(0.1 / len(labels) + (labels & named).sum(axis=1) / max(int(named.sum()), 1))
        self.prior = self.weights = (experience.prior()[:, :, None] * sides).ravel()
        self.news = np.ones_like(ground.margins)  # what its verdicts say about each margin
        changes = self._right(ground.margins)
        changes = (changes - changes[0]) * ground.worth
        self.gains: Floats = changes.sum(axis=1)
        # Taking a line out is no poor trade: the errors that it hid can be mended only once it is gone.
        breaking = 1 if edit.op == "replace" else experience.breaking_costs()
        surcharge = (1 - breaking) * changes.clip(max=0).sum(axis=1)
        self.earnings = self.gains - surcharge.clip(max=GOOD_TRADE)

    @property
    def values(self) -> Floats:
        """What the edit is worth under each hypothesis."""
        if self.deletes:  # it cannot be drafted again in other words, but must still be more than idle
            return self.gains - 2 * LINE_COSTS
        value = self.earnings - self.experience.line_costs()
        return np.asarray(np.where(value > 0, value, CAUTION * value))

    def _mixed(self, unreached: Floats, reached: Floats, cases: slice | list[int]) -> Floats:
        """A figure for each hypothesis and case, from one for each shift and one for being fixed."""
        reach, shifts = self.reach[..., cases], self.ground.shifts[:, cases]
        by_lean = np.take_along_axis(unreached, shifts, axis=0)
        return np.asarray(by_lean + reach * (reached - by_lean)).reshape(len(self.prior), -1)

    def _right(self, margins: Floats) -> Floats:
        return self._mixed(ANSWERS[1] @ margins.T, FIXED @ SAYS[1], slice(None))

    def _fits(self, margins: Floats) -> Floats:
        """How likely each verdict was under each hypothesis, given margins for the tried cases."""
        tried, said = list(self.results), list(map(int, self.results.values()))
        unreached = np.einsum("ism,im->si", ANSWERS[said], margins)
        return self._mixed(unreached, SAYS[said] @ FIXED * margins.sum(axis=1), tried)

    def _shares(self, weights: Floats, cases: list[int] | slice) -> tuple[Floats, Floats]:
        """Weights for each hypothesis and case, summed by the shift that the case gets, and where it is fixed."""
        weights = weights.reshape(len(REACHES), len(self.ground.shifts), -1)
        reached = weights * self.reach[..., cases]
        gets = self.ground.shifts[:, cases] == np.arange(len(MOVES))[:, None, None]
        return (gets * (weights - reached).sum(axis=0)).sum(axis=1), reached.sum(axis=(0, 1))

    def update(self, known: Floats) -> Floats:
        """Weigh the verdicts against the margins that all edits' verdicts imply. Returns those, revised."""
        others, tried = normal(known / self.news), list(self.results)
        said, fits = list(map(int, self.results.values())), self._fits(others[tried])
        fit = np.log(fits).sum(axis=1)
        self.weights = normal(self.prior * np.exp(fit - fit.max()))
        unreached, reached = self._shares(self.weights[:, None] / fits, tried)
        self.news[tried] = np.einsum("si,ism->im", unreached, ANSWERS[said])
        self.news[tried] += (reached * (SAYS[said] @ FIXED))[:, None]
        return normal(others * self.news)

    def after(self, known: Floats) -> Floats:
        """The margins under a prompt that has this edit."""
        others, tried = normal(known / self.news), list(self.results)
        weights = np.tile(self.weights[:, None], len(others))
        weights[:, tried] /= self._fits(others[tried])
        unreached, reached = self._shares(weights, slice(None))
        landed = (unreached[:, :, None] * (others @ MOVES)).sum(axis=0) + reached[:, None] * FIXED
        landed[tried] *= SAYS[list(map(int, self.results.values()))]
        return normal(landed)

    @property
    def gain(self) -> float:
        return round(float(self.weights @ self.gains), 9)

    @property
    def value(self) -> float:
        """Above zero if the edit is worth having."""
        return round(float(self.weights @ self.values), 9)

    @property
    def promising(self) -> bool:
        return self.value > 0 or (bool(self.results) and self.gain > 3 * LINE_COSTS)

    @property
    def leans(self) -> float:
        """The probability that the edit pushes many cases towards one label."""
        by_lean = self.weights.reshape(len(REACHES), len(LEANS), -1).sum(axis=(0, 2))
        return float(by_lean[LEANS.max(axis=1) > 1].sum())

    def likeliest(self, count: int) -> list[int]:
        """The errors that it is most likely to fix."""
        chances = self.reach.sum(axis=(0, 1)) * (0.1 + self.ground.wrong)
        return list(np.argsort(-chances.round(9), kind="stable")[:count].tolist())

    def doubt(self, known: Floats) -> tuple[float, Floats]:
        """The value at stake if the edit were decided now, and the share of the doubt that each case would settle.
        For a case that it has judged, that is what a verdict under an idle edit would settle."""
        values = self.values
        sides = (self.weights * values * [values > 0, values <= 0]).clip(-1, 1)
        stakes = np.abs(sides.sum(axis=1))
        if stakes.min() < 1e-6:
            return 0, np.zeros(len(known))
        others, tried = normal(known / self.news), list(self.results)
        right = self._right(others)
        right[:, tried] = self._fits(others[tried] * ANSWERS[1, STILL]) / self._fits(others[tried])
        helps, harms = normal(sides) @ right
        middle = (helps + harms) / 2
        return float(stakes.min()), ((helps - harms) ** 2 / (4 * middle * (1 - middle))).round(9)
