import json
import subprocess
import sys

import pytest

from optimizer import api
from optimizer.errors import InputError, Stopped
from optimizer.search.lines import parse
from tests import scripted

USELESS = (
    "reply['edits'] = [{'op': 'append', 'text': f\"Think {request['step']}.{n} times.\"} for n in range(3)]"
)


def final_prompt():
    return api.diff().prompt


def test_a_run_finds_the_rules_and_commits_each_accepted_version(project):
    status = api.run()
    assert (status.state, status.stop_reason, status.best) == ("finished", "no_errors", 1)
    commits = project.git("rev-list", "--reverse", status.branch).split()
    assert len(commits) == status.accepted + 1
    assert project.git("show", f"{commits[0]}:judge_prompts/j/prompt.md") == project.prompt.read_text()
    assert project.git("show", f"{commits[-1]}:judge_prompts/j/prompt.md") == final_prompt()
    assert "Reason: dates" in project.git("log", status.branch)
    assert status.judge_calls == len(project.endpoint.answered) == len(set(project.endpoint.answered))
    assert status.cost_usd is None


def test_the_proposer_never_sees_validation_or_test_text_and_the_test_file_may_be_absent(project):
    hidden = [
        case["answer"].partition(" on ")[0] + " "
        for name in ("validation", "test")
        for case in project.split(name)
    ]
    hidden += [f'"{case["id"]}"' for name in ("validation", "test") for case in project.split(name)]
    (project.data / "test.jsonl").unlink()
    assert api.run().accepted
    asked = project.asked.read_text()
    assert "note-" in asked
    assert not [mark for mark in hidden if mark in asked]
    assert {request["task"] for request in project.requests()} == {"edits", "slow_update", "notes"}
    assert not [text for text in project.endpoint.answered if "Short rules work" in text]


def test_the_search_does_not_load_the_code_that_reads_the_test_set():
    code = "import sys, optimizer.search.running; sys.exit('optimizer.cases.locked' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_slow_update_is_accepted_by_default_and_survives_later_edits(blank):
    body = """
if request['task'] == 'slow_update' and not request['slow_update']:
    reply['text'] = 'Mind the dates. Mind the units.'
elif request['task'] == 'edits' and request['slow_update']:
    protected = next(line['id'] for line in request['lines'] if 'dates' in line['text'])
    reply['edits'] = [{'op': 'delete', 'line': protected}, {'op': 'append', 'text': 'Mind the tone.'}]
"""
    blank.init(proposer=blank.propose_with(body))
    api.run()
    steps = api.log().steps
    assert [edit.op for step in steps if step.accepted for edit in step.accepted.edits] == [
        "slow_update",
        "append",
    ]
    assert [line.text for line in parse(final_prompt()) if line.kind == "slow"] == [
        "Mind the dates. Mind the units."
    ]
    assert any("is protected" in lost.why for step in steps for lost in step.rejected)


def test_edits_beyond_the_budget_wait_for_the_next_gate(project):
    project.configure("search", "edit_budget = [2, 2]")
    assert api.run().best == 1
    first, *later = (step for step in api.log().steps if step.accepted)
    assert len(first.accepted.edits) == 2
    assert first.waiting
    assert set(first.waiting) <= {edit for step in later for edit in step.accepted.edits}
    assert max(len(step.accepted.edits) for step in later) <= 2


def test_a_run_leaves_head_index_and_files_alone(project):
    project.git("add", "judge_prompts")
    project.git("commit", "-m", "first")
    project.git("checkout", "--detach")
    (project.root / "staged.txt").write_text("staged")
    project.git("add", "staged.txt")
    project.prompt.write_text("Not committed.\n" + project.prompt.read_text())

    def state():
        return (
            project.git("rev-parse", "HEAD"),
            project.git("status", "--porcelain"),
            project.git("diff", "HEAD"),
        )

    before = state()
    assert api.run(root=project.data, max_calls=400).accepted
    assert state() == before
    assert final_prompt().startswith("Not committed.")


