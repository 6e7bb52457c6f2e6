import numpy as np
import pytest
from sklearn import metrics

from optimizer.judge.scores import Scorer
from optimizer.judge.stats import corrected_rate

LABELS = ["1", "2", "3", "4"]
ORACLES = {
    "balanced": metrics.balanced_accuracy_score,
    "agreement": metrics.accuracy_score,
    "kappa": metrics.cohen_kappa_score,
    "weighted_kappa": lambda *pair: metrics.cohen_kappa_score(*pair, labels=LABELS, weights="quadratic"),
    "macro_f1": lambda *pair: metrics.f1_score(*pair, average="macro"),
}


@pytest.mark.parametrize("score", ORACLES)
def test_scores_match_scikit_learn_and_an_unreadable_reply_counts_against(spec, score):
    rng, scorer = np.random.default_rng(0), Scorer(spec(labels=LABELS, score=score))
    labels = rng.choice(LABELS, 200, p=[0.5, 0.3, 0.1, 0.1])
    verdicts = np.where(rng.random(200) < 0.6, labels, rng.choice(LABELS, 200))
    pairs = list(zip(labels, verdicts, strict=True))
    assert scorer.score(scorer.table(pairs)) == pytest.approx(ORACLES[score](labels, verdicts))
    assert scorer.score(scorer.table([*pairs, *[("1", None)] * 9])) < scorer.score(scorer.table(pairs))


def test_a_cost_table_weighs_errors(spec):
    scorer = Scorer(spec(score="cost", costs={"fail": {"pass": 9}}))
    assert scorer.score(scorer.table([("fail", "pass"), ("pass", "pass")])) == pytest.approx(0.1)


@pytest.mark.parametrize(("truth", "on_good", "on_bad"), [(0.7, 0.9, 0.25), (0.3, 0.75, 0.05)])
def test_the_corrected_pass_rate_covers_the_truth_95_times_in_100(truth, on_good, on_bad):
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        approved = rng.binomial(500, truth * on_good + (1 - truth) * on_bad)
        rate = corrected_rate(approved, 500, (rng.binomial(80, on_good), 80), (rng.binomial(70, on_bad), 70))
        covered.append(rate.low <= truth <= rate.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
    assert corrected_rate(50, 100, (26, 50), (24, 50)) is None
