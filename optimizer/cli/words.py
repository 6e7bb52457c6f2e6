"""Each command's result in words. The last line says what to do next."""

import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from optimizer.cli.output import dollars
from optimizer.files import duration

if TYPE_CHECKING:
    from optimizer.audit.auditing import Audit
    from optimizer.audit.explaining import Explanation
    from optimizer.cases.adding import DataReport
    from optimizer.demo import Demo
    from optimizer.history import Diff, Log, Status
    from optimizer.judge.released import Look
    from optimizer.release.checking import Checked
    from optimizer.release.exporting import Exported
    from optimizer.release.promoting import Promotion
    from optimizer.release.serving import Judged
    from optimizer.report.reporting import Report
    from optimizer.review.serving import Labelled
    from optimizer.search.budget import Estimate
    from optimizer.setup.init import Created

Lines = Iterator[str]
MOST_PARTS = 10


def created(result: Created) -> Lines:
    spec = result.spec
    kind = (
        "a scale"
        if spec.ordered
        else "a pair"
        if spec.data.pair
        else f'"{spec.positive}" approves'
        if spec.positive
        else "classes"
    )
    yield f"Created {result.folder}."
    yield f"  labels: {', '.join(spec.labels)} ({kind}), from the column {', '.join(spec.data.label)}"
    yield f"  the judge sees: {', '.join(result.fields)}"
    if result.hidden:
        yield f"  stored but not shown: {', '.join(result.hidden)}"
    if result.giveaways:
        yield f"  not shown, and would give the label away: {', '.join(result.giveaways)}"
    yield f"  kept in one split: near-duplicates, and cases with the same {spec.data.group}"
    words = "".join(f", {word} for {label}" for word, label in spec.reply.words.items())
    yield f'  the verdict: "{spec.reply.key}" in JSON, or a bare label{words}'
    yield f"  score: {spec.score}; proposer: {spec.proposer and spec.proposer.name}"
    yield from _splits(result.data)
    yield f"Next: read {result.folder}/prompt.md and judge.toml, then: optimize run {result.name} --dry-run"


def _splits(report: DataReport) -> Lines:
    for split, counts in report.splits.items():
        yield f"  {split}: {sum(counts.values())} cases ({', '.join(f'{label}: {n}' for label, n in counts.items())})"
    yield f"The test set can show a gain of about {100 * report.smallest_gain:.0f} points or more."
    yield from (f"Warning: {warning}" for warning in report.warnings)


def added(report: DataReport) -> Lines:
    yield f"Added {report.added} cases. {report.known} were there already; {report.relabelled} got a new label."
    yield from data(report)


def data(report: DataReport) -> Lines:
    yield from _splits(report)
    yield (
        f"Next: optimize run {report.name}"
        if report.ok
        else f"Next: mend the splits, then: optimize data check {report.name}"
    )


def estimate(result: Estimate) -> Lines:
    yield f"The baseline takes {result.baseline_calls:,} judge calls. A run may take up to {result.max_calls:,}."
    yield (
        f"Estimate: {result.judge_calls:,} judge calls, {result.proposer_calls} proposer calls, "
        f"{result.input_tokens:,} input tokens, {dollars(result.cost_usd)}. Reasoning tokens come on top."
    )
    yield from (f"Warning: {warning}" for warning in result.warnings)
    yield f"No model was called. Next: optimize run {result.name}"


def status(result: Status) -> Lines:
    yield result.summary
    yield (
        f"{result.step} steps, {result.judge_calls:,} judge calls, {result.proposer_calls} proposer calls, "
        f"{dollars(result.cost_usd)}, {duration(result.seconds)}. History: git log -p {result.branch}"
    )
    for case, cause in list(result.skipped.items())[:5]:
        yield f"Case {case} was left out for every prompt: {cause}"
    if len(result.skipped) > 5:
        yield f"{len(result.skipped) - 5} more were left out: see optimize status {result.name} --json"
    yield f"Next: {result.next}"


def log(result: Log) -> Lines:
    from optimizer.history import describe

    for step in result.steps:
        yield describe(step)
        yield from (f"  + {edit}" for edit in (step.accepted.edits if step.accepted else ()))
        for lost in step.rejected:
            yield from [f"  - {'; '.join(map(str, lost.edits))}: {lost.why}"] if lost.edits else []
    yield from status(result.status)


def diff(result: Diff) -> Lines:
    yield result.diff or "The prompt is unchanged."
    yield f"Next: {result.status.next}"


def report(result: Report) -> Lines:
    yield result.headline
    yield f"For a pull request: {result.markdown}"
    yield f"Next: open {result.html}"


