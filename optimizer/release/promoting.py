"""`promote` and `rollback`."""

from pathlib import Path

from optimizer.audit import findings
from optimizer.background import wait
from optimizer.calls import judge_all, paid_judge
from optimizer.cases.store import open_splits
from optimizer.errors import InputError, Refused
from optimizer.files import digest, now, read_text, write_text
from optimizer.judge.prompt import Prompt
from optimizer.judge.released import Look, Release, load_release
from optimizer.judge.scores import Scorer
from optimizer.judge.spec import Spec, load_spec
from optimizer.records import Record
from optimizer.release import looks
from optimizer.workspace import Workspace

RELEASED_FILES = ("release.json", "prompt.md", "judge.toml")


class Promotion(Record):
    name: str
    version: int
    tag: str
    forced: str | None
    review_categories: tuple[str, ...]
    folder: str


def promote(
    name: str | None = None,
    *,
    root: str | Path = ".",
    prompt: str | Path | None = None,
    run: int | None = None,
    force: bool = False,
    reason: str | None = None,
) -> Promotion:
    """Release the prompt that was last tested, if it passed. `force` with a `reason` overrides the test."""
    if force != bool(reason and reason.strip()):
        raise InputError(
            "--force and --reason TEXT go together: the release records why the test was overridden."
        )
    workspace = Workspace.find(name, root)
    with workspace.lock("release"):
        spec, release, earlier = (
            load_spec(workspace.folder),
            load_release(workspace.folder),
            looks.read_looks(workspace),
        )
        candidate = looks.candidate_of(workspace, release, prompt, run)
        if earlier and not prompt and run is None and looks.latest_run(workspace) in (None, earlier[-1].run):
            last = Prompt(earlier[-1].prompt)
            # Once that is released, a later edit by hand is what the user means.
            candidate = (
                candidate
                if release and release.prompt_hash == last.hash and _tagged(workspace, release)
                else last
            )
        if (
            release
            and not _tagged(workspace, release)
            and digest(read_text(workspace.prompt)) == release.replaces
        ):
            candidate = Prompt(release.prompt)  # an interrupted promotion is finished first
        if not (release and (release.prompt_hash, release.setup_hash) == (candidate.hash, spec.setup_hash)):
            look, objection = _evidence(workspace, spec, release, earlier, candidate)
            if objection and not force:
                raise Refused(f"Not promoted: {objection}. To override, add --force --reason TEXT.")
            workspace.git.ensure_repository()
            _keep_hand_edits(workspace, candidate)
            release = _release(workspace, spec, release, candidate, look, reason)
            write_text(workspace.folder / "release.json", release.model_dump_json(indent=1) + "\n")
        _publish(workspace, release)
    return _promotion(workspace, release)


def rollback(name: str | None = None, *, root: str | Path = ".", to: int | None = None) -> Promotion:
    """Go back to the release before the current one, or to version `to`, in a new commit."""
    workspace = Workspace.find(name, root)
    with workspace.lock("release"):
        current, versions, git = load_release(workspace.folder), _versions(workspace), workspace.git
        earlier = [version for version in versions if current and version < current.version]
        version = to if to is not None else max(earlier, default=None)
        if version not in versions:
            known = ", ".join(f"v{one}" for one in versions) or "none"
            raise InputError(
                f"{workspace.name} has no {f'release v{to}' if to else 'earlier release'}. Its releases: {known}."
            )
        paths = [workspace.relative(workspace.folder / file) for file in RELEASED_FILES]
        if git.changed(paths):
            raise InputError(
                f"{workspace.folder} has changes that a rollback would lose. Commit or discard them."
            )
        git.run("checkout", f"refs/tags/{_tag(workspace, version)}", "--", *map(str, paths))
        git.commit_only(paths, f"Roll {workspace.name} back to v{version}\n")
        restored = load_release(workspace.folder)
    assert restored
    return _promotion(workspace, restored)


