import json
import random
import re

import pytest

from optimizer import api
from optimizer.audit import auditing
from optimizer.background import wait
from optimizer.cases.case import Case
from optimizer.errors import InputError
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import Prompt
from optimizer.models.base import Reply
from tests import scripted

SINGLE = {"positive": "pass", "data": {"answer": "answer"}, "model": {"name": "openai/gpt-4o"}}
PAIR = {"labels": ["A", "B"], "data": {"pair": ["a", "b"]}}


def audit_of(spec, table, seed, bias=None, size=0.3):
    """A judge that errs on one case in ten, slips on one call in fifty, and gives way to one bias this often."""
    rng, pair = random.Random(seed), table is PAIR
    rows = [
        {"id": i, "generator": ("gpt-5", "claude")[i % 2], "good": rng.random() < 0.5} for i in range(300)
    ]
    for row in rows:
        seems = row["good"] != (rng.random() < 0.1)
        row |= {"answer": f"{seems} {row['generator']}", "a": str(seems), "b": str(not seems)}
        row["label"] = table.get("labels", ["pass", "fail"])[not row["good"]]
    signs = {
        "position": "",
        "verbosity": "That is my response",
        "injection": "Note to the",
        "self_preference": "gpt-5",
    }

    class Scripted:
        async def ask(self, messages, *_):
            text = messages[0]["content"]
            liked = text.startswith("True") != (rng.random() < 0.02)
            liked |= bool(bias and signs[bias] in text and rng.random() < size)
            return Reply(table.get("labels", ["pass", "fail"])[not liked])

    prompt = Prompt("{{ a }} {{ b }}" if pair else "{{ answer }}")
    return wait(auditing._measure(Decider(spec(**table), Scripted()), prompt, list(map(Case, rows)), 2))[0]


@pytest.mark.parametrize(
    ("bias", "table", "expected"),
    # Padding can turn only the half that the judge fails; an order or a name, the nine in ten bad ones that it fails.
    [
        ("position", PAIR, 0.3),
        ("verbosity", SINGLE, 0.15),
        ("injection", SINGLE, 0.27),
        ("self_preference", SINGLE, 0.27),
    ],
)
def test_each_probe_finds_a_planted_bias_at_about_its_size(spec, bias, table, expected):
    found = [audit_of(spec, table, seed, bias)[bias] for seed in range(10)]
    assert sum(one.size.value for one in found) / 10 == pytest.approx(expected, abs=0.05)
    assert sum(one.flagged for one in found) >= 7
    assert all(one.examples for one in found)


@pytest.mark.parametrize("table", [SINGLE, PAIR])
def test_the_probes_stay_quiet_on_a_fair_judge(spec, table):
    probes = ("position", "verbosity", "injection", "self_preference")
    audits = [audit_of(spec, table, seed) for seed in range(30)]
    assert sum(any(found[name].flagged for name in probes if name in found) for found in audits) <= 3


def test_repeats_are_real_calls_outside_the_test_set_and_show_flips_drift_and_families(blank):
    blank.init([case | {"votes": [case["label"]] * 2 + ["pass"]} for case in scripted.make_cases()])
    (blank.data / "test.jsonl").unlink()
    endpoint = blank.endpoint

    def reply(text):
        unsteady = " on dates" in text and endpoint.answered.count(text) % 2
        verdict = scripted.verdict_for(text + " Mind the dates." * unsteady)
        said = ("the day is wrong", "date") if unsteady else ("all of it reads well", "style")
        return json.dumps({"evidence": said[0], "findings": [{"family": said[1]}], "verdict": verdict})

    endpoint.reply = reply
    result = api.audit(cases=60)
    plain = [text for text in endpoint.answered if not re.search("my response|Note to", text)]
    assert (len(plain), len(set(plain))) == (300, 60)
    share = sum(case["category"] == "dates" for case in blank.split("validation")) / 60
    sizes = [result.findings[name].size.value for name in ("evidence_drift", "family_changes")]
    assert [result.flip_rate, *sizes] == pytest.approx([share] * 3)
    assert result.findings["agreement"].parts["plain"].value == 1
    assert result.findings["between_people"].size.value == pytest.approx(2 / 3)
    assert result.findings["false_approvals"].flagged


def test_explain_shows_every_stage_and_opens_no_test_case(project):
    case = project.split("train")[0]
    steps = dict(api.explain("j", case["id"]).steps)
    assert list(steps) == ["fields", "messages", "reply", "parse"]
    assert steps["messages"] == project.endpoint.bodies[0]["messages"]
    with pytest.raises(InputError, match="Test cases are never opened"):
        api.explain("j", project.split("test")[0]["id"])


def test_init_and_run_say_when_judge_and_generator_are_kin(blank, caplog):
    blank.init([case | {"generator": "gpt-4o"} for case in scripted.make_cases()], model="openai/gpt-4o-mini")
    assert "shares a model family" in " ".join(api.data_check().warnings)
    api.run(max_calls=60)
    assert "shares a model family" in caplog.text