def look(result: Look, name: str = "") -> Lines:
    yield result.summary
    if result.outcome != "alone":
        yield f"Look {result.number} at these cases needed p ≤ {result.alpha:.2g}, and got {result.p_value:.2g}."
    if result.skipped:
        yield f"{result.skipped} cases could not be judged, and were left out for both prompts."
    yield from (f"  {probe} probe: {old:.0%} to {new:.0%}" for probe, (old, new) in result.probes.items())
    if result.passed and result.objections:
        yield f"Promotion will be refused: {' and '.join(result.objections)}."
        yield f"Next: guard against that by hand, then: optimize test {name or 'NAME'} --prompt FILE"
    elif result.passed:
        yield f"Next: optimize promote {name}".strip()
    else:
        yield f"Keep the current prompt. Next: label more cases, then: optimize data add {name or 'NAME'} FILE"


def promotion(result: Promotion) -> Lines:
    yield f"{result.name} is at v{result.version}, tagged {result.tag}." + f" Forced: {result.forced}" * bool(
        result.forced
    )
    if result.review_categories:
        yield f"These categories always come back for review: {', '.join(result.review_categories)}."
    yield f'Next: ship {result.folder}, and load it with Judge.load("{result.folder}")'


def judged(result: Judged) -> Lines:
    counts = ", ".join(f"{label}: {n}" for label, n in result.counts.items())
    yield f"Judged {result.cases} cases ({counts}). {result.review} need review."
    if result.pass_rate is not None:
        corrected = result.corrected_pass_rate or "needs a tested release that beats chance"
        yield f"Pass rate: {result.pass_rate:.1%} as judged. Corrected for the judge's errors: {corrected}."
    if result.failed:
        yield f"{result.failed} calls failed. Next: check the endpoint, and judge those cases again."
    else:
        yield f"Next: to label the hard cases, judge with --log, then: optimize label {result.name}"


def checked(result: Checked) -> Lines:
    yield from (f"{'pass' if item.passed else 'FAIL'}  {item.name}: {item.detail}" for item in result.items)
    yield f"Wrote {result.junit} and {result.summary}."
    mend = f"Failed. Next: undo the change, or look at a case with: optimize explain {result.name} CASE"
    yield "Passed: nothing to do." if result.passed else mend


def audit(result: Audit) -> Lines:
    yield f"Audit of {result.name} on {result.cases} cases outside the test set ({result.skipped} could not be judged)."
    for name, finding in result.findings.items():
        yield f"{'!' if finding.flagged else ' '} {name}: {finding.conclusion}"
        if str(finding.size) not in finding.conclusion:
            yield f"      size: {finding.size}"
        parts = sorted(finding.parts.items(), key=lambda part: -part[1].cases)
        yield from (f"      {part}: {rate}, of {rate.cases}" for part, rate in parts[:MOST_PARTS])
        if parts[MOST_PARTS:]:
            yield f"      and {len(parts) - MOST_PARTS} smaller ones, which the report lists"
        if finding.flagged and finding.examples:
            yield f"      examples: {', '.join(finding.examples)}"
    if any(finding.flagged for finding in result.findings.values()):
        yield f"Next: read an example marked ! with: optimize explain {result.name} CASE"
    else:
        yield f"Nothing stands out. Next: optimize report {result.name}"


def explanation(result: Explanation) -> Lines:
    yield f"== raw row\n{json.dumps(result.row, ensure_ascii=False, indent=1)}"
    for stage, value in result.steps:
        yield f"== {stage}"
        if stage == "messages":
            yield from (f"[{message['role']}]\n{message['content']}" for message in value)
        else:
            yield value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
    verdict = result.verdict
    yield "== verdict"
    yield f"{verdict.verdict or verdict.error}{', for review' * verdict.review}; people said {result.row['label']}"
    agrees = verdict.verdict == result.row["label"]
    yield (
        "They agree: nothing to do." if agrees else f"Next: if the label is right, optimize run {result.name}"
    )


def labelled(result: Labelled) -> Lines:
    yield f"{result.answered} cases labelled, and {result.waiting} still waiting."
    yield from (f"Warning: {warning}" for warning in result.warnings)
    if result.answered or result.waiting:
        yield f"Next: optimize run {result.name}"
    else:
        yield f"Next: log some traffic with: optimize judge {result.name} FILE --log"


def exported(result: Exported) -> Lines:
    yield f"Wrote {', '.join(result.files)} in {result.folder}."
    yield from (f"Not carried over: {lost}" for lost in result.not_carried)
    yield f"Next: {result.usage}"


def demo(result: Demo) -> Lines:
    yield result.test.summary
    yield f"Promoted as {result.release.tag}." if result.release else "Not promoted."
    yield f"The report: {result.report}"
    yield f"Next: git -C {shlex.quote(result.folder)} log -p {result.run.branch}"
