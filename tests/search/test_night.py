"""Faults, kills and limits."""

import random
import resource
import shutil
import signal
import sqlite3
import threading
import time

import pytest

from optimizer import api
from optimizer.errors import InputError, Stopped
from optimizer.models import client
from tests import scripted


def story():
    return [(step.kind, step.rejected, step.accepted) for step in api.log().steps]


def clean_story(project, **limits):
    status, result = api.run(**limits), story()
    shutil.rmtree(project.root / "runs")
    project.git("branch", "-D", status.branch)
    project.endpoint.bodies.clear()
    project.endpoint.answered.clear()
    return result, status.judge_calls


def stop_at(project, calls, how, *words):
    """Start the command, and signal it when the endpoint has had this many calls."""
    reached = threading.Event()
    project.endpoint.fault = lambda number: number >= calls and bool(reached.set() or time.sleep(0.05))
    process = project.start(*words)
    assert reached.wait(60)
    process.send_signal(how)
    _, err = process.communicate(timeout=15)
    project.endpoint.fault = lambda number: False
    return process.returncode, err


def test_failing_calls_and_an_outage_give_the_result_of_a_quiet_night(project, monkeypatch):
    monkeypatch.setattr(client, "LONGEST_PAUSE", 0.2)
    expected, calls = clean_story(project, max_calls=800)
    rng, outage = random.Random(1), []

    def fault(number):
        outage.extend([time.monotonic() + 2] * (number == 150))
        if outage and time.monotonic() < outage[0]:
            return scripted.error(503)
        if number == 100:
            return time.sleep(20)
        return rng.choice([scripted.error(429), scripted.error(500), None]) if rng.random() < 0.2 else False

    project.endpoint.fault = fault
    assert api.run(max_calls=800).judge_calls == calls < len(project.endpoint.bodies)
    assert story() == expected


def test_kills_cost_only_the_calls_in_flight(project):
    expected, calls = clean_story(project)
    for at in (40, 200):
        assert stop_at(project, at, signal.SIGKILL, "run", "--concurrency", 8)[0] == -9
    assert api.status().state == "interrupted"
    status = api.run()
    assert (status.run, story()) == (1, expected)
    assert len(project.endpoint.bodies) <= calls + 2 * 8
    assert len(project.git("rev-list", status.branch).split()) == status.accepted + 1
    project.git("fsck", "--strict")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_as_resumable_and_a_change_starts_a_new_one(project, how, caplog):
    code, err = stop_at(project, 30, how, "run")
    assert (code, err.splitlines()[-1]) == (3, "Error: Interrupted. Run the same command to go on.")
    project.prompt.write_text("Be brief.\n" + project.prompt.read_text())
    assert api.run(max_calls=60).run == 2
    assert "since the prompt changed" in caplog.text


def test_a_killed_test_loses_no_look_and_doubles_none(project):
    better = project.with_rules("dates", "units")
    stop_at(project, 60, signal.SIGKILL, "test", "--prompt", better)
    assert api.test(prompt=better).number == 1
    assert (
        len(project.endpoint.bodies) <= len(set(project.endpoint.answered)) + 120 + 32
    )  # 120 repeats, for flips
    assert len((project.data / "test-looks.jsonl").read_text().splitlines()) == 1


def test_a_full_disk_stops_the_run_and_it_resumes(project):
    full = project.cli(
        "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
    )
    assert (full.returncode, "ledger cannot be written" in full.stderr) == (3, True)
    status = api.run()
    assert (status.run, status.best) == (1, 1)


def test_the_limit_of_calls_holds_across_a_resume_and_keeps_what_was_found(project):
    stop_at(project, 100, signal.SIGKILL, "run", "--max-calls", 380, "--concurrency", 64)
    status = api.run(concurrency=64)
    assert len(project.endpoint.bodies) <= status.max_calls == 380
    assert status.accepted


def test_the_limit_of_money_holds_with_64_calls_in_flight(project):
    with pytest.raises(InputError, match="needs the price of openai/judge"):
        api.run(max_cost=1)
    project.configure("model", "price = [50, 100]\nmax_tokens = 20")  # $0.006 for each scripted reply
    status = api.run(max_cost=1, concurrency=64)
    assert status.stop_reason == "max_cost"
    assert (
        0.3 < status.cost_usd == pytest.approx(0.006 * len(project.endpoint.bodies)) and status.cost_usd <= 1
    )


def test_the_limit_of_time_ends_a_run(project):
    project.endpoint.fault = lambda number: bool(time.sleep(0.1))
    assert api.run(max_time="1s", concurrency=2).stop_reason == "max_time"


def test_a_second_run_is_refused_while_status_and_report_work(project):
    reached, go_on = threading.Event(), threading.Event()
    project.endpoint.fault = lambda number: bool(reached.set()) or not go_on.wait(60)
    first = threading.Thread(target=api.run, kwargs={"root": project.root})
    first.start()
    assert reached.wait(60)
    try:
        with pytest.raises(InputError, match="Another run"):
            api.run()
        assert api.status().state == "running"
        assert api.report().headline == "The run is in progress."
    finally:
        go_on.set()
        first.join()


def test_no_key_is_written_down_even_when_the_endpoint_repeats_it(project):
    key = "sk-secret-of-the-tests"
    project.endpoint.fault = lambda number: number > 150 and scripted.error(401, f"Incorrect API key: {key}")
    project.endpoint.reply = lambda text: scripted.judge_reply(text).replace("It reads", key)
    with pytest.raises(Stopped, match="key is missing or was refused") as stopped:
        api.run()
    api.report()
    assert key not in str(stopped.value) + project.git("log", "--all", "-p")
    assert not [
        path
        for path in project.root.parent.rglob("*")
        if path.is_file() and key.encode() in path.read_bytes()
    ]


def test_a_ledger_from_a_newer_version_is_refused_untouched(project):
    (path := project.root / "runs/j/ledger.sqlite").parent.mkdir(parents=True, exist_ok=True)
    sqlite3.connect(path).execute("pragma user_version = 99").connection.close()
    before = path.read_bytes()
    with pytest.raises(InputError, match="newer"):
        api.run()
    assert path.read_bytes() == before
