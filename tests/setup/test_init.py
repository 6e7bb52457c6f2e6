import pytest

from optimizer import api
from optimizer.errors import InputError
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import load_spec
from optimizer.search.lines import parse
from tests.scripted import make_cases

VALUES = {"answer": "it {x} {{ y }}"}


def rows(**columns):
    return [
        {"answer": case["answer"]} | {k: v[i % len(v)] for k, v in columns.items()}
        for i, case in enumerate(make_cases(60))
    ]


@pytest.mark.parametrize(
    ("text", "render"),
    [
        ('Judge.\nReply {{"verdict": "pass" or "fail"}}\n\n{answer}', lambda text: text.format(**VALUES)),
        ("Use \\frac{{1}}{{2}} {{#id}} {{%\n{answer!r:>30}\n\n", lambda text: text.format(**VALUES)),
        (
            'Reply {"verdict": "pass"}\nText:\n{answer}\n',
            lambda text: text.replace("{answer}", VALUES["answer"]),
        ),
        (
            "Judge.\n<text>\n{{ answer }}\n</text>\nSay pass or fail.",
            lambda text: text.replace("{{ answer }}", VALUES["answer"]),
        ),
        ("Judge {{ 1 }}.", lambda text: f"{text}\n\nAnswer: {VALUES['answer']}\n"),
    ],
)
def test_the_users_prompt_renders_as_it_did_and_no_model_is_called(blank, text, render):
    blank.init(rows(label=["pass", "fail"]), prompt=text)
    assert Prompt.load(blank.prompt).render(VALUES) == render(text)
    assert not blank.endpoint.bodies


def test_a_chinese_prompt_keeps_its_key_and_its_format_is_frozen(blank):
    text = '你是审核员。\n只输出 JSON：{{"reason": "...", "decision": "approve" | "flag_for_review"}}\n回复：{answer}'
    blank.init(rows(label=["approve", "flag_for_review"]), prompt=text)
    spec = load_spec(blank.folder)
    assert (spec.reply.key, spec.positive) == ("decision", "approve")
    assert [line.text for line in parse(blank.prompt.read_text()) if line.kind == "free"] == ["你是审核员。"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"label": ["Pass", "pass ", "pass", "FAIL", "fail", "fail", ""]},
            {"labels": ("pass", "fail"), "positive": "pass"},
        ),
        ({"Correct?": [1, 1.0, "1", True, 0, 0, False]}, {"labels": ("1", "0"), "positive": "1"}),
        ({"rating": [3, 1, 2]}, {"labels": ("1", "2", "3"), "ordered": True, "score": "weighted_kappa"}),
        ({"label": ["spam", "ham", "other"]}, {"positive": None, "score": "balanced"}),
    ],
)
def test_init_works_out_the_labels(blank, columns, expected):
    spec = load_spec(blank.init(rows(**columns), prompt=None).folder)
    assert {key: getattr(spec, key) for key in expected} == expected


def test_a_pair_is_found_and_a_generated_prompt_puts_what_never_changes_first(blank):
    cases = [
        {"answer_a": row["answer"], "answer_b": "no", "winner": row["w"]} for row in rows(w=["tie", "B", "A"])
    ]
    spec = load_spec(blank.init(cases, prompt=None).folder)
    assert (spec.labels, spec.data.pair) == (("A", "B", "tie"), ("answer_a", "answer_b"))
    assert blank.prompt.read_text().endswith("\nAnswer a: {{ answer_a }}\nAnswer b: {{ answer_b }}\n")


def test_repeated_ids_lose_no_case_and_giveaways_and_contradictions_are_named(blank):
    cases = rows(
        id=["same"],
        label=["pass", "fail"],
        outcome=["it went well for everyone", "it went badly for everyone"],
    )
    blank.init([*cases, cases[0] | {"label": "fail"}], prompt=None)
    assert len({case["id"] for split in ("train", "validation", "test") for case in blank.split(split)}) == 61
    assert "outcome" not in blank.prompt.read_text()
    assert "same case has two labels" in " ".join(api.data_check().warnings)


def test_too_few_labels_are_refused_before_spending_with_how_many_are_needed(blank):
    blank.init(rows(label=["pass"] * 59 + ["fail"]))
    with pytest.raises(InputError, match=r'smallest gain.* more "fail" cases'):
        api.run()
    assert not blank.endpoint.bodies


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": "Judge {missing}"}, '"missing" is not one of the columns'),
        ({"prompt": "Judge {answer} {label}"}, "would show the judge the label"),
        ({"label": "nope"}, 'no column "nope"'),
        ({"proposer": "libary"}, "is not PROVIDER/MODEL"),
    ],
)
def test_bad_input_leaves_nothing_behind(blank, options, cause):
    with pytest.raises(InputError, match=cause):
        blank.init(**options)
    assert not list(blank.root.iterdir())


def test_judge_toml_may_be_saved_by_windows_and_an_unknown_key_is_named(project):
    path, before = project.folder / "judge.toml", load_spec(project.folder)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_spec(project.folder) == before
    project.configure("search", "max_call = 5")
    with pytest.raises(InputError, match=r"judge.toml: search.max_call: unknown key"):
        load_spec(project.folder)
