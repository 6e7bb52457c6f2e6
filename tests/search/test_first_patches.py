"""A run's first patches are tested against noise as one."""

import itertools
from types import SimpleNamespace

import pytest

from optimizer import api
from optimizer.errors import Stopped
from optimizer.search import gate
from optimizer.search.journal import Journal
from optimizer.search.waiting import Waiting
from tests import scripted

KINDS = ["dates", "units", "tone"]
EACH_RULE = f"""
for kind in {KINDS}:
    if fixes := [error['id'] for error in request['errors'] if ' on ' + kind in error['fields']['answer']]:
        reply.setdefault('edits', []).append({{'op': 'append', 'text': f'Mind the {{kind}}.', 'fixes': fixes}})
"""


@pytest.fixture
def small_gains(blank, monkeypatch):
    """Three rules, each in a patch of its own, and each too slight to stand out."""
    monkeypatch.setattr("optimizer.search.running.MOST_RESERVED", 0)
    monkeypatch.setattr("optimizer.search.gate.FIRST_ALPHA", 0.001)
    monkeypatch.setattr("optimizer.search.waiting.STANDS_OUT", 1)
    blank.init(scripted.make_cases(kinds=KINDS), proposer=blank.propose_with(EACH_RULE))
    blank.configure("search", "edit_budget = [1, 1]\npatience = 4")
    return blank


def test_gains_that_stand_out_only_in_sum_are_committed_one_by_one(small_gains):
    status = api.run()
    accepted = [step.accepted for step in api.log().steps if step.accepted]
    assert [len(one.edits) for one in accepted] == [1, 1, 1]
    assert all(one.after > one.before and one.p_value > 0.001 >= one.joint_p_value for one in accepted)
    assert [one.before for one in accepted[1:]] == pytest.approx([one.after for one in accepted[:-1]])
    assert status.best == 1
    assert "for the first patches as one" in small_gains.git("log", status.branch).replace("\n    ", " ")
    assert status.judge_calls == len(set(small_gains.endpoint.answered))


def test_a_run_that_stops_between_two_first_patches_resumes_to_the_same_end(small_gains, monkeypatch):
    record = Journal.record

    def stop_after_one(journal, **facts):
        record(journal, **facts)
        if facts["accepted"]:
            raise Stopped("between two patches")

    with monkeypatch.context() as patched:
        patched.setattr(Journal, "record", stop_after_one)
        with pytest.raises(Stopped):
            api.run()
    assert api.status().accepted == 1
    status = api.run()
    assert (status.run, status.accepted, status.best) == (1, 3, 1)
    assert len(small_gains.git("rev-list", status.branch).split()) == 4
    assert len(small_gains.endpoint.answered) == len(set(small_gains.endpoint.answered))


def test_the_joint_test_is_on_record_when_its_first_patch_loses(small_gains, monkeypatch):
    decide, calls = gate.decide, itertools.count()
    lost = gate.Decision(False, "validation did not improve", 0)
    monkeypatch.setattr(gate, "decide", lambda *given: lost if next(calls) == 1 else decide(*given))
    api.run()
    steps = api.log().steps
    assert [one.why for step in steps for one in step.rejected if one.stage == "gate"] == [lost.why]
    assert next(step.accepted for step in steps if step.accepted).joint_p_value <= 0.001


def test_gains_that_do_not_stand_out_in_sum_change_nothing(small_gains, monkeypatch):
    monkeypatch.setattr("optimizer.search.gate.FIRST_ALPHA", 1e-9)
    assert api.run().accepted == 0
    (lost,) = (one for step in api.log().steps for one in step.rejected if one.stage == "gate")
    assert len(lost.edits) == 3
    assert "could be noise" in lost.why


def test_a_patch_that_adds_nothing_on_validation_does_not_pass_with_the_others(small_gains, monkeypatch):
    monkeypatch.setattr("optimizer.search.gate.FIRST_ALPHA", 0.025)
    held_out = [case["answer"] for case in small_gains.split("validation")]
    small_gains.endpoint.reply = lambda text: scripted.judge_reply(
        text.replace("Mind the tone.", "") if any(answer in text for answer in held_out) else text
    )
    api.run()
    accepted = [step.accepted for step in api.log().steps if step.accepted]
    assert {one.edits[0].text for one in accepted} == {"Mind the dates.", "Mind the units."}


def test_a_first_try_takes_more_edits_when_it_must_and_waits_for_growth_after_a_refusal():
    full, rest = SimpleNamespace(trials="abcd", gain=0.06), SimpleNamespace(trials="e", gain=0.03)

    def due(validation=150, verdicts=500, **state):
        return Waiting(validation, **state).due([full, rest], 4, verdicts, eager=True)

    assert due(validation=600) == [full]
    assert due() == [full, rest]
    assert due(validation=50) == due(verdicts=2500) == due(refused=0.08) == []
    assert due(validation=50, dry=6) == [full]


def test_a_full_patch_does_not_go_without_the_short_one_that_it_builds_on():
    parts = [SimpleNamespace(trials="a", gain=0.01), SimpleNamespace(trials="bc", gain=0.1)]
    assert Waiting(150, proven=True).due(parts, 2, 500, eager=True) == []
    assert Waiting(150, proven=True, waited=1).due(parts, 2, 500, eager=True) == parts
    assert Waiting(150, dry=1).due(parts, 2, 500, eager=True) == parts


def test_a_slight_gain_waits_longer_than_in_proportion():
    def steps_until_due(gain):
        waiting, queue = Waiting(150, proven=True), SimpleNamespace(trials="a", gain=gain)
        steps = 0
        while not waiting.due([queue], 4, 500, eager=True):
            waiting.after_step(queue, added=False)
            steps += 1
        return steps

    assert steps_until_due(0.0075) > 6 * steps_until_due(0.03)
