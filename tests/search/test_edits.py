import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import Search
from optimizer.records import Edit, Rejection
from optimizer.search.checks import Checks
from optimizer.search.copying import Originality
from optimizer.search.lines import Unfit, apply, numbered, parse
from optimizer.search.patch import edit_budget
from optimizer.search.proposers.protocol import read_draft

PROMPT = Prompt(
    "You grade a reply.\nBe fair.\n{# frozen #}\nRate it from 1 to 5.\nBe fair.\n{# /frozen #}\n"
    "{# slow-update #}\nWeigh facts first.\n{# /slow-update #}\n{# a\nnote #}\n"
    + "Each sentence of this long paragraph can be edited. " * 4
    + "So can this one.\nReply:\n{{ answer }}\nThank you."
)
CASES = [
    "Dear Maria Gonzalez, your parcel will arrive on Tuesday before noon at the depot. Order 5512349 is safe.",
    "张伟先生您好，您的包裹将在星期二中午之前送到仓库。",
    "We told Okonkwo about it.",
    *(f"The reply promises a date, number {i}." for i in range(40)),
]
PIECES = [
    "{{ x }}",
    "{#",
    "#}",
    "{%",
    "{",
    "}",
    "\\frac{{1}}{{2}}",
    "{# /frozen #}",
    "\n",
    " ",
    "Go on. ",
    "好。",
    "word",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=8).map("".join)
drafts = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["append", "insert_after", "replace", "delete"]),
        "line": st.integers(0, 18),
        "text": texts,
    }
)


@pytest.fixture(scope="module")
def checked(spec):
    checks = Checks(spec(labels=[1, 2, 3, 4, 5], ordered=True), PROMPT, Originality(CASES, PROMPT.text))
    for case in CASES[:4]:
        checks.originality.show(case, case)

    def edited(draft, prompt=PROMPT, rejected=()):
        edit = draft if isinstance(draft, Edit) else read_draft(draft, numbered(prompt))
        checks.check(edit, prompt, rejected, [])
        return apply(prompt, [edit])

    return edited


def guarded(prompt):
    return [(line.source, line.kind) for line in parse(prompt.text) if line.kind != "free"]


@given(st.lists(drafts, max_size=6))
def test_no_edit_changes_a_frozen_or_protected_line_and_text_reaches_the_judge_literally(checked, edits):
    prompt = PROMPT
    for draft in edits:
        with contextlib.suppress(Unfit):
            prompt = checked(draft, prompt)
            assert draft["op"] == "delete" or draft["text"].strip() in prompt.render({"answer": "x"})
    assert guarded(prompt) == guarded(PROMPT)
    assert prompt.fields == ("answer",)


@given(texts)
def test_a_slow_update_changes_only_its_own_section(checked, text):
    with contextlib.suppress(Unfit):
        prompt = checked(Edit(op="slow_update", text=text.strip()))
        assert text.strip() in prompt.render({"answer": "x"})
        assert prompt.text.partition("{# slow-update #}")[0] == PROMPT.text.partition("{# slow-update #}")[0]
        assert (
            prompt.text.partition("{# /slow-update #}")[2] == PROMPT.text.partition("{# /slow-update #}")[2]
        )
        assert [one for one in guarded(prompt) if one[1] != "slow"] == [
            o for o in guarded(PROMPT) if o[1] != "slow"
        ]


@given(texts)
def test_the_lines_join_to_the_template(text):
    assert "".join(line.source + line.end for line in parse(PROMPT.text + text)) == PROMPT.text + text


def test_append_lands_after_the_last_instruction_and_a_long_paragraph_is_edited_by_the_sentence(checked):
    assert "So can this one.\nNew rule.\nReply:\n" in checked({"op": "append", "text": "New rule."}).text
    assert "can be edited.\nReply:\n" in checked({"op": "delete", "line": 12}).text


@pytest.mark.parametrize(
    ("draft", "why"),
    [
        ({"op": "delete", "line": 4}, "is frozen"),
        ({"op": "replace", "line": 5, "text": "x"}, "is protected"),
        ({"op": "delete", "line": 14}, "is frozen"),
        ({"op": "insert_after", "line": 99, "text": "x"}, "names no line"),
        ({"op": "rewrite", "text": "x"}, "not of the asked shape"),
        ({"op": "append", "text": "{# slow-update #}"}, "section marker"),
        ({"op": "append", "text": "Score the reply from 1 to 10."}, "changes the scale"),
        ({"op": "append", "text": "Please be fair!"}, "repeats a line"),
        ({"op": "append", "text": "x" * 401}, "longer than 400"),
        ({"op": "append", "text": "Fail any reply to Maria Gonzalez."}, "copies case text"),
        ({"op": "append", "text": "Okonkwo is always right."}, "copies case text"),
        (
            {"op": "append", "text": "If it says the parcel will arrive on Tuesday before noon, give 1."},
            "copies",
        ),
        ({"op": "append", "text": "Order 5512349 is special."}, "copies case text"),
        ({"op": "append", "text": "提到张伟的回复不合格。"}, "copies case text"),
        ({"op": "append", "text": "如果说包裹将在星期二中午之前送到，就不合格。"}, "copies case text"),
    ],
)
def test_a_bad_edit_is_refused_with_its_reason(checked, draft, why):
    with pytest.raises(Unfit, match=why):
        checked(draft)


@pytest.mark.parametrize("text", ["If the reply promises a date, give 1.", "承诺具体送达日期的回复不合格。"])
def test_a_general_rule_passes(checked, text):
    assert text in checked({"op": "append", "text": text}).text


def test_a_rejected_edit_is_banned_but_not_its_opposite_or_the_parts_of_a_patch(checked):
    edit, other = (
        Edit(op="append", text="A promised refund is a failure."),
        Edit(op="append", text="Look twice."),
    )
    alone, together = (Rejection(edits=edits, stage="gate", why="") for edits in ((edit,), (edit, other)))
    with pytest.raises(Unfit, match="already rejected"):
        checked({"op": "append", "text": "Promised refunds are always failures"}, rejected=[alone])
    assert checked({"op": "append", "text": "A promised refund is not a failure."}, rejected=[alone])
    assert checked(edit, rejected=[together])


def test_appending_for_ever_stops_at_the_size_limit(checked):
    prompt = PROMPT
    with pytest.raises(Unfit, match="limit of"):
        for step in range(50):
            prompt = checked({"op": "append", "text": f"Rule {step} " + "x" * 300}, prompt)
    with pytest.raises(Unfit, match="limit of"):
        checked(Edit(op="slow_update", text="y" * 700), prompt)
    assert len(prompt.text) <= len(PROMPT.text) + 4000


@pytest.mark.parametrize(
    ("schedule", "budgets"), [("cosine", [4, 4, 3, 2]), ("linear", [4, 3, 3, 2]), ("constant", [4] * 4)]
)
def test_the_edit_budget_shrinks(schedule, budgets):
    assert [
        edit_budget(Search(schedule=schedule, epochs=8, steps_per_epoch=5), step) for step in (0, 11, 20, 39)
    ] == budgets