def test_a_run_works_in_a_subfolder_of_a_linked_worktree(blank, monkeypatch):
    blank.git("init")
    blank.git("commit", "--allow-empty", "-m", "first")
    blank.git("worktree", "add", "../linked")
    (inside := blank.root.parent / "linked/evals").mkdir()
    monkeypatch.chdir(inside)
    linked = type(blank)(inside, blank.endpoint).init()
    assert "evals/judge_prompts/j/prompt.md" in linked.git(
        "log", "--name-only", api.run(max_calls=400).branch
    )
    api.test()
    assert api.promote().tag in blank.git("tag")


def test_a_seed_gives_one_result_whatever_the_concurrency(project):
    def story(concurrency):
        subprocess.run(["rm", "-rf", "runs"], check=True)
        assert api.run(concurrency=concurrency, seed=3, max_calls=500).accepted
        return [(step.waiting, step.rejected, step.accepted) for step in api.log().steps]

    assert story(1) == story(64)


def test_useless_edits_change_nothing_and_the_run_says_so(blank):
    blank.init(proposer=blank.propose_with(USELESS))
    blank.configure("search", "patience = 4")
    status = api.run()
    assert (status.accepted, status.stop_reason) == (0, "no_gain")
    assert "Nothing real was found" in status.summary
    assert final_prompt() == blank.prompt.read_text()


