"""flan-t5-base on human labels, with one pool of sentences for every optimizer."""

import random
import sqlite3
import tempfile
from pathlib import Path

from benchmarks.simulated import number
from benchmarks.world import Idea, World
from optimizer.background import together, wait
from optimizer.cases.locked import read_all
from optimizer.judge.scores import Scorer
from optimizer.models.base import Model
from optimizer.models.client import connect
from optimizer.search.proposers.library import clauses, roles
from optimizer.setup.init import init
from optimizer.workspace import Workspace

MODEL = "local/google/flan-t5-base"
QUIZ = (
    "You are grading answers to quiz questions.",
    "Question: {question}\nReference: {reference}\nAnswer: {answer}\nIs the answer good? Answer yes or no.\n",
)
DIALOGUE = (
    "You are grading replies in a conversation.",
    "Knowledge: {knowledge}\nMessage: {message}\nAnswer: {answer}\nIs the answer good? Answer yes or no.\n",
)
PROMPTS = {"nq301": QUIZ, "evouna_nq": QUIZ, "begin_wow": DIALOGUE}
FILLER = [
    "Read carefully.",
    "Be strict.",
    "Be lenient.",
    "Think step by step.",
    "Be fair.",
    "Take your time.",
]


def create(root, data, name, seed):
    """A workspace for the set, as a user would make it."""
    prompt, cases = Path(root, "first.txt"), Path(data, name, "cases.jsonl")
    prompt.write_text("\n".join(PROMPTS[name]))
    return init("b", data=cases, prompt=prompt, model=MODEL, split_seed=seed, root=root)


class Real(World):
    is_real = True

    def __init__(self, data, name, seed, out):
        super().__init__()
        self.seed, (self.instructions, self.tail) = seed, PROMPTS[name]
        with tempfile.TemporaryDirectory() as root:
            made = create(root, data, name, seed)
            splits = read_all(Workspace(Path(root), "b"), made.spec)
        self.train, self.validation, self.test = ([case.row for case in part] for part in splits.values())
        self.pool = [clause.text for clause in clauses(roles(made.spec, made.fields))] + FILLER
        self.scorer, self.model = Scorer(made.spec), connect(Model(name=MODEL, max_tokens=8))
        # The judge is deterministic, so a reply is worked out once. It is counted each time.
        self.store = sqlite3.connect(Path(out, "flan-t5.sqlite"), timeout=60, check_same_thread=False)
        self.store.execute("pragma journal_mode = wal")
        self.store.execute("create table if not exists replies (request text primary key, reply text)")

    def answer(self, texts):
        def stored(text):
            return self.store.execute("select reply from replies where request=?", (text,)).fetchone()

        new = [text for text in dict.fromkeys(texts) if not stored(text)]
        replies = wait(together(self.model.send([{"role": "user", "content": text}]) for text in new))
        rows = [
            (text, reply.text if reply.finish == "stop" else "?")
            for text, reply in zip(new, replies, strict=True)
        ]
        with self.store:
            self.store.executemany("insert or replace into replies values (?, ?)", rows)
        return [stored(text)[0].lower() for text in texts]

    def ideas(self, request, prompt, errors, most):
        """Sentences drawn at random from those that the request does not yet hold."""
        fresh = [text for text in self.pool if text not in request] or [
            t for t in self.pool if t not in prompt
        ]
        drawn = random.Random(number(self.seed, request)).sample(fresh, min(most, len(fresh)))
        return [Idea(text) for text in drawn] if errors else []

    def held_out(self, instructions):
        replies = self.answer([self.render(instructions, case) for case in self.test])
        verdicts = [{"yes": "pass", "no": "fail"}.get(reply) for reply in replies]
        return self.scorer.score(
            self.scorer.table(zip((case["label"] for case in self.test), verdicts, strict=True))
        )
