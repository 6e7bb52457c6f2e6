"""A Hugging Face model run in process by CTranslate2, whose replies do not depend on how calls are batched."""

import asyncio
import importlib.util
import logging
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from filelock import FileLock

from optimizer.errors import InputError
from optimizer.files import digest
from optimizer.models.base import Messages, Model, Reply

log = logging.getLogger(__name__)
BATCH = 6  # small batches of like length pad least, and spread over the cores


def require_extra() -> None:
    if not all(importlib.util.find_spec(name) for name in ("ctranslate2", "torch", "transformers")):
        raise InputError('A local/ model needs the "local" extra. In a clone, run: pip install ".[local]"')


class Local:
    remote = False

    def __init__(self, model: Model, reply_tokens: int) -> None:
        require_extra()
        import ctranslate2
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name, source = model.name, model.name.removeprefix("local/")
        self.used: dict[str, Any] = {
            "max_tokens": model.max_tokens or reply_tokens // 8,
            "temperature": model.temperature or 0,
            "compute_type": model.options.get("compute_type", "int8"),
        }
        try:
            config = transformers.AutoConfig.from_pretrained(source)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
            self.chat = not config.is_encoder_decoder
            self.engine = (ctranslate2.Generator if self.chat else ctranslate2.Translator)(
                str(_converted(source, config, self.used["compute_type"])),
                device="auto",
                compute_type=self.used["compute_type"],
                inter_threads=min(os.cpu_count() or 1, 4),
                intra_threads=max((os.cpu_count() or 1) // 4, 1),
            )
        except (OSError, ValueError) as error:
            said = " ".join(str(error).split())[:300]
            raise InputError(f"{model.name} cannot be loaded: {said}") from None
        window = min(self.tokenizer.model_max_length, getattr(config, "max_position_embeddings", 1 << 20))
        self.room = window - (self.used["max_tokens"] if self.chat else 0)
        self.queue: list[tuple[list[str], asyncio.Future[Reply]]] = []
        self.worker: asyncio.Task[None] | None = None

    def worst_cost(self, messages: Messages) -> float:
        return 0

    async def send(self, messages: Messages) -> Reply:
        if self.chat and self.tokenizer.chat_template:
            text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            tokens = self.tokenizer.tokenize(text, verbose=False)
        else:
            text = "\n\n".join(message["content"] for message in messages)
            tokens = self.tokenizer.convert_ids_to_tokens(self.tokenizer.encode(text, verbose=False))
        if len(tokens) > self.room:
            return Reply(
                f"too long for {self.name}: {len(tokens)} tokens, and it takes {self.room}", "blocked"
            )
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.queue.append((tokens, reply))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return await reply

    async def _work(self) -> None:
        while self.queue:
            await asyncio.sleep(0.002)  # let the rest of a burst join the batch
            batch, self.queue = [item for item in self.queue if not item[1].done()], []
            try:
                replies = await asyncio.to_thread(self._generate, [tokens for tokens, _ in batch])
                for (_, waiting), reply in zip(batch, replies, strict=True):
                    if not waiting.done():
                        waiting.set_result(reply)
            except Exception as error:
                for _, waiting in batch:
                    if not waiting.done():
                        waiting.set_exception(error)

    def _generate(self, batch: list[list[str]]) -> list[Reply]:
        limit, temperature = self.used["max_tokens"], self.used["temperature"]
        options = {"max_batch_size": BATCH, "beam_size": 1}
        if temperature:
            options |= {"sampling_topk": 0, "sampling_temperature": temperature}
        if self.chat:
            results = self.engine.generate_batch(
                batch, max_length=limit, include_prompt_in_result=False, **options
            )
            outputs = [result.sequences_ids[0] for result in results]
        else:
            results = self.engine.translate_batch(
                batch, max_decoding_length=limit, max_input_length=0, **options
            )
            outputs = [self.tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return [
            Reply(
                self.tokenizer.decode(ids, skip_special_tokens=True),
                "length" if len(ids) >= limit else "stop",
                len(tokens),
                len(ids),
            )
            for tokens, ids in zip(batch, outputs, strict=True)
        ]


def _converted(source: str, config: Any, compute_type: str) -> Path:
    """The folder with the model in CTranslate2's format. It is converted once."""
    from ctranslate2.converters import TransformersConverter

    files = sorted((file.name, file.stat().st_mtime_ns) for file in Path(source).glob("*") if file.is_file())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "judge-optimizer"
    folder = cache / digest(source, files or getattr(config, "_commit_hash", None), compute_type)
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"Preparing {source} for its first use.")
            with tempfile.TemporaryDirectory(dir=cache) as partial, warnings.catch_warnings(action="ignore"):
                TransformersConverter(source).convert(f"{partial}/model", quantization=compute_type)
                Path(partial, "model").rename(folder)
    return folder
