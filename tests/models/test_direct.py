"""The route that does without LiteLLM. What both routes must do is in test_client.py."""

import os

import pytest

from benchmarks.server import serve
from optimizer.background import wait
from optimizer.errors import Stopped
from optimizer.files import json_lines
from optimizer.models.base import Model, Transient
from optimizer.models.client import connect
from optimizer.models.direct import Direct
from tests import scripted

HELLO = [{"role": "user", "content": "héllo 你好"}]


def backend(url, **settings):
    return connect(Model(**{"name": "openai/judge", "api_base": url} | settings))


@pytest.mark.parametrize(
    ("settings", "direct"),
    [
        ({"name": "openai/Qwen/Qwen3-8B", "temperature": 0, "price": (1, 2)}, True),
        ({"name": "openai/gpt-4o-mini"}, False),
        ({"name": "openai/gpt-5-of-our-gateway"}, False),
        ({"name": "hosted_vllm/judge"}, False),
        ({"options": {"seed": 1}}, False),
        ({"api_base": ()}, False),
    ],
)
def test_litellm_gets_every_model_that_it_could_translate_for_or_price(settings, direct):
    assert isinstance(backend("http://127.0.0.1/v1", **settings).route, Direct) == direct


def test_both_routes_send_the_same_request_and_read_the_same_reply(endpoint):
    endpoint.reply, settings = lambda text: f"{text}!", {"name": "openai/team/judge", "temperature": 0.5}
    direct = wait(backend(f"{endpoint.url}/", **settings).send(HELLO))
    assert direct == wait(backend(endpoint.url, options={"seed": 1}, **settings).send(HELLO))
    assert direct.text == "héllo 你好!"
    assert endpoint.bodies[0] | {"seed": 1} == endpoint.bodies[1]


@pytest.mark.parametrize("body", ["<html>", {"error": {"message": "busy"}}, {"choices": [{"message": 3}]}])
def test_a_reply_that_is_no_completion_is_a_failed_call(endpoint, body):
    endpoint.reply = lambda text: (200, body, {})
    with pytest.raises(Transient, match="not a chat completion"):
        wait(backend(endpoint.url).send(HELLO))


def test_half_a_character_in_a_reply_does_not_fail_the_call(endpoint):
    endpoint.reply = lambda text: "pass \ud83d"
    assert wait(backend(endpoint.url).send(HELLO)).text.startswith("pass")


def test_a_redirect_is_named_and_not_followed(endpoint):
    other = scripted.Endpoint()
    with serve(other) as url:
        endpoint.reply = lambda text: (307, {}, {"Location": url})
        with pytest.raises(Stopped, match=f"redirects to {url}"):
            wait(backend(endpoint.url).send(HELLO))
    assert not other.bodies


@pytest.mark.parametrize(("no_proxy", "answerer"), [("", "proxy"), ("127.0.0.1", "server")])
def test_the_proxy_of_the_environment_is_used(endpoint, monkeypatch, no_proxy, answerer):
    endpoint.reply = lambda text: "server"
    with serve(lambda body: "proxy") as url:
        monkeypatch.setenv("http_proxy", url.removesuffix("/v1").removeprefix("http://"))
        monkeypatch.setenv("no_proxy", no_proxy)
        assert wait(backend(endpoint.url).send(HELLO)).text == answerer


def test_judging_loads_no_litellm_and_leaves_no_connection_open(project):
    cases = project.write("new.jsonl", json_lines(scripted.make_cases(3)))
    done = project.cli("judge", cases, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert len(done.stdout.splitlines()) == 3
    assert "aiohttp" in done.stderr
    assert "litellm" not in done.stderr
    assert "Unclosed" not in done.stderr
