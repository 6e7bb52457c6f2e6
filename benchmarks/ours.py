"""This product, with its default settings and the scripted proposer answering its DSPy requests."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.rivals import IN_FLIGHT
from benchmarks.server import request_text, serve
from optimizer import history
from optimizer.files import json_lines, write_text
from optimizer.judge.prompt import MARKER_LINE
from optimizer.judge.spec import parse_spec
from optimizer.models.base import Model, Reply
from optimizer.search import running
from optimizer.search.patch import Patch
from optimizer.setup import adopting

SETTINGS = """labels = ["pass", "fail"]
positive = "pass"
data.answer = "{answer}"
reply.words = {{ yes = "pass", no = "fail" }}
model = {{ name = "openai/judge", api_base = "{url}" }}
proposer = {{ name = "openai/proposer", api_base = "{url}" }}
"""


async def _nothing(*_):
    return []


# Each ablation replaces parts of optimizer.search.
LIBRARY = {"proposers.backend": lambda *_: None, "proposers.model_of": lambda _: Model(name="library")}
SINGLY, IN_PARTS = "first patches tested singly", Patch.in_parts
ABLATIONS = {
    "no screen": {
        "screen.PRICE": 1e9,
        "screen.FIRST_CASES": 1,
        "screen.Trial.passed": True,
        "waiting.STANDS_OUT": -1,
    },
    "no learning across edits": {"effects.Experience.learn": lambda *_: None},
    "no memory of margins": {"screen._calibrated": lambda ground, *_: ground.margins},
    "no memory of fixes": {"train.Train.name_together": lambda *_: None},
    "a gate at every step": {"waiting.Waiting.due": lambda _, parts, *__: parts},
    SINGLY: {"patch.Patch.in_parts": lambda queue, most: IN_PARTS(queue, most)[:1]},
    "no early stop": {"gate.best_possible": lambda *_: 2},
    "a bare > at the gate": {"gate.FIRST_ALPHA": 1e9, "gate.LATER_ALPHA": 1e9},
    "no pooling": {"running.MOST_RESERVED": 0},
    "no slow update": {"drafting.Drafting.slow_update": _nothing},
    "a constant edit budget": {"loop.edit_budget": lambda *_: 4},
}


def propose(world, messages):
    user = messages[-1]["content"]
    part = dict(re.findall(r"<(\w+)>\n(.*?)\n</\1>", user, re.S))
    if "errors" not in part:
        return world.meter.proposed(request_text(messages), "<text>Prefer general rules.</text>")
    most = re.search(r"At most (\d+) edits", user)
    ideas = world.ideas(user, part["prompt"], part["errors"], int(most[1]) if most else 1)
    lines = {text: int(number) for number, text in re.findall(r"^(\d+): (.*)", part["prompt"], re.M)}
    edits = [
        {"fixes": idea.fixes}
        | ({"op": "delete", "line": lines[idea.text]} if idea.delete else {"op": "append", "text": idea.text})
        for idea in ideas
    ]
    text = f"<causes>As listed.</causes><edits>{json.dumps(edits)}</edits>"
    if not most:
        text = f"<text>{''.join(idea.text for idea in ideas if not idea.delete)}</text>"
    return world.meter.proposed(request_text(messages), text)


def reply(world, body):
    """The world's answer to a request that came over HTTP."""
    messages = body["messages"]
    return (
        propose(world, messages) if body["model"] == "proposer" else world.judge([messages[0]["content"]])[0]
    )


class InProcess:
    """The world as a back end, without HTTP and LiteLLM's milliseconds a call."""

    name, remote = "scripted", False

    def __init__(self, world, role, latency=0):
        self.world, self.role, self.latency, self.used = world, role, latency, {}
        self.batch, self.replies, self.turn = [], None, asyncio.Lock()

    def worst_cost(self, messages):
        return 0

    async def send(self, messages):
        await asyncio.sleep(self.latency)
        if self.role == "proposer":
            return Reply(propose(self.world, messages))
        if not self.world.is_real:
            return Reply(self.world.judge([messages[0]["content"]])[0])
        if not self.batch:
            self.replies = asyncio.create_task(self._judge_batch())
        place = len(self.batch)
        self.batch.append(messages[0]["content"])
        return Reply((await self.replies)[place])

    async def _judge_batch(self):
        """A real model takes one batch at a time, and needs this event loop for itself."""
        async with self.turn:
            batch, self.batch = self.batch, []
            return await asyncio.to_thread(self.world.judge, batch)


def workspace(world, root, url="http://127.0.0.1"):
    settings = SETTINGS.format(url=url, answer=re.findall(r"{(\w+)}", world.tail)[-1])
    template = adopting.as_template(f"{world.instructions}\n{world.tail}", list(world.train[0]), "prompt")
    write_text(Path(root, "judge_prompts/b/judge.toml"), settings)
    write_text(
        Path(root, "judge_prompts/b/prompt.md"), adopting.with_markers(template, parse_spec(settings, ""))
    )
    for name, cases in (("train", world.train), ("validation", world.validation)):
        write_text(Path(root, f"data/b/{name}.jsonl"), json_lines(cases))


def ours(world, seed, folder, budget, latency=0, variant=None):
    """`variant` is an ablation, library or command."""
    if variant == "command":
        _through_the_command(world, seed, folder, budget, latency)
    else:
        workspace(world, folder)
        parts = {"running.connect": lambda _: InProcess(world, "judge", latency)}
        parts |= {
            "proposers.backend": lambda *_: InProcess(world, "proposer", latency),
            **(ABLATIONS | {"library": LIBRARY}).get(variant, {}),
        }
        with contextlib.ExitStack() as stack:
            for name, part in parts.items():
                stack.enter_context(patch(f"optimizer.search.{name}", part))
            running.run(root=folder, max_calls=budget, seed=seed, concurrency=IN_FLIGHT if latency else 256)
    first_field = world.tail.partition("{")[0]
    accepted = [step for step in history.log(root=folder).steps if step.accepted]
    return [
        (one.judge_calls, MARKER_LINE.sub("", one.accepted.prompt).partition(first_field)[0])
        for one in accepted
    ]


def _through_the_command(world, seed, folder, budget, latency):
    def script(body):
        time.sleep(latency)
        return reply(world, body)

    with serve(script) as url:
        workspace(world, folder, url)
        options = ["--max-calls", budget, "--seed", seed, "--concurrency", IN_FLIGHT]
        subprocess.run(
            [sys.executable, "-m", "optimizer", "run", *map(str, options)],
            cwd=folder,
            check=True,
            capture_output=True,
        )
