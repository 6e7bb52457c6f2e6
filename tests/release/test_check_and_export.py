import json
import random
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jinja2
import pytest

from optimizer import Judge, api
from optimizer.files import json_lines
from tests import scripted


@pytest.fixture
def released(project):
    project.release()
    project.endpoint.bodies.clear()
    return project


def test_check_passes_on_the_release_in_two_fresh_runs_and_fails_on_a_damaged_prompt(released):
    (released.data / "test.jsonl").unlink()
    assert (api.check().passed, api.check().runs, len(released.endpoint.bodies)) == (True, 2, 4 * 60)
    released.prompt.write_text(released.prompt.read_text().replace("Mind the dates.\nMind the units.\n", ""))
    result = api.check()
    assert not result.passed
    assert ElementTree.parse(result.junit).find("testcase[@name='validation']/failure") is not None
    assert "| validation | **fail** |" in Path(result.summary).read_text()
    assert (api.check(threshold=0.6).passed, api.check(threshold=0.95).passed) == (True, False)


def test_check_takes_the_majority_and_lets_noise_pass(released):
    bodies, rng = released.endpoint.bodies, random.Random(0)
    released.endpoint.reply = lambda text: (
        "pass" if len(bodies) <= 60 or rng.random() < 0.02 else scripted.verdict_for(text)
    )
    result = api.check()
    assert (result.passed, result.runs) == (True, 3)


def test_check_fails_on_one_golden_case(released):
    golden = scripted.make_cases(1, start=5000)
    api.data_add("j", released.write("golden.jsonl", json_lines(golden)), golden=True)
    assert api.check().passed
    released.endpoint.reply = lambda text: "pass" if "note-5000" in text else scripted.verdict_for(text)
    assert [item.name for item in api.check().items if not item.passed] == ["golden c5000"]


def test_the_offline_check_needs_no_call_or_ledger_and_names_what_differs(released):
    def failures():
        return [item.name for item in api.check(offline=True).items if not item.passed]

    shutil.rmtree(released.root / "runs")
    released.prompt.write_bytes(released.prompt.read_bytes().replace(b"\n", b"\r\n"))
    assert failures() == []
    released.configure("policy", "repeats = 3")
    assert failures() == ["policy"]
    released.prompt.write_text("{{ answer")
    assert failures() == ["template", "prompt", "policy"]
    assert not released.endpoint.bodies
    assert not list(released.root.rglob("*.sqlite"))


def test_exported_messages_are_the_ones_that_we_send_and_say_what_they_lack(released):
    case = {"answer": "note-3 on dates {{ 7*7 }}"}
    Judge.load(released.folder)(case)
    released.configure("policy", "repeats = 3")
    result = api.export(to="messages")
    template = json.loads(Path(result.folder, "messages.json").read_text())["messages"][0]["content"]
    assert (
        jinja2.Template(template, keep_trailing_newline=True).render(case) == released.endpoint.answered[-1]
    )
    assert "The policy's repeats." in result.not_carried


def test_the_promptfoo_assertion_always_says_whether_it_passes(released):
    folder = Path(api.export(to="promptfoo").folder)
    (folder / "promptfooconfig.yaml").write_text("my tests")
    api.export(to="promptfoo")
    assert (folder / "promptfooconfig.yaml").read_text() == "my tests"
    get_assert = runpy.run_path(str(folder / "judge_assertion.py"))["get_assert"]
    assert [get_assert(f"note-{n} on plain", {"vars": {}})["pass"] for n in (1, 2)] == [True, False]
    released.endpoint.reply = lambda text: '{"reason": "no verdict here"}'
    assert get_assert("note-1 on plain", {"vars": {}})["pass"] is False


def test_a_judge_is_a_dspy_metric(released):
    import dspy

    metric = Judge.load(released.folder).metric(answer="prediction.reply")
    examples = [dspy.Example(number=n).with_inputs("number") for n in (1, 2, 3, 5)]
    evaluate = dspy.Evaluate(devset=examples, metric=metric, num_threads=2)
    assert evaluate(lambda number: dspy.Prediction(reply=f"note-{number} on plain")).score == 75
