"""A run with a fifth of its calls failing and an outage of a minute, against a quiet run of the same seed.

python -m benchmarks.faults
"""

import random
import tempfile
import time

from benchmarks import ours
from benchmarks.server import serve
from benchmarks.simulated import Shape, Simulated
from optimizer import api

OUTAGE_AT, OUTAGE_SECONDS, HUNG_SECONDS = 500, 60, 120


def night(failing):
    world, rng, outage = Simulated(Shape(), 0), random.Random(0), []

    def script(body):
        if failing and not outage and len(world.meter.judge_times) >= OUTAGE_AT:
            outage.append(time.monotonic() + OUTAGE_SECONDS)
        if outage and time.monotonic() < outage[0]:
            return None
        if rng.random() >= failing:
            return ours.reply(world, body)
        fault = rng.choice([429, 500, "dropped", "hung"])
        time.sleep(HUNG_SECONDS if fault == "hung" else 0)
        return (fault, {"error": {"message": "try later"}}, {}) if fault in (429, 500) else None

    with tempfile.TemporaryDirectory() as folder, serve(script) as url:
        ours.workspace(world, folder, url)
        status = api.run(root=folder)
        print(
            f"{failing:.0%} failing: {status.judge_calls:,} judge calls in {status.seconds:.0f} s. {status.summary}"
        )
        return api.diff(root=folder).prompt


if __name__ == "__main__":
    assert night(0) == night(0.2), "the prompts differ"
    print("Both runs ended with the same prompt.")
