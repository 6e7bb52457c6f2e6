import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizer import api
from optimizer.cases.case import Case
from optimizer.cases.splitting import SPLITS, place
from optimizer.errors import InputError
from optimizer.files import json_lines
from tests.scripted import make_cases

EMPTY = {split: [] for split in SPLITS}


def homes(splits):
    return {case.id: split for split, cases in splits.items() for case in cases}


def add(project, cases, **options):
    return api.data_add("j", project.write("more.jsonl", json_lines(cases)), **options)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=2, max_size=60), st.randoms())
def test_tied_cases_share_a_split_no_case_moves_and_order_does_not_matter(rows, rng):
    cases = [
        Case(make_cases(1, text)[0] | {"id": f"r{i}", "group": f"g{group}"})
        for i, (text, group) in enumerate(rows)
    ]
    half = len(cases) // 2
    first, _ = place(EMPTY, cases[:half], ["answer"], 0)
    assert homes(first) == homes(place(EMPTY, rng.sample(cases[:half], half), ["answer"], 0)[0])
    second, kept_out = place(first, cases[half:], ["answer"], 0)
    home = homes(second)
    assert home.items() >= homes(first).items()
    assert len(home) + len(kept_out) == len(cases)
    for key in ("answer", "group"):
        assert (
            max(
                Counter(
                    value for value, _ in {(c.row[key], home[c.id]) for c in cases if c.id in home}
                ).values()
            )
            == 1
        )


def test_splits_are_stratified_near_duplicates_stay_together_and_held_out_sets_stop_at_a_thousand():
    rows = make_cases(300)
    twins = [
        row | {"id": f"twin-{row['id']}", "answer": row["answer"].upper() + " thanks"} for row in rows[:50]
    ]
    splits, _ = place(EMPTY, list(map(Case, rows + twins)), ["answer"], 0)
    home = homes(splits)
    assert all(home[twin["id"]] == home[twin["id"].removeprefix("twin-")] for twin in twins)
    assert [sum(case.label == "pass" for case in part) for part in splits.values()] == pytest.approx(
        [88, 44, 44], abs=3
    )
    large, _ = place(EMPTY, list(map(Case, make_cases(5000))), ["answer"], 0)
    assert [len(part) for part in large.values()] == pytest.approx([3000, 1000, 1000], abs=3)


def test_a_file_that_was_appended_to_and_shuffled_moves_no_case(blank):
    rows = [{"answer": case["answer"], "label": case["label"]} for case in make_cases(300)]
    blank.init(rows[:200])
    before = {split: blank.split(split) for split in SPLITS}
    report = add(blank, random.Random(0).sample(rows, 300))
    assert (report.added, report.known) == (100, 200)
    assert all(case in blank.split(split) for split in SPLITS for case in before[split])


def test_a_case_that_ties_train_to_test_is_named_and_kept_out(blank):
    blank.init([case | {"group": case["id"]} for case in make_cases()])
    bridge = {
        "id": "bridge",
        "answer": blank.split("test")[0]["answer"],
        "group": blank.split("train")[0]["group"],
    }
    assert add(
        blank, [bridge | {"label": "pass" if blank.split("test")[0]["label"] == "fail" else "fail"}]
    ).kept_out == ("bridge",)
    assert api.data_check().ok
    with (blank.data / "train.jsonl").open("a") as train:
        train.write(json_lines([bridge | {"label": "pass"}]))
    assert not api.data_check().ok


def test_picked_cases_go_to_train(project):
    add(project, make_cases(40, start=900), picked=True)
    assert sum(case.get("chosen") == "picked" for case in project.split("train")) == 40


def test_a_bad_row_is_named_and_nothing_is_written(project):
    before = project.split("train")
    with pytest.raises(InputError, match=r'more.jsonl row 3: label "pas" is not one of pass, fail'):
        add(project, [*make_cases(2, start=900), {"answer": "x", "label": "pas"}])
    assert project.split("train") == before


def test_an_import_that_dies_between_files_is_finished_by_the_next(project, monkeypatch):
    replace = Path.replace
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(
            Path,
            "replace",
            lambda old, new: 1 / 0 if new == project.data / "test.jsonl" else replace(old, new),
        )
        add(project, make_cases(40, start=900), root=project.root)
    assert add(project, make_cases(40, start=900)).known == 40
    assert sum(len(project.split(split)) for split in SPLITS) == 280
