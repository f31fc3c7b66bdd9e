"""The endpoints' client against a mock server: what it sends, and what it makes of each fault."""

import json
import logging
import threading
import traceback

import pytest

from hamo.core.errors import EndpointError, InputError, PromptTooLong
from hamo.core.records import Decoding, Reply, Usage
from hamo.rollout.endpoints import client
from hamo.rollout.parsing import without_thoughts
from hamo.rollout.shapes import schema_of
from tests.endpoints import PLAIN, SECRET, Connected, Server, ask, completion, refusal
from tests.roles.panel import Vote

SHAPED = Decoding(0, 20, schema=schema_of(Vote))


def in_turn(*responses):
    responses = iter(responses)
    return lambda request: next(responses)


def test_a_request_has_every_parameter_and_its_reply_has_the_servers_counts(server):
    server.respond = in_turn(completion(" yes\n"), completion("{", finish="length"))
    assert ask(server, PLAIN, SHAPED) == [(Reply("yes", False), Usage(11, 3)), (Reply("{", True), Usage(11, 3))]
    plain, shaped = server.requests
    assert plain.path == "/v1/chat/completions"
    assert plain.body == {
        **{"model": "org/big", "messages": [{"role": "user", "content": "Well?"}], "max_tokens": 20},
        **{"temperature": 0.5, "top_p": 0.9, "seed": 5, "chat_template_kwargs": {"enable_thinking": False}},
    }
    schema = shaped.body["response_format"]["json_schema"]["schema"]
    assert schema == json.loads(SHAPED.schema) | {"additionalProperties": False}


def test_a_role_sends_its_own_key_or_the_shared_one_and_nothing_of_another_products(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "foreign")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: foreign\nAuthorization: foreign")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/foreign")
    ask(server)
    monkeypatch.setenv("HAMO_API_KEY", "shared")
    monkeypatch.setenv("HAMO_JUDGE_API_KEY", " own\r\n")
    monkeypatch.setenv("HAMO_TEACHER_API_KEY", "")
    ask(server)
    ask(server, role="teacher")
    assert [request.headers.get("authorization") for request in server.requests] == [
        None,
        "Bearer own",
        "Bearer shared",
    ]
    assert "foreign" not in str(server.requests)


@pytest.mark.parametrize("flaw", ["\n", " ", "é"])
def test_a_key_that_no_header_can_hold_is_refused_unseen(monkeypatch, flaw):
    monkeypatch.setenv("HAMO_API_KEY", f"{SECRET}{flaw}x")
    with pytest.raises(InputError, match="HAMO_API_KEY has a space") as refused:
        Connected()
    assert SECRET not in str(refused.value)


def test_passing_faults_are_retried_and_counted(server):
    server.respond = in_turn(None, refusal(429, "slow down"), refusal(503, "loading"), completion("yes"))
    assert ask(server, compute=(compute := Connected()))[0].text == "yes"
    assert len(compute.retries) == 3


@pytest.mark.parametrize(
    ("status", "content", "tries", "words"),
    [
        (500, {"error": {"message": f"broke on {SECRET}"}}, 3, "answered 500. It said: {'message': 'broke on [key]'}"),
        (429, {"error": {"message": "no quota"}}, 3, "resources.endpoint_requests"),
        (401, {"error": {"message": f"wrong key {SECRET[:12]}..."}}, 1, "refused the key in HAMO_API_KEY (401)"),
        (404, {"error": {"message": "no such model"}}, 1, "Check the model's name"),
        (307, b"", 1, "It has moved"),
        (400, ("x" * 290 + SECRET).encode(), 1, "refused a request"),
        (400, {"error": {"message": "temperature must be below 0.1"}}, 1, "must be below"),
        (200, f"<html>\x1b[2J{SECRET}</html>".encode(), 1, "no finished chat completion"),
        (200, {"error": {"message": "upstream is down"}}, 1, "upstream is down"),
        (200, {"choices": []}, 1, "no finished chat completion"),
        (*completion("half a", finish="abort"), 1, "no finished chat completion"),
    ],
)
def test_a_lasting_fault_names_the_role_and_never_the_key(server, monkeypatch, caplog, status, content, tries, words):
    monkeypatch.setenv("HAMO_API_KEY", SECRET)
    server.respond = lambda request: (status, content)
    with caplog.at_level(logging.DEBUG):
        error = ask(server)
    assert isinstance(error, EndpointError) and len(server.requests) == tries
    assert str(error).startswith(f"The judge's endpoint {server.name} ") and words in str(error)
    assert str(error).isprintable() and SECRET[:8] not in "".join(traceback.format_exception(error)) + caplog.text


def test_a_server_that_is_silent_or_gone_is_an_error():
    with Server() as server:
        release = threading.Event()
        server.respond = lambda request: release.wait() and None
        silent = ask(server, compute=Connected(endpoint_retries=0, endpoint_seconds=0.1))
        release.set()
    assert "resources.endpoint_seconds" in str(silent)
    assert "cannot be reached" in str(ask(server, compute=Connected(endpoint_retries=0)))


@pytest.mark.parametrize(("rest", "requests"), [(60, 2), (0, 20)])
def test_a_queue_fails_at_once_in_an_outage_and_the_server_is_tried_again_later(server, monkeypatch, rest, requests):
    monkeypatch.setattr(client, "REST_S", rest)
    server.respond = lambda request: refusal(503, "down")
    errors = ask(server, *[PLAIN] * 10, together=True, compute=Connected(endpoint_requests=1, endpoint_retries=1))
    assert all(isinstance(error, EndpointError) for error in errors) and len(server.requests) == requests


