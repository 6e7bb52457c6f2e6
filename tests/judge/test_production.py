import asyncio
import json
import shutil
import subprocess
import sys

import pytest

from optimizer import Judge, api
from optimizer.errors import InputError
from tests import scripted


def test_production_needs_only_the_folder_runs_no_command_and_loads_no_search_library(project, tmp_path):
    project.release()
    shutil.copytree(project.folder, tmp_path / "shipped")
    shutil.rmtree(project.root)
    code = """
import sys
from optimizer import Judge
verdict = Judge.load("shipped")(answer="note-1 on dates")
print(verdict.verdict, verdict.version, verdict.review, {"dspy", "sklearn", "sqlite_utils"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        == "pass 1 False set()\n"
    )
    assert not project.asked.exists()


def test_it_works_without_a_release_sync_or_async_and_refuses_a_prompt_that_differs_from_one(project):
    judge, cases = Judge.load(project.folder), scripted.make_cases(20)
    verdicts = judge.many(cases)
    assert verdicts == asyncio.run(judge.amany(cases))
    assert [(one.id, one.verdict, one.version) for one in verdicts] == [
        (case["id"], scripted.verdict_for(case["answer"]), None) for case in cases
    ]
    with pytest.raises(InputError, match='no field "answer"'):
        judge(text="x")
    project.release()
    project.prompt.write_text("Changed. {{ answer }}")
    with pytest.raises(InputError, match="differs from release v1"):
        Judge.load(project.folder)


def test_a_failed_call_is_no_verdict_and_is_logged_for_review(project, tmp_path):
    judge = Judge.load(project.folder, patience=0.1, log=tmp_path / "log.jsonl", sample=0)
    judge(answer="note-1 on plain")
    project.endpoint.fault = lambda number: scripted.error(500)
    verdict = judge(answer="note-3 on plain")
    assert (verdict.verdict, verdict.review, verdict.failed) == (None, True, True)
    assert json.loads((tmp_path / "log.jsonl").read_text())["case"] == {"answer": "note-3 on plain"}


def test_judge_corrects_the_pass_rate_for_the_measured_errors(project):
    project.endpoint.reply = lambda text: scripted.verdict_for(text) if " on plain" in text else "fail"
    api.test()
    api.promote()
    result = api.judge("j", project.root.parent / "cases.jsonl")
    assert result.pass_rate < 0.35 < result.corrected_pass_rate.low < 0.5 < result.corrected_pass_rate.high
