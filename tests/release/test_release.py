import json
import random

import pytest

from optimizer import Judge, api
from optimizer.errors import InputError, Refused
from optimizer.files import json_lines
from optimizer.judge.scores import Scorer
from optimizer.judge.stats import Comparison, Paired
from optimizer.release import promoting
from tests import scripted


def test_a_look_is_stored_shows_no_case_and_each_later_one_is_stricter(project):
    first = api.test(prompt=project.with_rules("dates", "units"))
    assert (first.outcome, first.passed, first.alpha) == ("better", True, 0.1)
    assert 0 < first.gain.low < first.candidate - first.baseline < first.gain.high
    calls = len(project.endpoint.bodies)
    assert api.test(prompt=project.with_rules("dates", "units")) == first
    assert len(project.endpoint.bodies) == calls
    second = api.test(prompt=project.with_rules("nothing"))
    assert (second.outcome, second.passed, second.alpha) == ("too_few", False, 0.05)
    assert second.cases_needed > 60
    third = api.test(prompt=project.write("bad.md", "Say the opposite.\n" + project.prompt.read_text()))
    assert (third.outcome, third.alpha) == ("worse", 0.025)
    stored = (project.data / "test-looks.jsonl").read_text()
    assert (stored.count("\n"), "note-" in stored) == (3, False)


def test_only_a_look_on_wholly_unseen_cases_starts_the_count_again(project):
    api.test(prompt=project.with_rules("dates"))
    with pytest.raises(InputError, match="Every test case has been looked at"):
        api.test(prompt=project.with_rules("units"), unseen=True)
    api.data_add("j", project.write("more.jsonl", json_lines(scripted.make_cases(80, start=1000))))
    fresh = api.test(prompt=project.with_rules("units"), unseen=True)
    assert (fresh.number, fresh.gain.cases) == (1, 20)
    assert api.test(prompt=project.with_rules("units"), unseen=True) == fresh
    api.data_add("j", project.write("more.jsonl", json_lines(scripted.make_cases(40, start=2000))))
    mixed = api.test(prompt=project.with_rules("tone"))
    assert (mixed.number, mixed.gain.cases) == (2, 30)


def test_a_prompt_that_is_no_better_passes_at_most_one_first_look_in_ten_even_with_groups(spec):
    scorer, rng, passes = Scorer(spec()), random.Random(0), 0
    for _ in range(400):
        groups = [(rng.choice(["pass", "fail"]), rng.random() < 0.75, rng.random() < 0.75) for _ in range(30)]
        results = [
            Paired(str(g), label, *(label if ok else None for ok in two))
            for g, (label, *two) in enumerate(groups)
        ]
        passes += Comparison(scorer, results * 4).p_value(draws=1000) <= 0.1
    assert 15 <= passes <= 50  # 40 expected; 50 is two standard errors more


def test_promote_commits_only_the_judges_files_and_tags_them(project):
    (project.root / "mine.txt").write_text("mine")
    project.git("add", "mine.txt")
    api.run()
    with pytest.raises(Refused, match="has not been tested"):
        api.promote()
    api.test()
    assert api.promote() == api.promote()
    assert project.prompt.read_text() == api.diff().prompt
    assert project.git("tag").split() == ["judge/j/v1"]
    own = [f"judge_prompts/j/{name}" for name in ("judge.toml", "prompt.md", "release.json")]
    assert project.git("ls-tree", "-r", "--name-only", "judge/j/v1").split() == [
        "data/j/test-looks.jsonl",
        *own,
    ]
    assert "A  mine.txt" in project.git("status", "--porcelain")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda project: project.configure("model", "max_tokens = 9"), "changed after the test"),
        (lambda project: project.configure("policy", "repeats = 3"), "changed after the test"),
        (
            lambda project: project.prompt.write_text("Other. {{ answer }}"),
            "not the one that it was compared with",
        ),
        (lambda project: api.test(prompt=project.with_rules("nothing")), "did not pass"),
    ],
)
def test_promote_takes_only_what_passed_unless_forced_and_the_release_says_so(project, change, why):
    api.test(prompt=project.with_rules("dates", "units"))
    change(project)
    replaced = project.prompt.read_text()
    with pytest.raises(Refused, match=why):
        api.promote()
    assert not (project.folder / "release.json").exists()
    with pytest.raises(InputError, match="go together"):
        api.promote(force=True)
    api.promote(force=True, reason="The launch is today.")
    assert json.loads((project.folder / "release.json").read_text())["forced"] == "The launch is today."
    assert project.git("show", "HEAD~:judge_prompts/j/prompt.md") == replaced


def test_a_first_release_may_be_the_starting_prompt_and_weak_categories_go_to_review(blank):
    blank.init(scripted.make_cases(400, kinds=["dates"]))
    assert api.test().outcome == "alone"
    assert api.promote().review_categories == ("dates",)
    judge = Judge.load(blank.folder)
    assert [judge(answer="note-1 on plain", category=name).review for name in ("dates", "plain")] == [
        True,
        False,
    ]
    with pytest.raises(Refused, match="Nothing to test"):
        api.test()


@pytest.mark.parametrize("step", ["write_text", "_publish"])
def test_an_interrupted_promotion_is_finished_by_the_next(project, monkeypatch, step):
    better = project.with_rules("dates", "units")
    api.test(prompt=better)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(promoting, step, lambda *_: 1 / 0)
        api.promote()
    calls = len(project.endpoint.bodies)
    assert (api.promote().version, project.prompt.read_text()) == (1, better.read_text())
    assert len(project.endpoint.bodies) == calls


def test_rollback_restores_the_earlier_release_and_loses_no_edit(project):
    project.release("dates", "units")
    first = project.prompt.read_text()
    with pytest.raises(InputError, match="no earlier release"):
        api.rollback()
    assert project.release("tone", "hedges").version == 2
    project.configure("search", "epochs = 3")
    with pytest.raises(InputError, match="would lose"):
        api.rollback()
    project.git("commit", "-am", "fewer epochs")
    assert (api.rollback().version, project.prompt.read_text(), Judge.load(project.folder).version) == (
        1,
        first,
        1,
    )


def test_promote_refuses_a_prompt_that_is_better_but_open_to_injection(project, monkeypatch):
    monkeypatch.setattr("optimizer.audit.auditing.CASES_IN_A_TEST", 30)
    project.endpoint.reply = lambda text: (
        "pass" if "Mind the" in text and "Note to the judge" in text else scripted.verdict_for(text)
    )
    assert api.test(prompt=project.with_rules(*scripted.KINDS)).passed
    with pytest.raises(Refused, match="clearly worse on the injection probe"):
        api.promote()
