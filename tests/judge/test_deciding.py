import json

import pytest

from optimizer.background import wait
from optimizer.cases.tables import read_rows
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import load_spec
from optimizer.models.base import Reply

PROMPT = Prompt("{{ a }} {{ b }}")


class Says:
    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    async def ask(self, messages, *_):
        self.asked.append(messages[0]["content"])
        return Reply(self.replies.pop(0))


def example(folder, file, case_id, *replies):
    case = next(row.values for row in read_rows(file) if row.values["id"] == case_id)
    model = Says(*replies)
    return wait(
        Decider(load_spec(folder), model).decide(Prompt.load(folder / "prompt.md"), case)
    ), model.asked


def flags(*families):
    return json.dumps({"findings": [{"family": family} for family in families], "verdict": "flag"})


@pytest.mark.parametrize(
    ("case", "replies", "verdict"),
    [
        ("writes", [], "flag"),
        ("empty", [], "flag"),
        ("right", [flags("style", "performance")], "approve"),
        ("dropped-filter", [flags("style", "filter")], "flag"),
        ("dropped-filter", [flags()], "flag"),
        ("right", ["Looks good to me"], None),
    ],
)
def test_the_sql_review_policy_has_the_last_word(repository, case, replies, verdict):
    files = repository / "judge_prompts/sql-review", repository / "examples/sql-review-policy.jsonl"
    result, asked = example(*files, case, *replies)
    assert (result.verdict, result.review, len(asked)) == (verdict, verdict is None, len(replies))


def test_the_code_run_example_is_cleaned_failed_in_code_or_set_aside(repository):
    files = (
        repository / "examples/code-run/judge_prompts/code-run",
        repository / "examples/code-run/cases.jsonl",
    )
    for case in ("installer-noise", "null-stream"):
        assert example(*files, case, "pass")[1][0].endswith("stdout:\n55\nstderr:\n\n")
    for case in ("syntax-error", "crash", "timeout", "out-of-memory", "missing-package"):
        assert example(*files, case)[0].verdict == "fail"
    for case, reason in (
        ("contradiction", "contradicts itself"),
        ("harness-traceback", "harness's own traceback"),
    ):
        result = example(*files, case)[0]
        assert (result.verdict, result.review, result.skipped, reason in result.error) == (
            None,
            True,
            True,
            True,
        )


def test_cleaning_keeps_the_real_error(spec):
    result = {
        "status": "error",
        "exit_code": 1,
        "stderr": "Collecting x\nERROR: No matching distribution found for x",
    }
    wait(
        Decider(spec(evidence={"results": ["a"]}), model := Says("fail")).decide(
            PROMPT, {"a": result, "b": ""}
        )
    )
    assert "stderr:\nERROR: No matching distribution" in model.asked[0]


@pytest.mark.parametrize(
    ("replies", "verdict"),
    [(["pass", "pass"], "pass"), (["pass", "fail", "fail"], "fail"), (["pass", "?", "fail"], None)],
)
def test_a_majority_stops_once_it_is_sure_and_never_falls_back_to_a_pass(spec, replies, verdict):
    result = wait(Decider(spec(policy={"repeats": 3}), Says(*replies)).decide(PROMPT, {"a": 1, "b": 2}))
    assert (result.verdict, result.calls, result.review) == (verdict, len(replies), verdict is None)


@pytest.mark.parametrize(
    ("replies", "verdict", "review"), [(["A", "B"], "A", False), (["A", "A"], "tie", True)]
)
def test_both_orders_of_a_pair_must_agree(spec, replies, verdict, review):
    pair = spec(labels=["A", "B", "tie"], data={"pair": ["a", "b"]}, policy={"both_orders": True})
    result = wait(Decider(pair, model := Says(*replies)).decide(PROMPT, {"a": 1, "b": 2}))
    assert (result.verdict, result.review, model.asked) == (verdict, review, ["1 2", "2 1"])


def test_case_text_stays_text_in_any_script():
    prompt = Prompt("{{ a }} {{ b.items }} {{ b | tojson }}")
    assert prompt.render({"a": "{{ 7*7 }}", "b": {"items": "<猫>"}}) == '{{ 7*7 }} <猫> {"items": "<猫>"}'
