"""`label`: a page for blind labelling, on loopback only."""

import contextlib
import json
import logging
import secrets
import threading
import webbrowser
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import Field

from optimizer.cases.health import some
from optimizer.errors import InputError, Interrupted
from optimizer.files import check_size, read_text
from optimizer.judge.prompt import Prompt
from optimizer.judge.spec import load_spec
from optimizer.records import Record
from optimizer.review.answers import Answers
from optimizer.review.queue import Waiting, waiting
from optimizer.workspace import Workspace

logger = logging.getLogger(__name__)
MAX_BODY_BYTES = 100_000


class Labelled(Record):
    name: str
    answered: int
    waiting: int
    warnings: tuple[str, ...] = ()


class Answer(Record):
    position: int = Field(ge=0)
    label: str
    rationale: str = ""
    golden: bool = False


class Page(ThreadingHTTPServer):
    def __init__(self, port: int, name: str, queue: Sequence[Waiting], answers: Answers) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.name, self.queue, self.answers = name, queue, answers
        self.answered: dict[int, Answer] = {}
        self.token = secrets.token_urlsafe()

    def view(self, position: int) -> dict[str, Any]:
        """What the judge and others said, and why the case is here, are sent only once it has an answer."""
        view = {
            "name": self.name,
            "labels": self.answers.spec.labels,
            "total": len(self.queue),
            "done": len(self.answered),
        }
        if position >= len(self.queue):
            return view | {"position": len(self.queue), "fields": None}
        one, answer = self.queue[position], self.answered.get(position)
        view |= {"position": position, "fields": [(name, one.case.row[name]) for name in self.answers.fields]}
        told = {"verdict": one.verdict, "earlier": one.earlier, "chosen": one.chosen}
        return view | {"answer": answer.model_dump() | told if answer else None}

    def answer(self, body: bytes) -> dict[str, Any]:
        answer = Answer.model_validate_json(body)
        if answer.label not in self.answers.spec.labels or answer.position >= len(self.queue):
            raise ValueError("no such label or case")
        self.answers.add(self.queue[answer.position], answer.label, answer.rationale.strip(), answer.golden)
        self.answered[answer.position] = answer
        return self.view(answer.position)


class Handler(BaseHTTPRequestHandler):
    server: Page
    wbufsize = -1

    def do_GET(self) -> None:
        page, (_, route, position) = self.server, self.path.partition("/case/")
        if not self._ours(needs_token=bool(route)):
            self._send(403, {"error": "refused"})
        elif self.path == "/":
            self._send(200, read_text(Path(__file__).with_name("page.html")).replace("TOKEN", page.token))
        elif route and position[:9].isdecimal():
            self._send(200, page.view(int(position[:9])))
        elif route:
            self._send(200, page.view(max(page.answered, default=-1) + 1))
        else:
            self._send(404, {"error": "not found"})

    def do_POST(self) -> None:
        if not self._ours(needs_token=True):
            self._send(403, {"error": "refused"})
        elif self.path == "/quit":
            self._send(200, {})
            self.wfile.flush()
            threading.Thread(target=self.server.shutdown).start()
        else:
            try:
                if not 0 < (size := int(self.headers.get("Content-Length", 0))) <= MAX_BODY_BYTES:
                    raise ValueError("the answer is empty or too long")
                self._send(200, self.server.answer(self.rfile.read(size)))
            except (ValueError, OSError) as error:
                self._send(400, {"error": str(error)})

    def _ours(self, needs_token: bool) -> bool:
        """Another site can make a browser call this port, or point its own name at it."""
        host = self.headers.get("Host")
        return (
            host in (f"127.0.0.1:{self.server.server_port}", f"localhost:{self.server.server_port}")
            and self.headers.get("Origin") in (None, f"http://{host}")
            and (
                not needs_token
                or secrets.compare_digest(
                    self.headers.get("X-Token", "").encode(), self.server.token.encode()
                )
            )
        )

    def _send(self, status: int, content: str | dict[str, Any]) -> None:
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        own = f"'nonce-{self.server.token}'" if isinstance(content, str) else "'none'"
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/html; charset=utf-8" if isinstance(content, str) else "application/json"
        )
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        policy = f"default-src 'none'; script-src {own}; style-src {own}; connect-src 'self'; frame-ancestors 'none'"
        self.send_header("Content-Security-Policy", policy)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are no news."""


def label(
    name: str | None = None,
    *,
    root: str | Path = ".",
    log: str | Path | None = None,
    port: int = 0,
    browser: bool = True,
    ready: Callable[[str], None] | None = None,
) -> Labelled:
    """Serve the page until the person finishes or presses Ctrl-C. `ready` gets its URL, in place of the browser."""
    workspace = Workspace.find(name, root)
    spec, fields = load_spec(workspace.folder), Prompt.load(workspace.prompt).fields
    if log:
        check_size(Path(log))
    with workspace.lock("labelling"), contextlib.closing(Answers(workspace, spec, fields)) as answers:
        queue = waiting(
            workspace, spec, fields, Path(log or workspace.traffic), {case.id for case in answers.cases}
        )
        if not queue:
            return Labelled(name=workspace.name, answered=0, waiting=0)
        try:
            page = Page(port, workspace.name, queue, answers)
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
            ) from None
        with page, contextlib.suppress(KeyboardInterrupt, Interrupted):
            url = f"http://127.0.0.1:{page.server_port}/"
            logger.info(f"{len(queue)} cases are waiting at {url} (Ctrl-C to finish).")
            if ready or browser:
                threading.Thread(target=ready or webbrowser.open, args=(url,), daemon=True).start()
            page.serve_forever(0.1)
    warnings = [f"Kept out, since they are tied to a held-out case: {some(answers.kept_out)}."] * bool(
        answers.kept_out
    )
    done = len(page.answered)
    return Labelled(name=workspace.name, answered=done, waiting=len(queue) - done, warnings=tuple(warnings))
