import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer.background import wait
from optimizer.cases.case import Case
from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.scores import EPSILON, Scorer
from optimizer.judge.stats import Paired
from optimizer.search.gate import Gate, best_possible, decide

LABELS = ["1", "2", "3"]
SCORES = ["balanced", "agreement", "kappa", "weighted_kappa", "macro_f1", "cost"]
verdicts = st.sampled_from([*LABELS, None])


def paired(fixed, broken, group=None):
    rows = [("fail", "pass")] * fixed + [("pass", "fail")] * broken + [("pass", "pass")] * 40
    return [Paired(group or str(i), "pass", *row) for i, row in enumerate(rows)]


@pytest.mark.parametrize("score", SCORES)
@given(
    rows=st.lists(st.tuples(st.sampled_from(LABELS), verdicts), min_size=1, max_size=14),
    cut=st.integers(0, 14),
)
def test_no_ending_beats_the_bound_so_an_early_stop_agrees_with_a_full_pass(spec, score, rows, cut):
    scorer = Scorer(spec(labels=LABELS, score=score, costs={"1": {"3": 9, "2": 0}}))
    cases = [Case({"id": i, "label": label}) for i, (label, _) in enumerate(rows)]
    judged, final = {str(i): verdict for i, (_, verdict) in enumerate(rows)}, scorer.score(scorer.table(rows))
    assert best_possible(scorer, cases, dict(list(judged.items())[:cut])) >= final - EPSILON
    assert best_possible(scorer, cases, judged) == pytest.approx(final)


@pytest.mark.parametrize("score", SCORES)
def test_the_race_stops_losers_early_and_never_a_winner(spec, score):
    scorer, rng, stopped = Scorer(spec(labels=LABELS, score=score)), random.Random(0), 0
    cases = [Case({"id": i, "label": LABELS[i % 3]}) for i in range(120)]
    for _ in range(20):
        said = {
            text: {c.id: c.label if rng.random() < 0.7 else rng.choice(LABELS) for c in cases}
            for text in "ab"
        }

        class Stored:
            async def beside(self, work, said=said):
                return [Verdict(said[prompt.text][case.id]) for prompt, case in work]

        gate = Gate(Stored(), scorer, Prompt("a"), cases, 0)
        wait(gate.baseline())
        before, after = (
            scorer.score(scorer.table((c.label, said[text][c.id]) for c in cases)) for text in "ab"
        )
        early = len(wait(gate._race(Prompt("b"), before))) < len(cases)
        assert not (early and after > before + EPSILON)
        stopped += early
    assert stopped


def test_a_tie_and_a_gain_within_noise_are_rejected_and_a_clear_gain_is_accepted(spec):
    scorer = Scorer(spec(score="agreement"))
    assert not decide(scorer, paired(3, 3), alpha=1).accepted
    assert decide(scorer, paired(5, 3), alpha=0.05).in_doubt
    assert decide(scorer, paired(9, 1), alpha=0.05).accepted
    assert not decide(scorer, paired(9, 1, group="one"), alpha=0.05).accepted


def test_pooled_cases_can_settle_doubt_but_not_make_up_for_validation(spec):
    scorer, pooled = (
        Scorer(spec(score="agreement")),
        [one._replace(group=f"t{one.group}") for one in paired(12, 0)],
    )
    assert decide(scorer, paired(3, 1), 0.05, pooled).accepted
    assert not decide(scorer, paired(2, 2), 0.05, pooled).accepted
