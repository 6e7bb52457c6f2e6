"""Every benchmark, with one command. It prints the tables of docs/benchmarks.md, and draws its plot."""

import argparse
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.ours import ABLATIONS, SINGLY
from benchmarks.simulated import SHAPES, Simulated
from benchmarks.trials import Trial, results

SEEDS, MORE_SEEDS = range(1000, 1020), range(2000, 2060)  # the search's constants were set on lower ones
REAL_SEEDS = range(1, 4)
FULL, DEFAULT = 8000, 10_000
REAL_BUDGETS = {"nq301": 3000, "evouna_nq": 5000}
NAMES = {"gepa": "GEPA", "skillopt": "SkillOpt", "ours": "judge-optimizer"}


class Bench:
    def __init__(self, data, out, workers):
        self.data, self.out, self.workers = data, Path(out), workers

    def rows(self, cells, seeds, latency=0, workers=None):
        """For each (world, optimizer, budget), its result on each seed."""
        trials = {cell: [Trial(*cell, seed, latency) for seed in seeds] for cell in cells}
        done = results(
            [one for part in trials.values() for one in part], self.data, self.out, workers or self.workers
        )
        return {cell: [done[one] for one in part] for cell, part in trials.items()}


def mean(rows, key):
    return fmean(row[key] for row in rows)


def gain(rows):
    return f"{mean(rows, 'gain'):.1f} ± {stdev(row['gain'] for row in rows) / len(rows) ** 0.5:.1f}"


def perfect(world):
    return f"{fmean(Simulated(SHAPES[world], seed).perfect_gain() for seed in MORE_SEEDS):.1f}"


def table(title, head, body):
    print(f"\n### {title}\n")
    for row in (head, ["---"] * len(head), *body):
        print(f"| {' | '.join(map(str, row))} |")


def name(optimizer, budget):
    return NAMES[optimizer] + (f", `--max-calls {budget}`" if optimizer == "ours" else "")


def headline(bench):
    entries = [("skillopt", FULL), ("gepa", FULL), *(("ours", budget) for budget in (1000, 2000, FULL))]
    rows = bench.rows([(world, *entry) for world in ("strong", "weak") for entry in entries], MORE_SEEDS)
    body = [
        [
            world,
            name(*entry),
            gain(part),
            f"{mean(part, 'calls'):,.0f}",
            f"{mean(part, 'proposer_calls'):.0f}",
            f"{mean(part, 'proposer_tokens'):,.0f}",
            f"{mean(part, 'useless'):.1f}",
        ]
        for (world, *entry), part in rows.items()
    ]
    head = [
        "proposer",
        "optimizer",
        "gain",
        "judge calls",
        "proposer calls",
        "proposer tokens",
        "useless edits",
    ]
    table("Gain for calls", head, body)
    print(f"\nOne good rule for each kind, and no other line, gains {perfect('strong')}.")
    plot(rows, bench.out / "gain.png")


def firm(bench):
    """The lead over GEPA depends on the simulator's constants, so the headline is repeated with others."""
    rows = bench.rows([("firm judge", "gepa", FULL), ("firm judge", "ours", FULL)], MORE_SEEDS)
    table(
        "A firmer judge",
        ["GEPA", "ours", "a perfect prompt"],
        [[*map(gain, rows.values()), perfect("firm judge")]],
    )


def plot(rows, path):
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    calls = range(0, FULL + 1, 100)
    for panel, world in zip(panels, ("strong", "weak"), strict=True):
        for optimizer in reversed(NAMES):
            curves = [row["curve"] for row in rows[world, optimizer, FULL]]
            gains = [fmean([0, *(g for n, _, g in curve if n <= at)][-1] for curve in curves) for at in calls]
            panel.plot(calls, gains, label=NAMES[optimizer])
        panel.set(title=f"Simulated judge, {world} proposer", xlabel="judge calls")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("held-out gain (points)")
    panels[0].legend()
    figure.savefig(path, dpi=90)


def useless(bench):
    worlds = [world for world in SHAPES if world.startswith("useless")]
    rows = bench.rows([("useless", rival, FULL) for rival in ("skillopt", "gepa")], SEEDS)
    rows |= bench.rows([("useless", "ours", DEFAULT)], MORE_SEEDS)
    rows |= bench.rows([(world, "ours", DEFAULT) for world in worlds[1:]], SEEDS)
    body = [
        [
            world,
            NAMES[optimizer],
            f"{sum(row['changed'] for row in part)} of {len(part)}",
            f"{mean(part, 'calls'):,.0f}",
            f"{max(row['calls'] for row in part):,}",
        ]
        for (world, optimizer, _), part in rows.items()
    ]
    table(
        "Useless proposer",
        ["shape", "optimizer", "runs that changed the prompt", "mean calls", "most calls"],
        body,
    )


