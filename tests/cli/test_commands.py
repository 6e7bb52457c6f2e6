"""The command line, as a user meets it."""

import json
import os
import pty
import re
import runpy
import shlex
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest

from optimizer import Judge, api
from optimizer.errors import InputError
from optimizer.files import json_lines
from tests import scripted


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def test_the_commands_and_code_that_the_docs_show_work_and_say_what_comes_next(
    blank, repository, monkeypatch
):
    """The docs name hosted models. Only the endpoint behind those names is ours."""

    def reply(text):
        if "<prompt>" in text:
            edits = [{"op": "append", "text": f"Mind the {kind}."} for kind in scripted.KINDS]
            return f"<edits>{json.dumps(edits)}</edits>" if "<edits>" in text else "<text></text>"
        return scripted.judge_reply(text) if "note-" in text else "pass"

    blank.endpoint.reply = reply
    monkeypatch.setenv("OPENAI_BASE_URL", blank.endpoint.url)
    cases = [f"Where is it?,{case['answer']},{case['label']}\n" for case in scripted.make_cases(160)]
    (blank.root / "labels.csv").write_text("".join(["question,answer,label\n", *cases]))
    (blank.root / "judge.txt").write_text(scripted.PROMPT + "Question: {question}")
    (blank.root / "new.jsonl").write_text(json_lines([{"question": "Where?", "answer": "note-1 on plain"}]))
    pages = [repository / "README.md", repository / "docs/production.md"]
    lines = [
        line
        for page in pages
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("optimize ")]
    assert len(commands) >= 14
    for words in commands:
        if words[0] == "label":
            (blank.root / "runs/support/traffic.jsonl").unlink(missing_ok=True)  # with a queue, it would wait
        if "CASE" in words:
            words[-1] = json.loads((blank.root / "data/support/train.jsonl").read_text().partition("\n")[0])[
                "id"
            ]
        done = blank.cli(*words)
        assert done.returncode == 0, (words, done.stderr)
        last = (done.stderr if words[0] == "judge" else done.stdout).splitlines()[-1]
        assert re.search("Next: |nothing to do", last), words
    exec("\n".join(blocks(pages[1], "python")), {})


def test_the_reference_is_what_the_code_generates(repository):
    for name, text in runpy.run_path(str(repository / "docs/generate.py"))["pages"]().items():
        assert (repository / "docs" / name).read_text(encoding="utf-8") == text, "run: make docs"


def test_json_keys_and_exit_codes(project):
    run = project.cli("run", "--json", "--max-calls", 60)
    assert json.loads(run.stdout).keys() >= {
        "run",
        "branch",
        "stop_reason",
        "accepted",
        "judge_calls",
        "cost_usd",
    }
    assert "step 0 (baseline)" in run.stderr
    test = project.cli("test", "--json", "--prompt", project.with_rules("nothing"))
    assert (test.returncode, json.loads(test.stdout)["passed"]) == (1, False)
    assert project.cli("promote").returncode == 1
    for words in (
        ["run", "k"],
        ["run", "--max-time", "soon"],
        ["test", "--prompt", "typo.md"],
        ["log", "j", 9],
    ):
        bad = project.cli(*words, "--json")
        assert (bad.returncode, bad.stderr.count("\n"), list(json.loads(bad.stdout))) == (2, 1, ["error"])


def test_judge_prints_a_line_for_each_case_in_order_on_any_console(project):
    cases = [*scripted.make_cases(40), {"answer": "猫 \x1b[31m"}]
    project.endpoint.reply = lambda text: scripted.judge_reply(text) if "note-" in text else "猫 \x1b[31m"
    console = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = project.cli("judge", project.write("new.jsonl", json_lines(cases)), env=console)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [line["id"] for line in lines] == [*(case["id"] for case in cases[:-1]), "41"]
    assert (done.returncode, lines[-1]["verdict"], lines[-1]["review"], lines[0]["error"]) == (
        0,
        None,
        True,
        None,
    )
    project.endpoint.reply = lambda text: "猫 \x1b[31m"
    assert "\\u732b \\x1b[31m" in project.cli("explain", project.split("train")[0]["id"], env=console).stdout


def test_a_terminal_gets_a_live_line(project):
    project.endpoint.fault = lambda number: bool(time.sleep(0.1))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "optimizer", "run", "--max-calls", "60", "--concurrency", "3"]
    subprocess.run(
        command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, timeout=60
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert re.search(rb"\d+ of 60 calls \| cost unknown \| at most \d+ s left", terminal.read(100_000))


def test_help_status_and_log_import_no_model_library(project):
    api.run(max_calls=60)
    for words in (["--help"], ["status"], ["log"]):
        loaded = project.cli(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "optimizer.cli" in loaded
        assert not re.search(r"\b(litellm|dspy|sklearn|torch|numpy)\b", loaded)


def test_the_demo_says_what_to_install_without_the_local_extra(blank, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=re.escape('pip install ".[local]"')):
        api.demo()
    assert not list(blank.root.iterdir())


@pytest.mark.parametrize("name", ["answers", "sql-review"])
def test_an_example_holds_the_cases_that_its_script_makes(repository, tmp_path, name):
    for folder in ("judge_prompts", "data"):
        shutil.copytree(repository / folder / name, tmp_path / folder / name)
    script = repository / f"examples/make_{name.replace('-', '_')}.py"
    (tmp_path / "made.jsonl").write_bytes(subprocess.check_output([sys.executable, script]))
    report = api.data_add(name, tmp_path / "made.jsonl", root=tmp_path)
    assert (report.added, report.relabelled, report.known > 300) == (0, 0, True)
    assert api.data_check(name, root=tmp_path).ok


def test_a_workspace_of_format_1_opens_whole(repository, blank):
    shutil.copytree(repository / "tests/fixtures/workspace-1", blank.root, dirs_exist_ok=True)
    with sqlite3.connect("runs/j/ledger.sqlite") as ledger:
        ledger.executescript((blank.root / "runs/j/ledger.sql").read_text())
    log = api.log()
    assert (log.status.state, log.status.best, log.status.judge_calls > 100) == ("finished", 1, True)
    assert api.diff().prompt == blank.prompt.read_text()
    assert "Released as v1" in api.report().headline
    assert api.check(offline=True).passed
    assert sum(map(sum, (labels.values() for labels in api.data_check().splits.values()))) == 121
    assert Judge.load(blank.folder).version == 1
    assert (
        json.loads((blank.data / "test-looks.jsonl").read_text())["prompt_hash"]
        == Judge.load(blank.folder).prompt.hash
    )
