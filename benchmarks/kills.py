"""Kill `data add`, `run`, `test` and `promote` at random moments, and compare the end with a quiet run's.

python -m benchmarks.kills [KILLS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks import ours
from benchmarks.server import serve
from benchmarks.simulated import Shape, Simulated
from optimizer.files import digest, json_lines

IN_FLIGHT = 32 + 2  # the judge's and the proposer's


def command(folder, words, kill_after=None):
    """The seconds that it took, or None if it was killed first."""
    began, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-m", "optimizer", *words], cwd=folder, stdout=quiet, stderr=quiet
    )
    try:
        assert process.wait(kill_after) == 0, f"{words} exited with {process.returncode}"
        return time.monotonic() - began
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return None


def night(folder, seconds=None, rng=None):
    """With `seconds` for each command, each is killed once first. Returns times, kills, calls and the outcome."""
    world, calls, took, kills = Simulated(Shape(cases=320), 0), Counter(), {}, Counter()

    def script(body):
        calls[step] += 1
        time.sleep(0.02)
        return ours.reply(world, body)

    with serve(script) as url:
        ours.workspace(world, folder, url)
        for file in Path(folder, "data/b").iterdir():
            file.unlink()
        # It ends by epochs. A call lost in flight counts towards a limit, which would end a killed run sooner.
        with Path(folder, "judge_prompts/b/judge.toml").open("a") as settings:
            settings.write("search.epochs = 2\n")
        Path(folder, "cases.jsonl").write_text(json_lines(world.cases))
        for step in ("data add cases.jsonl", "run", "test", "promote"):
            if seconds:  # the first part of a command only loads libraries
                done = command(folder, step.split(), rng.uniform(0.4, 1) * seconds[step])
                kills[step] += done is None
            finished = step == "run" and seconds and '"finished"' in _output(folder, "status", "--json")
            took[step] = finished or command(folder, step.split())
    looks = [
        json.loads(line)["summary"]
        for line in Path(folder, "data/b/test-looks.jsonl").read_text().splitlines()
    ]
    files = [
        digest(Path(folder, path).read_text()) for path in ("judge_prompts/b/prompt.md", "data/b/test.jsonl")
    ]
    git = [
        subprocess.check_output(["git", *words], cwd=folder)
        for words in (["tag"], ["log", "--all", "--format=%s"])
    ]
    subprocess.run(["git", "fsck", "--strict", "--no-dangling"], cwd=folder, check=True)
    return took, kills, calls, (looks, files, git[0], sorted(git[1].splitlines()))


def _output(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "optimizer", *words], cwd=folder, capture_output=True, text=True
    ).stdout


def main():
    wanted, rng, killed, most = int(sys.argv[1]) if sys.argv[1:] else 50, random.Random(0), Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        seconds, _, quiet_calls, expected = night(folder)
    while killed.total() < wanted:
        with tempfile.TemporaryDirectory() as folder:
            _, kills, calls, outcome = night(folder, seconds, rng)
        killed, most = killed + kills, max([most, *(calls - quiet_calls).values()])
        assert outcome == expected, f"a killed night ended with\n{outcome}\nand not\n{expected}"
        assert most <= IN_FLIGHT, f"{most} calls were paid twice"
    print(
        f"{killed.total()} kills ({dict(killed)}): the same end each time, and at most {most} calls paid twice."
    )


if __name__ == "__main__":
    main()
