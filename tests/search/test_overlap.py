"""The gate works beside the next step."""

import re
import shutil
import time

import pytest

from optimizer import api
from optimizer.errors import Stopped
from optimizer.search.loop import Loop
from tests import scripted


def is_validation(project):
    numbers = {case["id"].removeprefix("c") for case in project.split("validation")}
    return lambda text: re.search(r"note-(\d+)", text)[1] in numbers


def test_the_next_step_is_drafted_during_a_gate_and_a_slow_gate_does_not_change_the_run(project):
    project.configure("search", "edit_budget = [2, 2]")
    held_out, overlapped = is_validation(project), []

    def after_the_next_draft(text):
        if held_out(text) and "Mind" in text:
            ends = time.monotonic() + 20
            while project.asked.read_text().count("\n") < 2 and time.monotonic() < ends:
                time.sleep(0.2)
            overlapped.append(time.monotonic() < ends)
        return scripted.judge_reply(text)

    def story(reply):
        shutil.rmtree(project.root / "runs", ignore_errors=True)
        project.endpoint.reply = reply
        status = api.run(max_calls=600, concurrency=128)
        return status.judge_calls, [(step.waiting, step.rejected, step.accepted) for step in api.log().steps]

    assert story(after_the_next_draft) == story(scripted.judge_reply)
    assert set(overlapped) == {True}


def test_a_patch_at_the_gate_is_kept_when_the_proposer_stops_the_run(blank, monkeypatch):
    monkeypatch.setattr("optimizer.search.drafting.JUNK_IN_A_ROW", 1)
    body = """
fixes = [error['id'] for error in request['errors'] if 'on dates' in error['fields']['answer']]
reply['edits'] = 3 if request['step'] else [{'op': 'append', 'text': 'Mind the dates.', 'fixes': fixes}]
"""
    blank.init(
        scripted.make_cases(kinds=["dates", "dates", "dates", "units"]), proposer=blank.propose_with(body)
    )
    blank.configure("search", "edit_budget = [1, 1]")
    held_out = is_validation(blank)
    blank.endpoint.reply = lambda text: (
        time.sleep(held_out(text) and "Mind" in text) or scripted.judge_reply(text)
    )
    with pytest.raises(Stopped, match="unusable"):
        api.run()
    assert "Mind the dates." in api.diff().prompt


def test_a_run_goes_on_when_the_gate_refuses_the_patch_that_left_no_train_error(blank):
    blank.init(scripted.make_cases(kinds=["dates"] * 3))
    blank.configure("search", "edit_budget = [1, 1]\npatience = 3")
    held_out = is_validation(blank)
    blank.endpoint.reply = lambda text: scripted.judge_reply(
        text.replace("Mind", "") if held_out(text) else text
    )
    status = api.run()
    assert (status.accepted, status.stop_reason) == (0, "no_gain")


@pytest.mark.parametrize(("max_calls", "beside_the_gate"), [(475, False), (600, True)])
def test_a_step_that_would_be_cut_short_waits_for_the_gate(project, monkeypatch, max_calls, beside_the_gate):
    project.configure("search", "edit_budget = [2, 2]")
    steps, edit_step = [], Loop._edit_step

    def watched(loop, *errors):
        steps.append(loop.gating is not None)
        return edit_step(loop, *errors)

    monkeypatch.setattr(Loop, "_edit_step", watched)
    assert api.run(max_calls=max_calls).accepted
    assert steps[1] == beside_the_gate
