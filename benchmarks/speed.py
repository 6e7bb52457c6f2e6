"""Time each command, its Python call and both pages on a small and a large set, against a scripted server.

python -m benchmarks.speed [long_run] [table] [imports] [busy_slots]
"""

import contextlib
import json
import queue
import re
import resource
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from functools import partial
from pathlib import Path

from benchmarks import ours
from benchmarks.server import serve
from benchmarks.simulated import Shape, Simulated
from optimizer import Judge, api
from optimizer.background import together, wait
from optimizer.files import json_lines
from optimizer.judge.deciding import Decider
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import load_spec
from optimizer.ledger import Ledger
from optimizer.models.account import Account
from optimizer.models.base import Reply
from optimizer.models.client import Client

COMMANDS = (
    "--help, data check, data add more.jsonl, run --dry-run, run, status, log, diff, test, promote, report, "
    "check --offline, check, audit --cases 50, explain FIRST, judge more.jsonl, export --to messages"
)


def command(words):
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "optimizer", *words.split()], check=True, capture_output=True)
    return f"{time.monotonic() - began:.2f} s"


def timed(work):
    began = time.monotonic()
    work()
    return f"{1000 * (time.monotonic() - began):,.0f} ms"


def commands(world, url):
    Path("cases.jsonl").write_text(json_lines(world.cases[:-100]))
    Path("more.jsonl").write_text(json_lines(world.cases[-100:]))
    Path("prompt.txt").write_text(f"{world.instructions}\n{world.tail}")
    options = f"--prompt prompt.txt --model openai/judge --proposer openai/proposer --api-base {url}"
    yield "init", command(f"init b --data cases.jsonl {options}")
    first = json.loads(Path("data/b/train.jsonl").read_text().partition("\n")[0])["id"]
    for words in COMMANDS.split(", "):
        yield words, command(words.replace("FIRST", first))
    yield "the run's judge calls", f"{api.status().judge_calls:,}"
    with sqlite3.connect("runs/b/ledger.sqlite") as ledger:
        rows = ((f"{n:016x}", "yes " * 30) for n in range(1_000_000))
        ledger.executemany("insert into calls values ('run/1', ?, 'judge', '', ?, 'stop', 0, 0, 0)", rows)
    for words in ("status", "log", "report"):
        yield f"{words}, with a million calls in the ledger", command(words)


def python_and_pages(world):
    for call in (api.status, api.log, api.report, api.data_check):
        call()
        yield f"api.{call.__name__}()", timed(call)
    judge = Judge.load("judge_prompts/b", log="runs/b/traffic.jsonl", sample=1)
    traffic = [{"reply": f"Ticket {n}: new {n}"} for n in range(300)]
    judge(traffic[0])
    yield "Judge, 300 cases", timed(lambda: judge.many(traffic))
    urls, began = queue.Queue(), time.monotonic()
    (page := threading.Thread(target=api.label, kwargs={"ready": urls.put})).start()
    token = re.search('nonce="([^"]+)"', urllib.request.urlopen(url := urls.get()).read().decode())[1]
    yield "label page, open", f"{time.monotonic() - began:.2f} s"

    def post(path, **body):
        urllib.request.urlopen(
            urllib.request.Request(url + path, json.dumps(body).encode(), {"X-Token": token})
        ).read()

    yield (
        "label page, 20 answers",
        timed(lambda: [post("answer", position=n, label="pass") for n in range(20)]),
    )
    yield "label page, finish", timed(lambda: (post("quit"), page.join()))
    yield "report page", f"{Path(api.report().html).stat().st_size / 1000:.0f} kB"


def own_work(world):
    """Render, limit, store and parse, with a back end that takes no time."""

    class Instant(ours.InProcess):
        async def send(self, messages):
            return Reply('{"evidence": "It reads well.", "verdict": "pass"}')

    folder = Path("judge_prompts/b")
    with Ledger(Path("runs/b/ledger.sqlite")) as ledger:
        decider = Decider(load_spec(folder), Client(Instant(world, "judge"), 32, Account(ledger, "speed")))
        prompt, began = Prompt.load(folder / "prompt.md"), time.monotonic()
        for repeat in range(10):
            wait(together(decider.decide(prompt, case, repeat) for case in world.cases[:500]))
    yield "our own work on a judge call", f"{(time.monotonic() - began) / 5:.2f} ms"


def busy_slots():
    """The share of 64 slots in use, from the first request to the last reply, at one second a call."""
    world, moments = Simulated(Shape(cases=1280), 0), []

    def slow(body):
        moments.append(time.monotonic())
        time.sleep(1)
        return "yes"

    with serve(slow) as url:
        Path("cases.jsonl").write_text(json_lines(world.cases))
        for route, name in (("directly", "judge"), ("through LiteLLM", "gpt-4o-mini")):
            ours.workspace(world, ".", url)
            settings = Path("judge_prompts/b/judge.toml")
            settings.write_text(settings.read_text().replace("openai/judge", f"openai/{name}"))
            moments.clear()
            command("judge cases.jsonl --concurrency 64")
            busy = len(moments) / 64 / (max(moments) + 1 - min(moments))
            print(f"`judge` kept 64 slots {busy:.0%} busy, {route}.")


def imports():
    for size in (10_000, 100_000):
        Path("cases.jsonl").write_text(json_lines(Simulated(Shape(cases=size), 0).cases))
        print(f"init on {size:,} cases: {command(f'init b{size} --data cases.jsonl --model openai/judge')}")
    # A child's peak starts at its parent's size, so this is an upper bound.
    print(f"Memory: at most {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024} MB")


def long_run():
    """Resident memory as a run goes on, with the server in the same process."""
    world, megabytes = Simulated(Shape(cases=4000, kinds=30), 0), {}

    def script(body):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        megabytes.setdefault(len(world.meter.judge_times) // 1000 * 1000, pages * 4096 // 2**20)
        return ours.reply(world, body)

    with serve(script) as url:
        ours.workspace(world, ".", url)
        api.run()
    print(f"Megabytes by judge calls: {megabytes}")


def table():
    sizes, rows = (600, 60_000), {}
    for size in sizes:
        world = Simulated(Shape(cases=size), 0)
        Path(str(size)).mkdir()
        with contextlib.chdir(str(size)), serve(partial(ours.reply, world)) as url:
            for part in (commands(world, url), python_and_pages(world), own_work(world)):
                for name, figure in part:
                    rows.setdefault(name, []).append(figure)
    head = {"": [f"{size:,} cases" for size in sizes], "---": ["---"] * len(sizes)}
    for name, figures in (head | rows).items():
        print(f"| {name} | {' | '.join(figures)} |")


if __name__ == "__main__":
    for part in (long_run, table, imports, busy_slots):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                part()
