import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.server import serve
from optimizer import api
from optimizer.files import json_lines
from optimizer.judge.spec import Spec
from tests import scripted

os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
}
os.environ |= {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "OPENAI_API_KEY": "sk-secret-of-the-tests",
}
gc.set_threshold(100_000)  # as the command does, for speed
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class Project:
    """A workspace with one judge, `j`, in the current folder."""

    def __init__(self, root, endpoint):
        self.root, self.endpoint = root, endpoint
        self.folder, self.data = root / "judge_prompts/j", root / "data/j"
        self.prompt, self.asked = self.folder / "prompt.md", root.parent / "asked.jsonl"

    def init(self, cases=None, prompt=scripted.PROMPT, **options):
        proposer = f"command:{sys.executable} {scripted.__file__} {self.asked}"
        options = {"model": "openai/judge", "api_base": self.endpoint.url, "proposer": proposer} | options
        data = self.write("cases.jsonl", json_lines(cases or scripted.make_cases()))
        api.init(
            "j", data=data, prompt=prompt and self.write("prompt.txt", prompt), root=self.root, **options
        )
        return self

    def write(self, name, text):
        path = self.root.parent / name
        path.write_text(text, encoding="utf-8")
        return path

    def configure(self, table, text):
        path = self.folder / "judge.toml"
        lines = path.read_text().split("\n")
        at = next(i for i, line in enumerate(lines) if line.startswith(f"[{table}]"))
        path.write_text("\n".join([*lines[: at + 1], text, *lines[at + 1 :]]))

    def propose_with(self, body):
        """Make the proposer a program in which `request` is given, and `reply` is to be set."""
        script = f"import json, sys\nasked = sys.stdin.read()\nopen({str(self.asked)!r}, 'a').write(asked)\n"
        script += f"request = json.loads(asked)\nreply = {{'text': '', 'edits': []}}\n{body}\n"
        script += "print(reply if isinstance(reply, str) else json.dumps(reply))"
        return f"command:{sys.executable} {self.write('proposer.py', script)}"

    def with_rules(self, *kinds):
        """A file with prompt.md and these rules."""
        rules = "".join(f"Mind the {kind}.\n" for kind in kinds)
        return self.write(f"with-{'-'.join(kinds)}.md", rules + self.prompt.read_text())

    def release(self, *kinds):
        return api.promote(
            prompt=self.with_rules(*kinds or scripted.KINDS), force=True, reason="to set up a test"
        )

    def split(self, name):
        return [json.loads(line) for line in (self.data / f"{name}.jsonl").read_text().split("\n") if line]

    def requests(self):
        return [json.loads(line) for line in self.asked.read_text().splitlines()]

    def git(self, *words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.run(
            ["git", *identity, *words], cwd=self.root, capture_output=True, text=True, check=True
        ).stdout

    def start(self, *words, **options):
        command, pipe = [sys.executable, "-m", "optimizer", *map(str, words)], subprocess.PIPE
        return subprocess.Popen(command, cwd=self.root, stdout=pipe, stderr=pipe, text=True, **options)

    def cli(self, *words, **options):
        process = self.start(*words, **options)
        out, err = process.communicate(timeout=120)
        assert "Traceback" not in err
        return subprocess.CompletedProcess(words, process.returncode, out, err)


@pytest.fixture
def endpoint():
    script = scripted.Endpoint()
    with serve(script) as script.url:
        yield script


@pytest.fixture
def blank(tmp_path, endpoint, monkeypatch):
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(
        "optimizer.audit.auditing.CASES_IN_A_TEST", 4
    )  # the probes are most of a look's calls
    return Project(root, endpoint)


@pytest.fixture
def project(blank):
    return blank.init()


@pytest.fixture(scope="session")
def spec():
    return lambda **table: Spec.model_validate(
        {"labels": ["pass", "fail"], "model": {"name": "openai/judge"}} | table
    )


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture
def page():
    """A page in real Chromium. A script error fails the test."""
    import shutil

    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        tab, errors = browser.new_page(), []
        tab.on("pageerror", errors.append)
        yield tab
        browser.close()
    assert not errors
