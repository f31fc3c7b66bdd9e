"""Roles in a study: who plays them, what is stored, and what the commands say."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from hamo.core.endpoints import Endpoint
from hamo.core.records import Message
from hamo.runtime.resources import Effort
from hamo.steps.runner import Executor, Runner
from hamo.steps.settings import Settings
from hamo.steps.steps import Models, Steps
from hamo.sweep.schema import ARM_SPECS
from tests.endpoints import ROLES, SECRET, Connected, completion, costs, holding, refusal
from tests.roles.panel import ADVISERS, PANEL
from tests.scripted import hamo

pytestmark = pytest.mark.usefixtures("panel")
YES, NO = '{"choice": "yes"}', '{"choice": "no"}'


def local():
    return Connected(lambda prompt, request: NO if request.decoding.schema else "jump", endpoint_retries=1)


def helpful(request):
    return completion(YES if "response_format" in request.body else "go on")


@pytest.mark.parametrize("role", ROLES)
def test_pitfall_21_a_role_is_played_by_what_it_names_and_alone_is_asked_again(lab, server, other_qwen, role):
    server.respond, kind = helpful, "practise" if role == "teacher" else "ask"
    lab.trial(*PANEL, compute=local())
    lab.trial(*PANEL, f"roles.{role}={other_qwen}", compute=local())
    assert lab.computed == {kind: 1} and {s.backbone.checkpoint.path for s in lab.compute.served} == {other_qwen}
    for name in (server.name, f"other-{server.name}", f"{server.name}/other"):
        notes = lab.trial(*PANEL, f"roles.{role}={name}", compute=local()).notes[1]
        assert lab.computed == {kind: 1} and not lab.compute.served
    assert notes["votes"] == {each: "yes" if each == role else "no" for each in ADVISERS}
    assert notes["taught"][0] == ("success" if role == "teacher" else "failure")


def test_pitfall_21_the_reply_limit_is_in_keys_and_the_key_and_spelling_are_not(lab, server, monkeypatch):
    assert {name for name in ARM_SPECS if name.startswith("roles.")} == {f"roles.{r}" for r in (*ROLES, "max_tokens")}
    lab.trial(*PANEL, f"roles.judge={server.name}", compute=local())
    monkeypatch.setenv("HAMO_API_KEY", SECRET)
    lab.trial(*PANEL, f"roles.judge={server.name}/", "resources.endpoint_retries=0", compute=local())
    assert not lab.computed
    lab.trial(*PANEL, f"roles.judge={server.name}", "roles.max_tokens=9", compute=local())
    assert lab.computed == {"ask": 4}


def test_an_outage_is_an_error_and_a_second_run_asks_again(lab, server):
    server.respond = lambda request: refusal(503, "down")
    for role in ("judge", "teacher"):
        [trial] = lab.run(*PANEL, f"roles.{role}={server.name}", compute=local()).trials
        assert trial.failure.message.startswith(f"The {role}'s endpoint")
        assert role not in trial.notes[1]["replies"]
    server.respond = helpful
    notes = lab.trial(*PANEL, f"roles.judge={server.name}", f"roles.teacher={server.name}", compute=local()).notes[1]
    assert (notes["votes"]["judge"], notes["taught"][0]) == ("yes", "success")


@pytest.mark.parametrize(
    "response",
    [
        completion("I cannot say."),
        completion(f"At first I would say {YES}, but", finish="length"),
        refusal(400, "maximum context length"),
    ],
)
def test_a_malformed_or_cut_off_reply_or_an_overlong_prompt_is_counted_as_unusable(lab, server, response):
    server.respond = lambda request: response
    notes = lab.trial(*PANEL, f"roles.judge={server.name}", compute=local()).notes[1]
    assert notes["votes"]["judge"] is None and notes["replies"]["judge"] == {"asked": 1, "unusable": 1}


@pytest.mark.parametrize("text", ["Never write <think>.", "Put <think>reasons</think> first.", "Drop </think>."])
@pytest.mark.parametrize("thoughts", ["", "<think>Perhaps {}.</think>\n", "Perhaps {}.\n</think>\n"])
def test_think_tags_inside_a_replys_json_stay_text(lab, server, text, thoughts):
    @dataclass(frozen=True)
    class Note:
        text: str

    server.respond = lambda request: completion(thoughts + json.dumps({"text": text}))
    runner = Runner(lab.store, Executor(lab.store, local()).provide)
    models = Models(None, roles=(("judge", Endpoint.of(server.name, "judge")),))
    consulted = Steps(runner, Settings(), models, 0, 1).consult("judge", (Message("user", "Well?"),), Note, 0)
    assert asyncio.run(consulted) == Note(text)


def test_a_card_whose_outline_is_blank_lists_the_actions_and_is_counted(lab, server):
    server.respond = lambda request: completion("<think>So", finish="length")
    notes = lab.trial("method=harness_only", f"roles.distiller={server.name}", compute=local()).notes[1]
    shown = {rollout.agent.experience for rollout in lab.compute.rollouts} - {""}
    assert shown and all("Strategy:\n1. go on\n2. go on" in text for text in shown)
    assert notes["replies"] == {"distiller": {"asked": 8, "unusable": 8}}


def test_a_teacher_forgets_old_turns_when_the_server_is_full(lab, server):
    full = refusal(400, "maximum context length")
    server.respond = lambda request: full if len(request.body["messages"]) > 4 else completion("sing")
    assert lab.trial(*PANEL, f"roles.teacher={server.name}", compute=local()).notes[1]["taught"] == ("turn_limit", 5)
    assert len({request.body["seed"] for request in server.requests}) == len(server.requests) > 5


def test_an_endpoint_writes_cards_and_its_key_is_in_no_file_or_output(lab, server, monkeypatch):
    monkeypatch.setenv("HAMO_DISTILLER_API_KEY", SECRET)
    server.respond = lambda request: completion(f"<think>Hm.</think>Walk with {request.headers['authorization']}")
    printed = lab.command("run", f"roles.distiller={server.name}", compute=local())
    shown = {rollout.agent.experience for rollout in lab.compute.rollouts} - {""}
    assert shown and all("Strategy:\nWalk with Bearer [key]" in text for text in shown)
    assert (costs(lab)["endpoint_tokens_in"], costs(lab)["endpoint_tokens_out"]) == (16 * 11, 16 * 3)
    assert SECRET not in printed and not holding(SECRET, lab.folder)

    server.respond = lambda request: refusal(503, "retired")
    lab.answer(f"roles.distiller={server.name}")
    assert len(server.requests) == 1 + 16  # a finished study needs no endpoint


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (
            refusal(401, "who?"),
            "roles.judge: The judge's endpoint NAME needs a key. Set HAMO_JUDGE_API_KEY or HAMO_API",
        ),
        (refusal(404, "no such model"), "Check the model's name"),
        (refusal(400, "maximum context length"), "roles.max_tokens leaves no room for a prompt at NAME"),
        (completion("<think>So", finish="length"), "thinks until its tokens run out. Raise roles.max_tokens"),
    ],
)
def test_an_unfit_endpoint_is_found_before_any_work(lab, server, response, words):
    server.respond = lambda request: response
    assert words.replace("NAME", server.name) in lab.command("run", *PANEL, f"roles.judge={server.name}", status=2)
    assert not list((lab.store.root / "steps").glob("ask")) and not hasattr(lab, "compute")


def test_an_unfit_local_role_is_found_before_any_work(lab):
    assert "roles.judge: " in lab.command("run", *PANEL, f"roles.judge={lab.folder}", status=2)
    assert "roles.max_tokens leaves no room" in lab.command("run", *PANEL, "context=1000", status=2)


def test_an_endpoint_needs_room_for_a_question_in_the_context(lab, server):
    cast = (f"roles.{role}={server.name}" for role in ROLES)
    assert "in a context of 16384" in lab.command("run", *PANEL, *cast, "roles.max_tokens=20000", status=2)


@pytest.mark.parametrize("setting", ["roles.judge", "roles.teacher", "cards.model", "model", "retrieval.embedder"])
@pytest.mark.parametrize(
    "value",
    [
        f"m@https://me:{SECRET}@127.0.0.1/v1",
        f"https://{SECRET}@127.0.0.1/v1",
        f"m@https://127.0.0.1/v1?key={SECRET}",
        f"m@me:{SECRET}@127.0.0.1/v1",
        f"m@https://me:{SECRET}/v1",
    ],
)
def test_an_address_with_credentials_is_refused_and_not_repeated(tmp_path, setting, value):
    (sweep := tmp_path / "own.yaml").write_text(json.dumps({setting: [value]}))
    for arguments in (["smoke", f"{setting}={value}"], ["smoke", f"vary.{setting}=[{value!r}]"], [sweep]):
        printed = hamo("plan", *arguments, status=2)
        assert printed.startswith(f"hamo: {setting}: ") and SECRET[-6:] not in printed


@pytest.mark.parametrize("value", ["https://127.0.0.1/v1", "m@127.0.0.1/v1", "m@ftp://127.0.0.1", "m@http:///v1"])
def test_a_miswritten_endpoint_is_shown_the_form(value):
    assert "MODEL@https://host/v1" in hamo("plan", "smoke", f"roles.judge={value}", status=2)


def test_a_models_name_may_hold_an_at_sign_and_an_address_may_be_pasted_whole():
    name = " @lab/m@2 @ HTTP://[::1]:8000/v1/chat/completions/ "
    assert Endpoint.of(ARM_SPECS["roles.judge"].check(name), "judge") == Endpoint(
        "@lab/m@2", "http://[::1]:8000/v1", "judge"
    )


def test_the_plan_counts_an_endpoints_tokens_apart_and_calls_nothing(lab, server):
    def plan(*overrides):
        return json.loads(lab.command("plan", *overrides, "--json"))

    plain, remote = plan(*PANEL), plan(*PANEL, f"roles.judge={server.name}")
    assert (remote["work"]["endpoint_tokens_in"], remote["work"]["endpoint_tokens_out"]) == (100, 10)
    assert remote["work"]["tokens_encoded"] == plain["work"]["tokens_encoded"] - 100
    assert remote["seconds"] < plain["seconds"] < plan(*PANEL, "roles.teacher=org/m-14B", "max_gpus=0")["seconds"]
    for overrides in ([f"roles.distiller={server.name}"], [*PANEL, f"roles.teacher={server.name}"]):
        found = plan(*overrides)
        assert found["work"]["endpoint_tokens_in"] and not found["missing"]
    assert not server.requests


def test_fetch_lists_a_roles_model_and_the_doctor_tries_its_endpoint(lab, server):
    cast = (*PANEL, f"roles.judge={server.name}", "roles.optimizer=org/absent-135M")
    listed = hamo("data", "fetch", lab.sweep, *cast, "--dry-run", "--out", lab.out)
    assert "org/absent-135M" in listed and "org/big" not in listed and not server.requests
    server.respond = lambda request: refusal(400, "no schema") if "response_format" in request.body else completion("a")
    printed = lab.command("doctor", *cast, status=1)
    assert f"ok   roles.judge: {server.name} answers. {server.name} refuses a JSON schema" in printed
    assert "FAIL roles.optimizer: org/absent-135M is not on this machine" in printed


def test_rates_are_kept_only_from_a_run_on_one_model(lab, server, other_qwen):
    lab.efforts = Effort({"engine": 5}, {"tokens_encoded": 100}), Effort()
    for judge, kept in ((other_qwen, 0), (server.name, 0), ("backbone", 1)):
        lab.answer(*PANEL, f"roles.judge={judge}", compute=local())
        assert len(list(lab.store.root.glob("rates/*"))) == kept