def test_as_many_requests_run_at_once_as_are_allowed(server):
    three, running, counts = threading.Barrier(3, timeout=60), [], []

    def respond(request):
        running.append(request)
        three.wait()
        counts.append(len(running))
        three.wait()
        running.pop()
        return completion("yes")

    server.respond = respond
    ask(server, *[PLAIN] * 12, together=True, compute=Connected(endpoint_requests=3))
    assert counts == [3] * 12


@pytest.mark.parametrize(
    "response",
    [
        (400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}),
        refusal(400, "'max_completion_tokens' is too large. This model's maximum context length is 512 tokens."),
        refusal(400, "the request exceeds the available context size"),
        (413, b"<html>Too large</html>"),
    ],
)
def test_a_prompt_too_long_for_the_server_is_no_fault(server, response):
    server.respond = in_turn(response, completion("yes"))
    long, short = ask(server, PLAIN, PLAIN)
    assert isinstance(long, PromptTooLong) and short[0].text == "yes"


@pytest.mark.parametrize("quote", [json.dumps, lambda body: body["messages"][0]["content"]])
@pytest.mark.parametrize("text", ["What is a context length?", 'Café:\n"context size"\tor\nmax_model_len'])
def test_a_refusal_that_only_quotes_the_prompt_does_not_call_it_too_long(server, quote, text):
    for complaint, error in (("Invalid input", EndpointError), ("Over the maximum context length of 9", PromptTooLong)):
        server.respond = lambda request, said=complaint: refusal(400, f"{said}: {quote(request.body)}")
        assert isinstance(ask(server, text=text), error)


def test_what_a_server_lacks_is_left_out_once_and_for_all_and_told(server):
    lacks = {
        "chat_template_kwargs": "Unknown parameter: 'chat_template_kwargs'.",
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        "response_format": "This response_format type is unavailable.",
    }
    server.respond = lambda r: next((refusal(400, lacks[name]) for name in lacks if name in r.body), completion("yes"))
    answers = ask(server, SHAPED, SHAPED, PLAIN, compute=(compute := Connected()))
    assert [reply.text for reply, _ in answers] == ["yes"] * 3 and len(server.requests) == len(lacks) + 3
    *_, shaped, plain = server.requests
    assert set(shaped.body) == {"model", "messages", "max_completion_tokens", "top_p", "seed"}
    assert shaped.last.endswith(SHAPED.schema) and plain.last == "Well?"
    assert [remark.split()[1:4] for remark in compute.switchboard.remarks] == [
        ["refuses", "a", "JSON"],
        ["takes", "no", "temperature,"],
    ]


def test_one_refused_schema_or_request_changes_no_other(server):
    other = Decoding(0, 20, schema='{"type": "object"}')

    def respond(request):
        if request.body["max_tokens"] == 99:
            return refusal(422, f"Invalid input: {request.body}")
        return refusal(400, "Invalid schema") if "Vote" in str(request.body.get("response_format")) else completion("a")

    server.respond = respond
    echoed, *answers = ask(server, Decoding(0, 99, schema=other.schema), SHAPED, other)
    assert isinstance(echoed, EndpointError) and [reply.text for reply, _ in answers] == ["a", "a"]
    assert {"response_format", "seed", "chat_template_kwargs"} <= set(server.requests[-1].body)


def test_odd_replies_become_storable_text_without_the_key(server, monkeypatch):
    monkeypatch.setenv("HAMO_API_KEY", SECRET)
    contents = [None, [{"type": "text", "text": "a"}, {"type": "image"}], "half \ud83d", f"I got {SECRET}."]
    server.respond = in_turn(*map(completion, contents))
    assert [reply.text for reply, _ in ask(server, *[PLAIN] * 4)] == ["", "a", "half ?", "I got [key]."]


def test_tokens_that_a_server_does_not_count_are_estimated_and_told(server):
    server.respond = lambda request: completion("x" * 40, usage=False)
    assert ask(server, compute=(compute := Connected()))[1] == Usage(1, 10)
    assert "estimated" in compute.switchboard.remarks[0]


def test_a_reply_that_the_server_did_not_finish_never_passes_for_whole(server):
    endings = ["content_filter", "model_length", "eos_token", None, "insufficient_system_resource"]
    server.respond = in_turn(*(completion("half a", finish=ending) for ending in endings))
    *answers, overloaded = ask(server, *[PLAIN] * 5)
    assert [reply.cut_off for reply, _ in answers] == [True, True, False, False]
    assert isinstance(overloaded, EndpointError)


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("Action: jump? No.\n</think>\n\ngo on", "go on"),
        ("<think>Hm.</think>go on", "go on"),
        ('{"choice": "</think>"}', '{"choice": "</think>"}'),
    ],
)
def test_thoughts_that_the_servers_template_opened_are_still_thoughts(server, said, kept):
    server.respond = lambda request: completion(said)
    assert without_thoughts(ask(server)[0].text).strip() == kept


@pytest.mark.parametrize("status", [200, 400, 500])
def test_a_key_is_hidden_even_where_it_comes_back_escaped(server, monkeypatch, status):
    monkeypatch.setenv("HAMO_API_KEY", secret := f"{SECRET}/a\\b'c\"d")
    server.respond = lambda request: (status, json.dumps({"error": {"message": secret}}).replace("/", "\\/").encode())
    assert "[key]" in str(error := ask(server)) and SECRET not in str(error)
