"""A program as the proposer: one JSON object on standard input, and one on standard output."""

import asyncio
import contextlib
import json
import os
import shlex
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

from optimizer.errors import InputError
from optimizer.files import redact
from optimizer.models.base import MAX_REPLY_CHARS, Messages, Model, Reply
from optimizer.models.client import Client
from optimizer.search.proposers.protocol import Json, Junk, check_shape, shortened


def _is_file(path: Path) -> bool:
    with contextlib.suppress(OSError):  # a script given inline is too long for a name
        return path.is_file()
    return False


class Program:
    """It stands where a model would, so that the client stores its replies for a resume."""

    remote = False

    def __init__(self, model: Model, root: Path) -> None:
        self.name = model.name
        self.used: dict[str, Any] = {}
        self.timeout = model.timeout if "timeout" in model.model_fields_set else 3600
        try:
            words = shlex.split(model.name.removeprefix("command:"))
        except ValueError as error:
            raise InputError(f'The proposer "{model.name}" cannot be read: {error}.') from None
        # It starts in an empty folder, so the files that it names need their full paths.
        self.words = [str((root / word).absolute()) if _is_file(root / word) else word for word in words]
        if not words or not shutil.which(self.words[0]):
            raise InputError(
                f'The proposer "{model.name}" names no program that can be run. Check judge.toml.'
            )

    def worst_cost(self, messages: Messages) -> float:
        return 0

    async def send(self, messages: Messages) -> Reply:
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            process = await asyncio.create_subprocess_exec(
                *self.words,
                cwd=folder,
                stdin=asyncio.subprocess.PIPE,
                stdout=out,
                stderr=err,
                process_group=0,
            )
            try:
                await asyncio.wait_for(process.communicate(messages[0]["content"].encode()), self.timeout)
            except TimeoutError:
                return Reply(f"it gave no answer in {self.timeout:g} s", "refused")
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
                    await process.wait()
            if process.returncode:
                err.seek(max(err.tell() - 2000, 0))
                said = " ".join(redact(err.read().decode(errors="replace")).split())[-300:]
                return Reply(f"it exited with code {process.returncode}: {said}", "refused")
            out.seek(0)
            return Reply(redact(out.read(4 * MAX_REPLY_CHARS + 4).decode("utf-8-sig", errors="replace")))


class CommandProposer:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def ask(self, request: Json) -> Json:
        messages = [{"role": "user", "content": json.dumps(shortened(request), ensure_ascii=False) + "\n"}]
        reply, keys = await self.client.ask(messages, subject=request["task"]), [self.client.key(messages, 0)]
        if reply.finish != "stop":
            raise Junk(reply.text, keys)
        try:
            return check_shape(json.loads(reply.text), request["task"], keys)
        except ValueError, RecursionError:
            raise Junk(
                f"it is not JSON: {reply.text[:60]!r}" if reply.text.strip() else "it is empty", keys
            ) from None
