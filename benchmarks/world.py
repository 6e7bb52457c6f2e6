"""What every optimizer is given: the same cases, judge and proposer. Calls are counted here, outside them."""

import threading
import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Idea:
    """A line to add, or with `delete` a line to remove."""

    text: str
    fixes: tuple = ()
    delete: bool = False


@dataclass
class Meter:
    judge_times: list = field(default_factory=list)  # when each judge call was answered
    proposer_calls: int = 0
    proposer_chars: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def proposed(self, request, reply):
        with self.lock:
            self.proposer_calls += 1
            self.proposer_chars += len(request) + len(reply)
        return reply


class World:
    """An optimizer changes `instructions`. The fields and the last line stay, in `tail`."""

    is_real = False
    instructions: str
    tail: str
    train: list
    validation: list

    def __init__(self):
        self.meter = Meter()

    def render(self, instructions, case):
        lines = [line for line in instructions.split("\n") if line.strip() and not line.startswith("<!--")]
        return "\n".join([*lines, self.tail.format(**case)])

    def judge(self, texts):
        replies = self.answer(texts)
        self.meter.judge_times += [time.monotonic()] * len(texts)
        return replies

    def answer(self, texts):
        """yes or no for each request, not counted."""
        raise NotImplementedError

    def ideas(self, request, prompt, errors, most):
        """The proposer's ideas, given the parts of a request that hold the prompt and the errors."""
        raise NotImplementedError

    def held_out(self, instructions):
        """Balanced agreement on cases that no optimizer saw."""
        raise NotImplementedError

    def useless(self, instructions):
        """How many added lines do no good, where that is known."""
        return 0
