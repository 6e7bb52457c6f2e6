"""What a model is, what it replies, and what a back end must do."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import ConfigDict, Field, field_validator

from optimizer.records import Record

type Messages = list[dict[str, str]]
MAX_REPLY_CHARS = 200_000


class Settings(Record):
    """A table of judge.toml."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Model(Settings):
    name: str = Field(min_length=1, description="Any LiteLLM name, or `local/HUB_ID_OR_FOLDER`")
    api_base: tuple[str, ...] = Field(default=(), description="The endpoint's URL, or a list of replicas")
    api_key_env: str | None = Field(
        default=None, description="The environment variable with the key, if not the provider's usual one"
    )
    temperature: float | None = Field(default=None, ge=0, description="Left out if the model refuses it")
    max_tokens: int | None = Field(
        default=None,
        gt=0,
        description="Longest reply. Unset: 2,048 for a judge and 4,096 for a proposer; four times that for "
        "a known reasoning model, and an eighth for a local one",
    )
    timeout: float = Field(default=300, gt=0, description="Longest wait for one attempt, in seconds")
    price: tuple[float, float] | None = Field(
        default=None,
        description="Dollars for a million input and output tokens, if LiteLLM does not know them",
    )
    options: dict[str, Any] = Field(
        default={},
        description="More arguments for LiteLLM, such as `reasoning_effort`; `compute_type` for a local model",
    )

    @field_validator("api_base", mode="before")
    @classmethod
    def _urls(cls, value: Any) -> Any:
        urls = [value] if isinstance(value, str) else value
        if isinstance(urls, list | tuple):
            for url in map(str, urls):
                if not re.fullmatch(r"https?://[^\s@?]+", url):
                    raise ValueError(
                        "give an http(s) URL with no password or query; keys go in the environment"
                    )
        return urls

    @field_validator("options")
    @classmethod
    def _no_keys(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in options:
            if re.search("api_key|secret|password|_token$|headers$", name):
                raise ValueError(f"{name} could hold a key. Put keys in the environment")
            if name in {*cls.model_fields, "model", "messages", "stream", "n", "max_completion_tokens"}:
                raise ValueError(f"{name} cannot be set here")
        return options

    @property
    def is_local(self) -> bool:
        return self.name.startswith("local/")

    def identity(self) -> dict[str, Any]:
        """What decides a reply. How the call travels and what it costs do not."""
        return self.model_dump(
            include={"name", "temperature", "max_tokens", "options"}, exclude_defaults=True
        )


class Reply(NamedTuple):
    """`blocked`: the model would not take this request (too long, or filtered), and `text` says why."""

    text: str
    finish: Literal["stop", "length", "refused", "blocked"] = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0


@dataclass
class Transient(Exception):
    """A failed attempt that is worth repeating."""

    cause: str
    rate_limited: bool = False
    retry_after: float = 0
    hung: bool = False


class Backend(Protocol):
    name: str
    used: dict[str, Any]  # the settings that calls are really made with
    remote: bool  # whether an attempt can hang

    async def send(self, messages: Messages) -> Reply:
        """One attempt. Raises Transient, or Stopped where trying again cannot help."""

    def worst_cost(self, messages: Messages) -> float | None:
        """The most that this request can cost, or None if the price is unknown."""
