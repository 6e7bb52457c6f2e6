"""Options in, one call, output out."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from optimizer import api
from optimizer.cli import words
from optimizer.cli.output import live_progress, note, show, show_json
from optimizer.errors import InputError, Refused, Stopped

SETTINGS: dict[str, Any] = {"no_args_is_help": True, "add_completion": False, "rich_markup_mode": None}
app = typer.Typer(
    help="Tune an LLM judge's prompt against human labels, without passing noise off as gain.",
    epilog="Start with: optimize demo. For your own judge: init, run, report, test, promote.",
    pretty_exceptions_enable=False,
    **SETTINGS,
)
data = typer.Typer(help="Add cases, or check the splits.", **SETTINGS)
app.add_typer(data, name="data")

Name = Annotated[
    str | None, Argument(metavar="[NAME]", help="The judge. May be left out where there is one.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
RunArgument = Annotated[int | None, Argument(metavar="[RUN]", help="The run's number. Default: the latest.")]
RunOption = Annotated[
    int | None, Option("--run", help="Take this run's final prompt. Default: the latest run's.")
]
PromptFile = Annotated[Path | None, Option("--prompt", help="Take this file: a prompt.md edited by hand.")]
Concurrency = Annotated[int | None, Option(help="Most calls in flight. Default: from judge.toml, or 32.")]
NameAndFile = Annotated[
    list[str], Argument(metavar="[NAME] FILE", help="The judge, and a CSV, TSV, xlsx or JSON file.")
]


def _name_and(words: list[str]) -> tuple[str | None, str]:
    if len(words) > 2:
        raise InputError(f"Too many arguments: {' '.join(words)}. Quote one that has spaces.")
    return words[0] if len(words) == 2 else None, words[-1]


@app.command()
def demo(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A new folder. Default: judge-demo.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run, test and promote the shipped example. No API key is needed."""
    result = api.demo(folder)
    show(result, as_json, words.demo)
    raise typer.Exit(0 if result.release else Refused.exit_code)


@app.command()
def init(
    name: Annotated[str, Argument(metavar="NAME", help="A name for the judge.")],
    data: Annotated[Path, Option(help="Labelled cases: CSV, TSV, xlsx, JSON or JSON Lines.")],
    model: Annotated[str, Option(help="The judge: a LiteLLM name, or local/HUB_ID_OR_FOLDER.")],
    prompt: Annotated[
        Path | None, Option(help="Your prompt, with {name} or {{ name }} for each column.")
    ] = None,
    api_base: Annotated[
        str | None, Option(help="The URL of the model's server, if it is not the provider's.")
    ] = None,
    proposer: Annotated[
        str | None,
        Option(help="A model, library, or command:PROGRAM ARGS. Default: the judge, or library if local."),
    ] = None,
    label: Annotated[str | None, Option(help="The label's column. Several, with commas, vote.")] = None,
    scale: Annotated[str, Option(help="Labels that are ordered words, lowest first: poor,fair,good.")] = "",
    group: Annotated[str | None, Option(help="The column whose cases must share a split.")] = None,
    split_seed: Annotated[int, Option(help="Another number gives other splits.")] = 0,
    as_json: Json = False,
) -> None:
    """Create a judge from a file of labelled cases."""
    result = api.init(
        name,
        data=data,
        model=model,
        prompt=prompt,
        api_base=api_base,
        proposer=proposer,
        label=label,
        scale=[word.strip() for word in scale.split(",") if word.strip()],
        group=group,
        split_seed=split_seed,
    )
    show(result, as_json, words.created)


