"""What comes back from a hosted model, whichever way the request went."""

from dataclasses import dataclass
from typing import Any, Protocol

from optimizer.models.base import Messages
from optimizer.records import Record


class Message(Record):
    content: str | None = None
    refusal: str | None = None
    provider_specific_fields: dict[str, Any] | None = None


class Choice(Record):
    message: Message
    finish_reason: str | None = None


class Usage(Record):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(Record):
    choices: list[Choice]
    usage: Usage | None = None


@dataclass
class HttpError(Exception):
    """A request that got no reply, or none that can be read, has the status 500."""

    status: int
    said: str
    code: str = ""
    retry_after: str = ""  # the header


class Route(Protocol):
    info: dict[str, Any]  # the model's entry in LiteLLM's table

    async def post(
        self, base: str | None, messages: Messages, settings: dict[str, Any]
    ) -> tuple[Completion, float | None]:
        """One HTTP request. Returns the reply and, if it is known, its cost. Raises HttpError."""