def shapes(bench):
    worlds = [
        world
        for world in SHAPES
        if world not in ("strong", "weak", "firm judge") and not world.startswith("useless")
    ]
    entries = [("gepa", FULL), ("ours", FULL)]  # GEPA is the better rival
    rows = bench.rows([(world, *entry) for world in worlds for entry in entries], SEEDS)
    body = [
        [
            world,
            *(gain(rows[world, *entry]) for entry in entries),
            f"{mean(rows[world, 'ours', FULL], 'calls'):,.0f}",
            f"{mean(rows[world, 'ours', FULL], 'useless'):.1f}",
        ]
        for world in worlds
    ]
    table(
        "Other shapes",
        ["shape", "GEPA", "ours", "our calls", "our useless edits"],
        body,
    )


def ablations(bench):
    parts = ["ours", *ABLATIONS]
    rows = bench.rows([("weak", part, 2000) for part in parts], SEEDS)
    rows |= bench.rows(
        [("useless", part, DEFAULT) for part in ("ours", "no screen", "a bare > at the gate")], SEEDS
    )
    body = []
    for part in parts:
        weak, null = rows["weak", part, 2000], rows.get(("useless", part, DEFAULT))
        changed = f"{sum(row['changed'] for row in null)} of {len(null)}" if null else ""
        body.append(
            ["all of it" if part == "ours" else part, gain(weak), f"{mean(weak, 'useless'):.1f}", changed]
        )
    table("Ablations", ["method", "gain", "useless edits", "useless proposer: changed"], body)
    small = bench.rows([("16 small kinds", part, FULL) for part in ("ours", SINGLY)], SEEDS)
    table("On 16 small kinds", ["method", "gain"], [[cell[1], gain(part)] for cell, part in small.items()])


def timing(bench):
    """In process, an optimizer mostly waits, so many can run at once. The command needs a core."""
    rivals = bench.rows([("strong", rival, FULL) for rival in ("skillopt", "gepa")], SEEDS, 0.2, workers=20)
    rows = rivals | bench.rows([("strong", "ours", FULL)], SEEDS, 0.2, workers=5)
    rows |= bench.rows([("strong", "command", FULL)], SEEDS, 0.2)
    target, body = max(mean(part, "gain") for part in rivals.values()), []
    for (_, optimizer, _), part in rows.items():
        moments = sorted(seconds for row in part for _, seconds, _ in row["curve"])
        gains = [
            fmean([0, *(g for _, s, g in row["curve"] if s <= at)][-1] for row in part) for at in moments
        ]
        times = [
            next(
                (f"{at:.0f} s" for at, reached in zip(moments, gains, strict=True) if reached >= goal - 1e-9),
                "never",
            )
            for goal in (min(mean(one, "gain") for one in rivals.values()), target)
        ]
        body.append(
            [
                NAMES.get(optimizer, "the same, as the command"),
                gain(part),
                f"{mean(part, 'seconds'):.0f} s",
                *times,
            ]
        )
    table(
        "Time",
        ["optimizer", "gain", "whole run", "to the weaker rival's gain", "to the better rival's"],
        body,
    )


def real(bench):
    cells = [(world, optimizer, budget) for world, budget in REAL_BUDGETS.items() for optimizer in NAMES]
    rows = bench.rows([("nq301", "gepa", 6000), ("nq301", "ours", 1500), *cells], REAL_SEEDS, workers=1)
    body = [
        [
            world,
            NAMES[optimizer],
            f"{mean(part, 'calls'):,.0f}",
            f"{mean(part, 'gain'):.1f}",
            ", ".join(f"{row['gain']:.1f}" for row in part),
        ]
        for (world, optimizer, _), part in rows.items()
    ]
    table("One pool of sentences", ["set", "optimizer", "judge calls", "mean gain", "each split"], body)


def library(bench):
    rows = bench.rows([("nq301", "library", DEFAULT)], REAL_SEEDS, workers=1)
    rows |= bench.rows([(world, "library", DEFAULT) for world in ("evouna_nq", "begin_wow")], [1], workers=1)
    body = [
        [
            world,
            f"{mean(part, 'start'):.3f}",
            f"{mean(part, 'gain'):.1f}",
            ", ".join(f"{row['gain']:.1f}" for row in part),
            f"{mean(part, 'calls'):,.0f}",
        ]
        for (world, _, _), part in rows.items()
    ]
    table("The library proposer", ["set", "start", "mean gain", "each split", "judge calls"], body)


def main():
    simulated = {part.__name__: part for part in (headline, firm, useless, shapes, ablations, timing)}
    parts = simulated | {"real": real, "library": library}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--data", help="the folder with SET/cases.jsonl, for the real judge")
    parser.add_argument(
        "--out", default="benchmarks/out", help="keeps finished trials; delete it to measure again"
    )
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    for part in options.parts or (parts if options.data else simulated):
        parts[part](Bench(options.data, options.out, options.workers))


if __name__ == "__main__":
    main()