def _evidence(
    workspace: Workspace, spec: Spec, release: Release | None, earlier: list[Look], candidate: Prompt
) -> tuple[Look | None, str | None]:
    """The look that speaks for the candidate, and what stands against promotion."""
    again, on_disk = f"Run: optimize test {workspace.name}", Prompt.load(workspace.prompt).hash
    tested = [look for look in earlier if look.prompt_hash == candidate.hash]
    if not tested:
        return None, f"this prompt has not been tested. {again}"
    if not (tested := [look for look in tested if look.setup_hash == spec.setup_hash]):
        return None, f"the model, its settings or the policy changed after the test. {again}"
    # Before any release, copying the tested prompt over prompt.md changes nothing that matters.
    baseline = looks.baseline_of(workspace, release).hash
    tested = [
        look
        for look in tested
        if look.baseline_hash == baseline or (not release and baseline == candidate.hash)
    ]
    if not tested or on_disk not in (
        tested[-1].on_disk_hash,
        candidate.hash,
        release and release.prompt_hash,
    ):
        return None, f"the current prompt is not the one that it was compared with. {again}"
    look = tested[-1]
    if not look.passed:
        return look, f"it did not pass the test. {look.summary.rstrip('.')}"
    return look, " and ".join(look.objections) or None


def _keep_hand_edits(workspace: Workspace, candidate: Prompt) -> None:
    """A prompt.md that is about to be replaced gets a commit, unless git has it already."""
    text, path = read_text(workspace.prompt), workspace.relative(workspace.prompt)
    with workspace.ledger() as ledger:
        kept = [candidate.text, *(run.prompt for run in ledger.runs())]
    if text not in kept:
        workspace.git.commit_only([path], f"Keep the prompt of {workspace.name} that a release replaces\n")


def _release(
    workspace: Workspace,
    spec: Spec,
    last: Release | None,
    candidate: Prompt,
    look: Look | None,
    reason: str | None,
) -> Release:
    version = max([last.version if last else 0, *_versions(workspace)]) + 1
    train, validation = open_splits(workspace, spec)
    cases = [*validation, *(case for case in train if case.row.get("golden"))]
    with paid_judge(workspace, spec, "promote", digest(version, candidate.hash, spec.setup_hash)) as decider:
        verdicts = wait(judge_all(decider, candidate, cases))
    judged = [(case, one.verdict) for case, one in zip(cases, verdicts, strict=True) if not one.skipped]
    held_out, scorer = [pair for pair in judged if not pair[0].row.get("golden")], Scorer(spec)
    agreement = findings.agreement(held_out)
    return Release(
        version=version,
        time=now(),
        prompt=candidate.text,
        prompt_hash=candidate.hash,
        replaces=Prompt.load(workspace.prompt).hash,
        setup=spec.setup(),
        setup_hash=spec.setup_hash,
        settings=decider.client.backend.used,
        test=look and look.model_copy(update={"groups": ()}),
        forced=reason,
        review_categories=findings.weak_categories(agreement.size, agreement.parts),
        validation_score=scorer.score(scorer.table((case.label, verdict) for case, verdict in held_out)),
        verdicts={case.id: verdict for case, verdict in judged},
    )


def _publish(workspace: Workspace, release: Release) -> None:
    """What follows release.json. Each part can be done again, so a second try finishes an interrupted one."""
    if _tagged(workspace, release):
        return
    if digest(read_text(workspace.prompt)) == release.replaces:
        write_text(workspace.prompt, release.prompt)
    files = [*(workspace.folder / file for file in (*RELEASED_FILES, "brief.md")), workspace.looks]
    notes = [
        release.test.summary if release.test else "Not tested.",
        release.forced and f"Forced: {release.forced}",
    ]
    message = "\n\n".join([f"Release {workspace.name} v{release.version}", *filter(None, notes)]) + "\n"
    workspace.git.commit_only([workspace.relative(file) for file in files if file.exists()], message)
    workspace.git.tag(_tag(workspace, release.version), message)


def _tag(workspace: Workspace, version: int) -> str:
    return f"judge/{workspace.name}/v{version}"


def _versions(workspace: Workspace) -> list[int]:
    names = workspace.git.names(f"refs/tags/judge/{workspace.name}/")
    return sorted(int(name[1:]) for name in names if name[0] == "v" and name[1:].isdecimal())


def _tagged(workspace: Workspace, release: Release) -> bool:
    return release.version in _versions(workspace)


def _promotion(workspace: Workspace, release: Release) -> Promotion:
    return Promotion(
        name=workspace.name,
        version=release.version,
        tag=_tag(workspace, release.version),
        forced=release.forced,
        review_categories=release.review_categories,
        folder=str(workspace.folder),
    )
