"""What the ledger keeps about a run. The terminal, the report and `--json` all read these."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from optimizer.errors import InputError

type Confusion = list[list[int]]  # a row for each label; a column for each verdict, then one for unreadable


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def checked(cls, data: Any, where: object) -> Self:
        """The record for data from a user's file, or an error that names the key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"])
            problem = first["msg"].removeprefix("Value error, ")
            if first["type"] == "extra_forbidden":
                problem = "unknown key. Remove it, or check its spelling"
            elif key in ("version", "format") and first["type"] == "literal_error":
                problem = "written by a newer judge-optimizer. Upgrade to open it"
            raise InputError(f"{where}: {f'{key}: ' if key else ''}{problem}.") from None


class Edit(Record):
    """A change to one line. It names the line by its text, which outlasts line numbers."""

    op: Literal["append", "insert_after", "replace", "delete", "slow_update"]
    text: str = ""
    target: str = ""
    occurrence: int = 0  # which of several lines with the target's text
    fixes: tuple[str, ...] = ()
    reason: str = ""

    def __str__(self) -> str:
        return " ".join([self.op, *(f'"{part}"' for part in (self.target, self.text) if part)])


class Rejection(Record):
    """An edit or a patch that lost, where it lost, and its change in score."""

    edits: tuple[Edit, ...]
    stage: Literal["reply", "check", "screen", "merge", "gate"]
    why: str
    change: float | None = None  # at the screen, an estimate from train
    bound: bool = False  # stopped early: the change is at most this
    against: str = ""  # hash of the prompt that it tried to improve


class Acceptance(Record):
    """A patch that passed the gate."""

    edits: tuple[Edit, ...]
    prompt: str
    before: float
    after: float
    p_value: float
    joint_p_value: float | None = None  # of a run's first patches, where they were tested as one
    fixed: tuple[str, ...]  # ids of train cases, among those judged with both prompts
    broke: tuple[str, ...]

    @property
    def chance(self) -> str:
        joint = self.joint_p_value
        return f"p = {self.p_value:.2g}" + (
            "" if joint is None else f" ({joint:.2g} for the first patches as one)"
        )


class Standing(Record):
    """How a prompt does on the validation set."""

    score: float
    confusion: Confusion
    categories: dict[str, tuple[int, int]]  # agreed, judged


class Step(Record):
    """A finished step. Step 0 is the baseline."""

    number: int
    kind: Literal["baseline", "edits", "slow_update", "last"]
    judge_calls: int
    standing: Standing
    waiting: tuple[Edit, ...] = ()  # passed the screen, and wait for the gate
    rejected: tuple[Rejection, ...] = ()
    accepted: Acceptance | None = None
    notes: str = ""
    commit: str = ""


class Run(Record):
    id: int
    name: str
    seed: int
    inputs: dict[str, str]  # a hash of each thing that a resume needs unchanged
    context: str  # hash of the model, settings and data that a rejection holds for
    prompt: str
    started: str
    labels: tuple[str, ...]
    score: str
    max_steps: int
    max_calls: int
    max_cost: float | None = None
    first_commit: str = ""
    seconds: float = 0
    finished: bool = False
    stop_reason: str | None = None
    settings: dict[str, Any] = {}  # what the judge's calls really used
    skipped: dict[str, str] = {}  # cases that could not be judged, with the cause
    doubts: tuple[str, ...] = ()  # train cases that every prompt got wrong

    @property
    def branch(self) -> str:
        return f"optimize/{self.name}/{self.id}"


class Spend(Record):
    """Totals for one role's calls. Open calls were sent and have not been answered."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    unpriced: int = 0
    open_calls: int = 0
    open_cost: float = 0
