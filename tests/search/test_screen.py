import math
from types import SimpleNamespace

import pytest

from optimizer.background import wait
from optimizer.cases.case import Case
from optimizer.judge.deciding import Verdict
from optimizer.judge.prompt import Prompt
from optimizer.judge.scores import Scorer
from optimizer.records import Edit
from optimizer.search.effects import LINE_COSTS, Belief, Ground
from optimizer.search.judging import ROUND, Judging
from optimizer.search.screen import Screen
from optimizer.search.train import Train

PROMPT, GATE_COST = Prompt("Judge it.\n{{ id }}\n"), 100
KIND, FRAGILE, HOPELESS = range(0, 20, 2), range(20, 28, 2), range(31, 51, 2)


def is_right(prompt, number):
    """Even cases pass. Any edit fixes the fragile ones, and the lean also approves a third of the bad cases."""
    if number in HOPELESS or ("lean" in prompt and number % 6 == 1):
        return False
    if number in KIND:
        return "rule" in prompt or "lean" in prompt
    return number not in FRAGILE or prompt != PROMPT.text


class Decider:
    async def decide(self, prompt, row):
        passes = is_right(prompt.text, row["id"]) != row["id"] % 2
        return Verdict("pass" if passes else "fail", calls=1)


def edit(text="idle", fixes=KIND):
    return Edit(op="append", text=text, fixes=tuple(map(str, fixes)))


@pytest.fixture
def race(spec):
    def run(*texts, max_calls=10_000):
        cases = [Case({"id": i, "label": "fail" if i % 2 else "pass"}) for i in range(160)]
        judging = Judging(Decider(), SimpleNamespace(calls=0, ends=math.inf), max_calls)
        train = Train(cases, 0, 0, judging)
        wait(train.judge(PROMPT, cases, 0))
        edits = [edit(text) for text in texts]
        errors = {one.case.id for one in train.seen.values() if one.wrong}
        screen = Screen(train, Scorer(spec()), GATE_COST)
        trials = wait(screen.race(PROMPT, edits, errors))
        return SimpleNamespace(screen=screen, trials=trials, calls=judging.calls - len(cases))

    return run


def passed(result):
    return [trial.edit.text for trial in result.trials if trial.passed]


def test_a_rule_passes_and_a_lean_that_fixes_the_same_errors_does_not(race):
    result = race("lean", "rule")
    assert passed(result) == ["rule"]
    assert result.calls < GATE_COST


def test_errors_that_idle_edits_fix_too_earn_less_credit(race):
    screen = race().screen

    def gain(idle_edits):
        ground = Ground(screen.train, screen.scorer, list(map(str, [*KIND, *FRAGILE, *HOPELESS])))
        at = {int(case_id): i for i, case_id in enumerate(ground.ids)}
        beliefs = [
            Belief(ground, edit(fixes=named), screen.experience)
            for named in [FRAGILE] + [HOPELESS] * idle_edits
        ]
        for belief in beliefs:
            belief.results = {at[number]: is_right("idle", number) for number in (*FRAGILE, *KIND, *HOPELESS)}
        known = ground.margins
        for belief in beliefs * 2:
            known = belief.update(known)
        return beliefs[0].gain

    assert gain(idle_edits=4) < gain(idle_edits=0) / 2


def test_an_edit_that_names_no_errors_is_tried_first_on_those_that_other_edits_have_not_failed_on(race):
    screen = race().screen
    for number in [*HOPELESS] * 5:
        screen.train.tally(screen.train.seen[str(number)].case, Verdict("pass"))
    ground = Ground(screen.train, screen.scorer, [])
    first = Belief(ground, edit(fixes=()), screen.experience).likeliest(len(KIND) + len(FRAGILE))
    assert {int(ground.ids[i]) for i in first} == {*KIND, *FRAGILE}


def test_the_screen_leaves_enough_calls_for_the_gate(race):
    assert race("lean", "rule", max_calls=160 + GATE_COST + 7).calls == 7


def test_the_errors_of_an_edit_that_is_dropped_are_shown_again(race):
    result = race("rule")

    def shown():
        return {int(one.case.id) for one in wait(train.find_errors(prompt, 0))[0]} & set(KIND)

    train, prompt = result.screen.train, result.trials[0].prompt
    result.screen.adopt(result.trials)
    assert shown() == set()
    result.screen.disown(result.trials[0])
    prompt = PROMPT
    assert shown() == set(KIND)


def test_a_trade_that_is_a_poor_buy_as_a_new_line_is_worth_a_deletion(race):
    screen = race().screen
    ground = Ground(screen.train, screen.scorer, list(map(str, KIND)))

    def tried_on_every_case(op):
        belief = Belief(ground, edit().model_copy(update={"op": op}), screen.experience)
        belief.results = {
            i: is_right("rule", int(number)) and int(number) % 16 != 1 for i, number in enumerate(ground.ids)
        }
        belief.update(ground.margins)
        return belief

    added, deleted = map(tried_on_every_case, ("append", "delete"))
    assert added.gain == deleted.gain
    assert added.value < 0 < deleted.value


def test_a_large_round_of_the_screen_is_cut_to_whole_rounds(race, monkeypatch):
    sizes, each = [], Judging.each
    monkeypatch.setattr(Judging, "each", lambda judging, work: sizes.append(len(work)) or each(judging, work))
    race(*(f"rule {i}" for i in range(9)))
    assert {size % ROUND for size in sizes[1:] if size >= ROUND} == {0}


def test_the_proposer_need_not_wait_while_likely_errors_are_judged_again(race):
    train, reworded = race().screen.train, Prompt("Please judge it.\n{{ id }}\n")
    errors, unsure = wait(train.find_errors(reworded, 0))
    assert {int(one.case.id) for one in errors} == {*KIND, *FRAGILE, *HOPELESS}
    assert unsure == [one.case for one in errors]
    assert not train.judging.known[reworded.hash]

    for one in errors:
        one.shown = 2
    errors, unsure = wait(train.find_errors(reworded, 0))
    assert ({int(one.case.id) for one in errors}, unsure) == ({*KIND, *HOPELESS}, [])


def test_errors_that_earlier_edits_named_together_count_as_one_kind(race):
    screen = race().screen

    def reach():
        ground = Ground(screen.train, screen.scorer, {"0", "31"})
        return Belief(ground, edit(fixes=[0]), screen.experience).reach[2, 0, ground.ids == "2"].item()

    alone = reach()
    wait(screen.race(PROMPT, [edit()], set(map(str, KIND))))
    assert alone < 0.5 < reach()


def test_an_error_that_an_edit_named_is_shown_again_before_one_that_was_passed_over(race):
    train = race().screen.train
    errors, _ = wait(train.find_errors(PROMPT, 0))
    for error in errors:
        error.shown += 1
    train.name_together({errors[-1].case.id})
    assert wait(train.find_errors(PROMPT, 0))[0][0] is errors[-1]


def test_a_line_costs_less_where_edits_break_nothing(race):
    assert race("rule").screen.experience.line_costs() < LINE_COSTS
    assert race("lean").screen.experience.line_costs() == LINE_COSTS
