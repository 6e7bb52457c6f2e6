import time

import pytest

from benchmarks.server import completion, serve
from optimizer.background import together, wait
from optimizer.errors import InputError, Stopped
from optimizer.ledger import Ledger
from optimizer.models import client
from optimizer.models.account import Account
from optimizer.models.base import Model
from optimizer.models.client import Client, connect
from tests import scripted
from tests.scripted import error


@pytest.fixture(params=[{}, {"options": {"seed": 1}}], ids=["direct", "litellm"])
def connected(endpoint, tmp_path, request):
    endpoint.reply = lambda text: "fine"
    with Ledger(tmp_path / "ledger.sqlite") as ledger:

        def make(concurrency=8, **settings):
            usual = {"name": "openai/judge", "api_base": endpoint.url} | request.param
            model = Model.model_validate(usual | settings)
            return Client(connect(model), concurrency, Account(ledger, "work"))

        yield make


def ask(model, *texts, repeat=0):
    return wait(
        together(model.ask([{"role": "user", "content": str(text)}], repeat) for text in texts or ["hello"])
    )


def test_a_reply_is_paid_for_once_and_each_repeat_is_a_call(connected, endpoint):
    ask(connected(), "same", "same")
    ask(connected(), "same")
    assert len(endpoint.bodies) == 1
    for repeat in range(5):
        ask(connected(), "same", repeat=repeat)
    assert len(endpoint.bodies) == 5


def test_retry_after_is_honoured_and_no_retry_is_hidden(connected, endpoint):
    times = []
    endpoint.fault = lambda n: (
        times.append(time.monotonic()) or (n == 1 and error(429, headers={"Retry-After": 1}))
    )
    model = connected()
    assert ask(model)[0].text == "fine"
    assert (len(times), model.account.calls) == (2, 1)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401, "bad key"), "key is missing or was refused"),
        (error(404, "The model does not exist"), "does not exist"),
        (
            error(429, "You exceeded your current quota", code="insufficient_quota"),
            "quota or credit is used up",
        ),
        (error(400, "Your credit balance is too low"), "quota or credit is used up"),
    ],
)
def test_a_lasting_failure_stops_every_call_with_its_cause(connected, endpoint, fault, cause):
    endpoint.fault, model = lambda number: fault, connected()
    with pytest.raises(Stopped, match=cause):
        ask(model, *range(100))
    assert len(endpoint.bodies) <= 8
    assert model.account.calls == 0


def test_an_endpoint_that_never_answered_is_given_up_soon(connected, endpoint, monkeypatch):
    monkeypatch.setattr(client, "FIRST_PATIENCE", 0.3)
    endpoint.fault = lambda number: None
    with pytest.raises(Stopped, match=r"failed \d+ times"):
        ask(connected())


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        ((200, completion(None, "length"), {}), "length"),
        ((200, completion(None, "content_filter"), {}), "blocked"),
        (error(400, "rejected", code="content_policy_violation"), "blocked"),
        (
            (200, completion("") | {"choices": [{"message": {"role": "assistant", "refusal": "No."}}]}, {}),
            "refused",
        ),
        ((200, completion("") | {"choices": []}, {}), "stop"),
        ("x" * 200_001, "refused"),
    ],
    ids=range(6),
)
def test_a_reply_that_does_not_raise_is_named_for_what_it_is(connected, endpoint, reply, finish):
    endpoint.reply = lambda text: reply
    assert ask(connected())[0].finish == finish


def test_a_model_that_refuses_temperature_works_and_the_settings_say_so(connected, endpoint):
    refusal = error(400, "Unsupported value: 'temperature' does not support 0")
    endpoint.fault = lambda number: "temperature" in endpoint.bodies[number - 1] and refusal
    for name in ("openai/judge", "openai/gpt-5"):  # refused by the server, and by LiteLLM before sending
        model = connected(name=name, temperature=0)
        assert ask(model, name)[0].text == "fine"
        assert "temperature" not in model.backend.used


def test_cost_is_known_or_null_never_a_false_zero(connected):
    assert ask(connected(), 1)[0].cost is None
    assert ask(connected(name="openai/gpt-4o-mini"), 2)[0].cost > 0
    assert ask(connected(price=(1, 2)), 3)[0].cost == pytest.approx(120e-6)


def test_rate_limits_lower_the_calls_in_flight(connected, endpoint):
    endpoint.fault, model = lambda number: number <= 24 and error(429), connected(32)
    ask(model, *range(32))
    assert model.pace.slots < 16


def test_replicas_share_the_calls_and_a_broken_one_is_passed_over(connected, endpoint):
    other = scripted.Endpoint()
    other.reply = endpoint.reply
    with serve(other) as url:
        model = connected(api_base=[endpoint.url, url])
        ask(model, *range(40))
        assert min(len(endpoint.bodies), len(other.bodies)) >= 5
        other.fault = lambda number: error(500)
        assert {reply.text for reply in ask(model, *range(40, 80))} == {"fine"}


def test_a_key_cannot_be_put_in_the_settings():
    for settings in ({"options": {"api_key": "sk-1"}}, {"api_base": "http://me:word@127.0.0.1/v1"}):
        with pytest.raises(InputError, match="environment"):
            Model.checked({"name": "openai/judge"} | settings, "judge.toml")
