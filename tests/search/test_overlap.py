"""The gate works beside the next step."""

import re
import shutil
import time

import pytest

from optimizer import api
from optimizer.errors import Stopped
from tests import scripted


def is_validation(project):
    numbers = {case["id"].removeprefix("c") for case in project.split("validation")}
    return lambda text: re.search(r"note-(\d+)", text)[1] in numbers


def test_train_is_judged_during_a_gate_and_the_slower_of_the_two_does_not_matter(project):
    held_out = is_validation(project)

    def story(slow_gate):
        shutil.rmtree(project.root / "runs", ignore_errors=True)
        project.endpoint.answered.clear()
        project.endpoint.reply = lambda text: (
            time.sleep(0.3 * (held_out(text) == slow_gate)) or scripted.judge_reply(text)
        )
        status = api.run(max_calls=450, concurrency=64)
        return status.judge_calls, [(step.waiting, step.rejected, step.accepted) for step in api.log().steps]

    assert story(slow_gate=False) == story(slow_gate=True)
    first = next(step.accepted for step in api.log().steps if step.accepted)
    rules = [edit.text for edit in first.edits]
    sides = "".join(
        "tv"[held_out(text)] for text in project.endpoint.answered if re.findall(r"Mind.*", text) == rules
    )
    assert "vt" in sides.rstrip("t")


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
