import contextlib
import json
import queue
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from optimizer import Judge, api
from optimizer.files import json_lines
from tests import scripted

HOSTILE = "<img src=x onerror=\"document.title='hit'\"> {{ 7*7 }} </pre></script> \x1b[31m"


@contextlib.contextmanager
def labelling(project):
    """Yields the page's URL, and a function that calls the server as the page does."""
    urls = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(api.label, root=project.root, ready=urls.put)
        url = urls.get(timeout=60)
        token = re.search('nonce="([^"]+)"', urllib.request.urlopen(url).read().decode())[1]

        def call(path, body=None, **headers):
            data = None if body is None else json.dumps(body).encode()
            return json.load(
                urllib.request.urlopen(urllib.request.Request(url + path, data, {"X-Token": token} | headers))
            )

        try:
            yield url, call
        finally:
            with contextlib.suppress(OSError):
                call("quit", {})
        done.result()


def served(project, sample):
    return Judge.load(project.folder, log=project.root / "runs/j/traffic.jsonl", sample=sample)


def logged(project, split):
    return [case for case in project.split(split) if case["id"].startswith("log-")]


def test_the_whole_loop_from_promotion_through_labels_to_a_second_release_and_back(blank):
    body = """
kinds = {e['fields']['answer'].split()[2].rstrip(':') for e in request['errors']}
reply['edits'] = [{'op': 'append', 'text': f'Mind the {kind}.'} for kind in sorted(kinds)]
"""
    project = blank.init(proposer=blank.propose_with(body))
    api.run()
    assert api.test().passed and api.promote().version == 1
    traffic = [{"answer": case["answer"]} for case in scripted.make_cases(160, 1000, ["fees", "links"] * 4)]
    assert {verdict.version for verdict in served(project, sample=1).many(traffic)} == {1}
    judge, hard = (
        served(project, sample=0),
        [{"answer": f"note-{n} on fees: word{n}"} for n in range(3000, 3010)],
    )
    for number, case in enumerate(hard):
        judge.feedback(case, judge(case), scripted.label_of(number))
    with labelling(project) as (_, call):
        for position in range(call("case/0")["total"]):
            number = int(re.search(r"\d+", call(f"case/{position}")["fields"][0][1])[0])
            call("answer", {"position": position, "label": scripted.label_of(number)})
    chosen = {
        split: [case["chosen"] for case in logged(project, split)]
        for split in ("train", "validation", "test")
    }
    assert chosen["train"].count("disagreement") == 10
    assert set(chosen["validation"]) == set(chosen["test"]) == {"random"}
    assert api.run().accepted
    assert api.test().number == 2
    assert api.promote().version == 2
    assert Judge.load(project.folder)(hard[1]).verdict == "pass"
    assert api.rollback().version == 1
    assert Judge.load(project.folder)(hard[1]).verdict == "fail"
    assert api.label().waiting == 0


def test_labelling_is_blind_works_by_keys_and_shows_text_as_text(project, page):
    judge = served(project, sample=0)
    for case in ({"answer": f"note-{n} on plain {n}{n} {HOSTILE}" * n} for n in (1, 3)):
        judge.feedback(case, judge(case), "fail")
    with labelling(project) as (url, call):
        assert not re.search("verdict|disagreement|earlier", json.dumps(call("case/0")))
        page.goto(url)
        assert HOSTILE in page.text_content("pre")
        assert "judge said" not in page.inner_text("body")
        page.keyboard.press("r")
        page.keyboard.type("Too vague: 2 gaps")
        for key in ("Enter", "g", "1"):
            page.keyboard.press(key)
        page.wait_for_selector("text=case 2 of 2")
        assert "The judge said pass" in page.inner_text("#last")
        assert "Too vague" in (project.root / "runs/j/labels.jsonl").read_text()
        for key, then in (
            ("ArrowLeft", "case 1 of 2"),
            ("2", "case 2 of 2"),
            ("ArrowRight", "end of the queue"),
            ("q", "is saved"),
        ):
            page.keyboard.press(key)
            page.wait_for_selector(f"text={then}")
        assert page.title() == "Label cases"
    [case] = logged(project, "train")
    assert (case["label"], case["rationale"], case["golden"]) == ("fail", "Too vague: 2 gaps", True)


def test_the_page_refuses_other_origins_and_a_split_vote_can_be_relabelled(blank):
    blank.init([case | {"votes": ["pass", "fail", case["label"]]} for case in scripted.make_cases()])
    before = blank.split("train")
    with labelling(blank) as (_, call):
        assert call("case/0")["total"] == len(before)
        for headers in ({"Origin": "http://example.com"}, {"Host": "example.com"}, {"X-Token": ""}):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                call("answer", {"position": 0, "label": "pass"}, **headers)
        old = call("answer", {"position": 0, "label": "pass"})["answer"]["earlier"]
        call("answer", {"position": 0, "label": "pass" if old == "fail" else "fail"})
    assert sum(old != new for old, new in zip(before, blank.split("train"), strict=True)) == 1


def test_an_answer_that_a_crash_left_in_the_journal_joins_the_splits(project):
    case = {"id": "log-1", "answer": "left behind", "label": "pass", "chosen": "review"}
    (project.root / "runs/j/labels.jsonl").write_text(
        json_lines([{"format": 1, "case": case}]) + '{"format": 1, "ca'
    )
    api.label()
    assert [one["answer"] for one in logged(project, "train")] == ["left behind"]


def test_the_report_leads_with_the_answer_stands_alone_and_shows_only_train_cases(blank, page):
    blank.init([case | {"answer": f"{case['answer']} {HOSTILE}"} for case in scripted.make_cases()])
    api.run()
    assert "not yet tested" in api.report().headline
    api.test()
    api.audit(cases=10, repeats=2)
    report, fetched = api.report(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url := Path(report.html).absolute().as_uri())
    assert re.search(r"The gain is real: \+\d.*optimize promote j", page.inner_text("header"), re.S)
    assert (fetched, page.title(), page.locator("img").count()) == ([url], "j, run 1", 0)
    assert "+Mind the dates." in page.locator(".added").all_inner_texts()
    assert page.locator("svg circle").count() == api.status().accepted + 1
    text = page.text_content("body")
    assert all(
        part in text for part in ("optimistic", "<img src=x", "Agreement by category", "Over 2 repeats")
    )
    shown = {f"c{number}" for number in re.findall(r"note-(\d+)", text)}
    assert shown and shown <= {case["id"] for case in blank.split("train")}
    assert "+Mind the dates." in Path(report.markdown).read_text()
