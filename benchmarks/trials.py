"""One optimizer on one world. Each trial has a process and a folder of its own, and its result is kept."""

import contextlib
import gc
import io
import json
import logging
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import ours, rivals
from benchmarks.real import PROMPTS, Real
from benchmarks.simulated import SHAPES, Simulated
from optimizer.files import append_row


class Trial(NamedTuple):
    world: str
    optimizer: str  # gepa, skillopt, ours, or a variant of ours
    budget: int
    seed: int
    latency: float = 0


def measure(trial, data, out):
    real = trial.world in PROMPTS
    world = Real(data, trial.world, trial.seed, out) if real else Simulated(SHAPES[trial.world], trial.seed)
    rival = {"gepa": rivals.gepa, "skillopt": rivals.skillopt}.get(trial.optimizer)
    logging.disable()
    gc.freeze()  # a forked process would otherwise copy every page that the collector visits
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        began, arguments = time.monotonic(), (world, trial.seed, folder, trial.budget, trial.latency)
        history = rival(*arguments) if rival else ours.ours(*arguments, variant=trial.optimizer)
        seconds = time.monotonic() - began
    start, final, meter = (
        world.held_out(world.instructions),
        history[-1][1] if history else world.instructions,
        world.meter,
    )
    times = meter.judge_times
    curve = (
        []
        if real
        else [
            (n, times[min(n, len(times)) - 1] - began, 100 * (world.held_out(p) - start)) for n, p in history
        ]
    )
    return {
        "trial": trial,
        "start": start,
        "gain": 100 * (world.held_out(final) - start),
        "changed": world.render(final, world.train[0]) != world.render(world.instructions, world.train[0]),
        "useless": world.useless(final),
        "calls": len(times),
        "proposer_calls": meter.proposer_calls,
        "proposer_tokens": meter.proposer_chars / 4,
        "seconds": seconds,
        "curve": curve,
        "prompt": final,
    }


def _measure(arguments):
    return measure(*arguments)


def results(trials, data, out, workers=None):
    """The result of each trial, by trial. Delete results.jsonl to measure again."""
    path = Path(out, "results.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    done = {
        Trial(*row["trial"]): row
        for row in map(json.loads, path.read_text().splitlines() if path.exists() else ())
    }
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["benchmarks.trials", "optimizer.search.proposers.model", "gepa", "skillopt.engine.trainer"]
    )
    with context.Pool(workers or os.cpu_count(), maxtasksperchild=1) as pool:
        for row in pool.imap_unordered(
            _measure, [(one, data, out) for one in dict.fromkeys(trials) if one not in done]
        ):
            append_row(path, row)
            done[row["trial"]] = row
    return {trial: done[trial] for trial in trials}
