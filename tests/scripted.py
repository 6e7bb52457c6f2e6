"""A small scripted world. The judge errs on each kind of case until its prompt says `Mind the KIND.`"""

import json
import random
import re
import sys
import threading
from pathlib import Path

KINDS = ["dates", "units", "tone", "hedges"]
WORDS = (
    "order refund parcel invoice delay account password plan upgrade address receipt courier voucher warranty"
)
PROMPT = """You review a support reply.
Reply with JSON: {{"evidence": "...", "verdict": "pass" or "fail"}}

Reply: {answer}
"""


def label_of(number):
    return "pass" if number % 2 else "fail"


def make_cases(count=240, start=0, kinds=KINDS):
    cases = []
    for number in range(start, start + count):
        rng = random.Random(number)
        kind = (kinds + ["plain"] * 7)[number // 2 % (len(kinds) + 7)]
        text = f"note-{number} on {kind}: {' '.join(rng.choices(WORDS.split(), k=14))}"
        cases.append({"id": f"c{number}", "answer": text, "label": label_of(number), "category": kind})
    return cases


def verdict_for(text):
    number, kind = re.search(r"note-(\d+) on (\w+)", text).groups()
    right = (kind == "plain" or f"Mind the {kind}." in text) and "Say the opposite." not in text
    return label_of(int(number) + (not right))


def judge_reply(text):
    return json.dumps({"evidence": "It reads that way to me.", "verdict": verdict_for(text)})


def propose(request):
    """A rule for each kind among the errors. The last kind is left to the slow update."""
    errors = {
        kind: [e["id"] for e in request["errors"] if f" on {kind}:" in e["fields"]["answer"]]
        for kind in KINDS
    }
    if request["task"] == "slow_update":
        return {"text": f"Mind the {KINDS[-1]}." if errors[KINDS[-1]] else ""}
    if request["task"] == "notes":
        return {"text": "Short rules work."}
    found = [kind for kind in KINDS[:-1] if errors[kind]]
    return {
        "edits": [{"op": "append", "text": f"Mind the {k}.", "fixes": errors[k], "reason": k} for k in found]
    }


class Endpoint:
    """What the loopback server does. `reply(text)` answers, unless `fault(number)` gives something else first."""

    def __init__(self):
        self.reply, self.fault, self.url = judge_reply, lambda number: False, ""
        self.bodies, self.answered, self.lock = [], [], threading.Lock()

    def __call__(self, body):
        with self.lock:
            self.bodies.append(body)
            number = len(self.bodies)
        if (fault := self.fault(number)) is not False:
            return fault
        text = "\n".join(message["content"] for message in body["messages"])
        self.answered.append(text)
        return self.reply(text)


def error(status, message="try later", headers=None, **details):
    return status, {"error": {"message": message, **details}}, headers or {}


if __name__ == "__main__":  # as a command proposer, which keeps its requests in the file that it is given
    asked = sys.stdin.read()
    with Path(sys.argv[1]).open("a") as kept:
        kept.write(asked)
    print(json.dumps(propose(json.loads(asked))))