@data.command("add")
def data_add(
    arguments: NameAndFile,
    picked: Annotated[
        bool, Option("--picked", help="They were chosen for the judge's errors: train only.")
    ] = False,
    golden: Annotated[
        bool, Option("--golden", help="Train only, and `check` demands that they stay right.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add labelled cases. No case ever changes split."""
    show(api.data_add(*_name_and(arguments), picked=picked, golden=golden), as_json, words.added)


@data.command("check")
def data_check(name: Name = None, as_json: Json = False) -> None:
    """Report the health of the splits."""
    result = api.data_check(name)
    show(result, as_json, words.data)
    raise typer.Exit(0 if result.ok else Refused.exit_code)


@app.command()
def run(
    name: Name = None,
    max_calls: Annotated[
        int | None, Option(help="Most judge calls. Default: from judge.toml, or 10,000.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(help="Most dollars. Default: 25, where the price is known.")
    ] = None,
    max_time: Annotated[str | None, Option(help="Most time for this command, such as 45m or 8h.")] = None,
    concurrency: Concurrency = None,
    seed: Annotated[int | None, Option(help="For the run's random choices. Default: 0.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate calls and cost, and call no model.")] = False,
    as_json: Json = False,
) -> None:
    """Search for a better prompt, or resume an interrupted search."""
    from optimizer.search.budget import seconds

    limit = seconds(max_time)
    if dry_run:
        show(api.dry_run(name, max_calls=max_calls, max_cost=max_cost), as_json, words.estimate)
        return
    with live_progress(name, limit):
        result = api.run(
            name,
            max_calls=max_calls,
            max_cost=max_cost,
            max_time=max_time,
            concurrency=concurrency,
            seed=seed,
        )
    show(result, as_json, words.status)


@app.command()
def status(name: Name = None, run: RunArgument = None, as_json: Json = False) -> None:
    """Show what a run is doing or did."""
    show(api.status(name, run=run), as_json, words.status)


@app.command()
def log(name: Name = None, run: RunArgument = None, as_json: Json = False) -> None:
    """List a run's steps, with every edit and why it lost."""
    show(api.log(name, run=run), as_json, words.log)


@app.command()
def diff(name: Name = None, run: RunArgument = None, as_json: Json = False) -> None:
    """Show a run's final prompt against its first."""
    show(api.diff(name, run=run), as_json, words.diff)


@app.command()
def report(
    name: Name = None,
    run: RunArgument = None,
    out: Annotated[Path | None, Option(help="The HTML file. Default: runs/NAME/report-RUN.html.")] = None,
    as_json: Json = False,
) -> None:
    """Write a run's report, as HTML and as Markdown."""
    show(api.report(name, run=run, out=out), as_json, words.report)


@app.command()
def test(
    name: Name = None,
    prompt: PromptFile = None,
    run: RunOption = None,
    unseen: Annotated[
        bool, Option("--unseen", help="Use only new test cases, and start the count of looks again.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Spend one look at the locked test set on the new prompt."""
    result = api.test(name, prompt=prompt, run=run, unseen=unseen)
    show(result, as_json, lambda look: words.look(look, name or ""))
    raise typer.Exit(0 if result.passed else Refused.exit_code)


@app.command()
def promote(
    name: Name = None,
    prompt: PromptFile = None,
    run: RunOption = None,
    force: Annotated[
        bool, Option("--force", help="Promote though the test says no. Needs --reason.")
    ] = False,
    reason: Annotated[str | None, Option(help="Why it is forced. The release records it.")] = None,
    as_json: Json = False,
) -> None:
    """Release the prompt that passed the test: commit and tag it."""
    show(api.promote(name, prompt=prompt, run=run, force=force, reason=reason), as_json, words.promotion)


@app.command()
def rollback(
    name: Name = None,
    to: Annotated[int | None, Option(help="The version. Default: the one before the current.")] = None,
    as_json: Json = False,
) -> None:
    """Go back to an earlier release."""
    show(api.rollback(name, to=to), as_json, words.promotion)


@app.command()
def judge(
    arguments: NameAndFile,
    concurrency: Concurrency = None,
    log: Annotated[bool, Option("--log", help="Keep hard cases and a random sample for `label`.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON object, with the verdicts and pass rate.")
    ] = False,
) -> None:
    """Print a verdict for each case of a file, as JSON Lines."""

    def line(verdict: Any) -> None:
        keys = ("id", "verdict", "error", "review", "evidence", "findings", "version")
        show_json({key: getattr(verdict, key) for key in keys})

    result = api.judge(
        *_name_and(arguments), concurrency=concurrency, log=log, each=None if as_json else line
    )
    show(result, as_json, words.judged) if as_json else note("\n".join(words.judged(result)))
    raise typer.Exit(Stopped.exit_code if result.failed else 0)


@app.command()
def check(
    name: Name = None,
    offline: Annotated[
        bool, Option("--offline", help="Call no model: compare the files with the release.")
    ] = False,
    threshold: Annotated[
        float | None, Option(help="The lowest passing score. Default: no drop from the release.")
    ] = None,
    junit: Annotated[Path | None, Option(help="The JUnit file. Default: runs/NAME/check.xml.")] = None,
    summary: Annotated[Path | None, Option(help="The Markdown file. Default: runs/NAME/check.md.")] = None,
    as_json: Json = False,
) -> None:
    """Fail if the prompt or the model has regressed. For CI."""
    result = api.check(name, offline=offline, threshold=threshold, junit=junit, summary=summary)
    show(result, as_json, words.checked)
    raise typer.Exit(0 if result.passed else Refused.exit_code)


@app.command()
def audit(
    name: Name = None,
    cases: Annotated[
        int, Option(help="Most cases. Each takes its repeats and up to three more calls.")
    ] = 200,
    repeats: Annotated[int, Option(help="Calls for each case, to measure flips.")] = 5,
    as_json: Json = False,
) -> None:
    """Measure the judge's stability and biases."""
    show(api.audit(name, cases=cases, repeats=repeats), as_json, words.audit)


@app.command()
def explain(
    arguments: Annotated[
        list[str], Argument(metavar="[NAME] CASE", help="The judge, and a train or validation id.")
    ],
    as_json: Json = False,
) -> None:
    """Show one verdict, from raw row to final label."""
    show(api.explain(*_name_and(arguments)), as_json, words.explanation)


@app.command()
def label(
    name: Name = None,
    log: Annotated[Path | None, Option(help="Production's log. Default: runs/NAME/traffic.jsonl.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1. Default: any free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in the browser.")] = True,
    as_json: Json = False,
) -> None:
    """Label hard and sampled cases blind, in the browser."""
    show(api.label(name, log=log, port=port, browser=browser), as_json, words.labelled)


@app.command()
def export(
    to: Annotated[str, Option(help="messages, promptfoo or inspect.")],
    name: Name = None,
    out: Annotated[Path | None, Option(help="The folder. Default: exports/NAME/TARGET.")] = None,
    as_json: Json = False,
) -> None:
    """Write the release for another tool."""
    show(api.export(name, to=to, out=out), as_json, words.exported)
