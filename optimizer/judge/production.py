"""The judge in production. It needs only the judge's folder."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from optimizer.background import submit
from optimizer.errors import InputError, Unavailable
from optimizer.files import append_row, now
from optimizer.judge.deciding import Decider, Verdict
from optimizer.judge.prompt import Prompt, field_name
from optimizer.judge.released import Release, load_release
from optimizer.judge.spec import Spec, label_key, load_spec
from optimizer.judge.stats import Rate, corrected_rate
from optimizer.models.client import Client, connect

__all__ = ["Judge", "Verdict"]
logger = logging.getLogger(__name__)
type Fields = Mapping[str, Any]


def load_folder(folder: Path) -> tuple[Spec, Prompt, Release | None]:
    spec, prompt, release = load_spec(folder), Prompt.load(folder / "prompt.md"), load_release(folder)
    if release and release.prompt_hash != prompt.hash:
        raise InputError(
            f"{folder / 'prompt.md'} differs from release v{release.version}. Restore it from git, "
            "or test and promote the change."
        )
    if release and release.setup_hash != spec.setup_hash:
        logger.warning(
            f"{folder / 'judge.toml'} differs from release v{release.version}: verdicts carry no version."
        )
    return spec, prompt, release


class Judge:
    """Safe to share between threads and event loops. A call that keeps failing gives no verdict, with
    `error` and `review` set. A refused key or model raises Stopped, and a missing field InputError."""

    def __init__(
        self,
        spec: Spec,
        prompt: Prompt,
        release: Release | None,
        client: Client,
        log: Path | None,
        sample: float,
    ) -> None:
        self.spec, self.prompt, self.release, self.log, self.sample = spec, prompt, release, log, sample
        self.version = release.version if release and release.setup_hash == spec.setup_hash else None
        self._decider = Decider(spec, client, release.review_categories if release else ())
        self._window = 32 * client.pace.most

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        concurrency: int | None = None,
        patience: float = 60,
        log: str | Path | None = None,
        sample: float = 0.05,
    ) -> Self:
        """`patience` is the seconds for which a failing call is retried. With `log`, a random `sample`
        of the cases, and all that need review, are appended to that file for `optimize label`."""
        if (concurrency is not None and concurrency < 1) or not 0 <= sample <= 1:
            raise InputError("concurrency must be at least 1, and sample from 0 to 1.")
        spec, prompt, release = load_folder(Path(folder))
        client = Client(connect(spec.model), concurrency or spec.concurrency, patience=patience)
        return cls(spec, prompt, release, client, Path(log) if log else None, sample)

    def __call__(self, case: Fields | None = None, /, **fields: Any) -> Verdict:
        return submit(self._decide({**(case or {}), **fields})).result()

    async def acall(self, case: Fields | None = None, /, **fields: Any) -> Verdict:
        return await asyncio.wrap_future(submit(self._decide({**(case or {}), **fields})))

    def many(self, cases: Iterable[Fields]) -> list[Verdict]:
        return list(self.stream(cases))

    async def amany(self, cases: Iterable[Fields]) -> list[Verdict]:
        return await asyncio.gather(*map(self.acall, cases))

    def stream(self, cases: Iterable[Fields]) -> Iterator[Verdict]:
        """Verdicts in the order of the cases, each as soon as it is there."""
        ahead: deque[Future[Verdict]] = deque()
        try:
            for case in cases:
                ahead.append(submit(self._decide(case)))
                while ahead and (len(ahead) >= self._window or ahead[0].done()):
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            for unwanted in ahead:
                unwanted.cancel()

    def feedback(self, case: Fields, verdict: Verdict, label: object) -> None:
        """Log a person's label for a case that was judged. A disagreement is queued by `optimize label`."""
        if self.log is None:
            raise InputError("Feedback needs a log. Pass log= to Judge.load.")
        if label_key(label) not in self.spec.label_for:
            raise InputError(f'"{label}" is not one of {", ".join(self.spec.labels)}.')
        self._record(_named(case) | {"label": label}, verdict, sampled=False)

    def pass_rate(self, approved: int, cases: int) -> Rate | None:
        """The share of cases that people would approve, corrected for the errors measured on the test set."""
        test = self.release.test if self.release and self.version else None
        return corrected_rate(approved, cases, *test.approvals) if test and test.approvals else None

    def metric(self, **sources: str) -> Callable[..., float]:
        """A DSPy metric: 1 for an approval, the place on an ordered scale, and 0 where there is no verdict.
        A field is read from the prediction, then the example. `reference="example.answer"` says where else."""
        if self.spec.positive is None and not self.spec.ordered:
            raise InputError("A metric needs to know which label approves. Set positive in judge.toml.")

        def metric(
            example: Any, prediction: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
        ) -> float:
            sides = {"example": dict(example.items()), "prediction": dict(prediction.items())}
            paths = {name: source.partition(".") for name, source in sources.items()}
            mapped = {name: sides[side][key] for name, (side, _, key) in paths.items()}
            result = self(sides["example"] | sides["prediction"] | mapped)
            if result.failed:
                raise Unavailable(result.error)
            return self.spec.favour(result.verdict)

        return metric

    async def _decide(self, case: Fields) -> Verdict:
        fields = _named(case)
        try:
            verdict = await self._decider.decide(self.prompt, fields)
        except Unavailable as error:
            verdict = Verdict(None, error=f"failed: {error}", review=True, skipped=True)
        case_id = None if fields.get("id") is None else str(fields["id"])
        verdict = replace(verdict, id=case_id, version=self.version)
        self._record(fields, verdict, sampled=random.random() < self.sample)
        return verdict

    def _record(self, fields: dict[str, Any], verdict: Verdict, sampled: bool) -> None:
        human = self.spec.label_for.get(label_key(fields.get("label")))
        if self.log is None or not (sampled or verdict.review or human not in (None, verdict.verdict)):
            return
        case = {name: value for name, value in fields.items() if name != "label"}
        entry = {
            "format": 1,
            "time": now(),
            "version": self.version,
            "case": case,
            "verdict": verdict.verdict,
        }
        try:
            append_row(self.log, entry | {"review": verdict.review, "human": human, "sampled": sampled})
        except OSError as error:  # a full disk must not cost the caller a verdict
            logger.warning(f"{self.log} cannot be written: {error}")


def _named(case: Fields) -> dict[str, Any]:
    return {field_name(str(name)): value for name, value in case.items()}