@pytest.mark.parametrize("other_rule", ["SATED", "BARREN"])
def test_a_run_that_has_gained_stops_once_further_verdicts_bring_nothing(blank, monkeypatch, other_rule):
    monkeypatch.setattr(f"optimizer.search.loop.{other_rule}", 80_000)
    monkeypatch.setattr("optimizer.search.loop.Loop._at_least_three_gates", lambda _, verdicts: verdicts // 8)
    monkeypatch.setattr("optimizer.search.loop.FRUITLESS", 80_000)
    first = "[{'op': 'append', 'text': f'Mind the {k}.'} for k in ('dates', 'units', 'tone')]"
    blank.init(proposer=blank.propose_with(f"{USELESS} if request['step'] else {first}"))
    blank.configure("search", "patience = 100")
    status = api.run()
    assert (status.accepted, status.stop_reason) == (1, "no_gain")


def test_a_rejected_edit_is_remembered_and_not_paid_for_again_in_the_next_run(blank):
    blank.init(
        proposer=blank.propose_with(
            "reply['edits'] = [{'op': 'append', 'text': 'Read the whole reply with care.'}]"
        )
    )
    blank.configure("search", "patience = 2")
    first = api.run()
    assert blank.requests()[-1]["rejected"][0]["stage"] == "screen"
    blank.endpoint.answered.clear()
    blank.propose_with(
        "reply['edits'] = [{'op': 'append', 'text': 'Please read the whole reply, with care!'}]"
    )
    second = api.run()
    assert second.run == first.run + 1
    assert second.judge_calls == len(blank.endpoint.answered) > 0  # nothing is reused across runs
    assert not [text for text in blank.endpoint.answered if "with care" in text]


@pytest.mark.parametrize(
    "body", ["reply = '{\"edits\": [{'", "reply = ''", "reply = {'edits': 3}", "sys.exit('no luck')"]
)
def test_junk_from_the_proposer_costs_no_judge_call_and_stops_the_run_with_its_cause(blank, body):
    blank.init(proposer=blank.propose_with(body))
    blank.configure("search", "epochs = 1")
    with pytest.raises(Stopped, match="4 unusable replies in a row"):
        api.run()
    assert len({text.partition("Reply:")[0] for text in blank.endpoint.answered}) == 1
    assert api.status().state == "interrupted"
    blank.propose_with(
        "reply['edits'] = [{'op': 'append', 'text': f'Mind the {k}.'} for k in ('dates', 'units')]"
    )
    assert api.run().run == 1
    assert all(f"Mind the {kind}." in final_prompt() for kind in ("dates", "units"))


@pytest.mark.parametrize("fixes", ["[]", "['no-such-case']", "[e['id'] for e in request['errors'][:3]]"])
def test_the_search_copes_with_absent_or_wrong_fixes(blank, fixes):
    body = f"reply['edits'] = [{{'op': 'append', 'text': f'Mind the {{k}}.', 'fixes': {fixes}}} "
    body += f"for k in {scripted.KINDS}]"
    blank.init(proposer=blank.propose_with(body))
    assert api.run().best > 0.85


def test_the_gate_holds_a_patch_to_the_ceiling_on_false_approvals(blank):
    blank.init(proposer=blank.propose_with("reply['edits'] = [{'op': 'append', 'text': 'Be kind.'}]"))
    blank.configure("policy", "max_false_approvals = 0.01")
    blank.configure("search", "patience = 4")

    def reply(
        text,
    ):  # harsh at first; kindness rights every good reply, and lets one kind of bad ones through
        good = int(text.split("note-")[1].split()[0]) % 2
        return "pass" if "Be kind" in text and (good or " on dates" in text) else "fail"

    blank.endpoint.reply = reply
    assert api.run().accepted == 0
    assert any("pass the ceiling" in lost.why for step in api.log().steps for lost in step.rejected)


def test_a_case_that_the_model_will_not_take_is_named_and_the_run_goes_on(project):
    case = project.split("validation")[0]
    too_long = scripted.error(
        400, "This model's maximum context length is 8 tokens", code="context_length_exceeded"
    )
    project.endpoint.reply = lambda text: too_long if case["answer"] in text else scripted.judge_reply(text)
    status = api.run()
    assert (status.best, list(status.skipped)) == (1, [case["id"]])


def test_a_budget_below_the_baseline_is_refused_and_a_tight_one_warns(project, caplog):
    with pytest.raises(InputError, match="below the baseline, which takes 60"):
        api.run(max_calls=59)
    assert not project.endpoint.bodies
    status = api.run(max_calls=70)
    assert "is tight" in caplog.text
    assert (status.stop_reason, status.judge_calls) == ("max_calls", 60)


def test_a_dry_run_calls_no_model_and_starts_no_run(project):
    project.configure("model", "price = [1, 2]")
    estimate = api.dry_run()
    assert estimate.baseline_calls == 60 < estimate.judge_calls
    assert estimate.cost_usd > 0
    assert not project.endpoint.bodies
    assert not project.asked.exists()


def test_a_model_proposes_through_dspy_and_the_ledger(blank):
    blank.init(proposer="openai/teacher")
    (blank.folder / "brief.md").write_text("Dates must match the policy.")

    def reply(text):
        if "<prompt>" not in text:
            return scripted.judge_reply(text)
        edits = [{"op": "append", "text": f"Mind the {kind}."} for kind in scripted.KINDS]
        chatty = f"<plan>Fill <edits> if 1 < 2.</plan><edits>{json.dumps(edits)}</edits> Good luck!"
        return chatty if "<edits>" in text else "<text></text>"

    blank.endpoint.reply = reply
    status = api.run()
    asked = [text for text in blank.endpoint.answered if "<prompt>" in text]
    assert (status.best, status.proposer_calls) == (1, len(asked))
    assert "Dates must match the policy." in asked[0]
    assert "It reads that way to me." in asked[0]


@pytest.mark.parametrize(("merged", "tried"), [("<edits>[]</edits>", False), ("No idea.", True)])
def test_long_errors_are_read_in_batches_whose_drafts_outlive_a_failed_merge(
    blank, monkeypatch, merged, tried
):
    monkeypatch.setattr("optimizer.search.proposers.model.BATCH_CHARS", 600)
    blank.init(proposer="openai/teacher")

    def reply(text):
        if "<prompt>" not in text:
            return scripted.judge_reply(text)
        return merged if "<drafts>" in text else '<edits>[{"op": "append", "text": "Mind the date."}]</edits>'

    blank.endpoint.reply = reply
    blank.configure("search", "epochs = 1\nsteps_per_epoch = 1")
    api.run()
    assert (
        any("Mind the date." in text for text in blank.endpoint.answered if "<prompt>" not in text) == tried
    )


def test_the_library_finds_the_clause_for_a_harsh_judge(blank):
    blank.init(proposer="library")
    blank.endpoint.reply = lambda text: "fail" if "Small flaws" not in text else scripted.verdict_for(text)
    assert api.run().accepted == 1
    assert "Small flaws of wording or form are no reason to say fail." in final_prompt()
