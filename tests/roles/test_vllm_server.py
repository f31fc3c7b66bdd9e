"""Roles played by vLLM's real OpenAI server on loopback, with SmolLM2-135M-Instruct and a key."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import pytest

from hamo.core.errors import PromptTooLong
from hamo.core.records import Decoding, Message
from hamo.rollout.renderer import load_renderer
from hamo.rollout.shapes import read_json, schema_of
from tests.endpoints import ROLES, SECRET, Connected, ask, costs, holding
from tests.nodes import free_port, wait_for
from tests.roles.panel import ADVISERS, PANEL, Vote

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("panel")]
# What `vllm serve` runs. The command itself fails in the CPU build, whose package has another name.
SERVER = "vllm.entrypoints.launchers.api_server.entry"
CONTEXT = 1024
SHORT = ("roles.max_tokens=24", "eval.max_tokens=6", "eval.max_turns=2")


@pytest.fixture(scope="module")
def vllm(smollm, tmp_path_factory):
    log, port = tmp_path_factory.mktemp("vllm") / "log", free_port()
    options = [
        *("--host=127.0.0.1", f"--port={port}", "--served-model-name=small", "--generation-config=vllm"),
        '--structured-outputs-config={"backend": "guidance", "disable_any_whitespace": true}',
        *(f"--max-model-len={CONTEXT}", "--dtype=float32", "--enforce-eager", "--block-size=32", "--max-num-seqs=8"),
        *(f"--kv-cache-memory-bytes={2**29}", "--gpu-memory-utilization=0.1"),
    ]
    environment = os.environ | {
        **{"VLLM_API_KEY": SECRET, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"},
        **{"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
    }
    with log.open("w") as stream:
        command = [sys.executable, "-m", SERVER, f"--model={smollm.checkpoint.path}", *options]
        process = subprocess.Popen(command, env=environment, stdout=stream, stderr=stream, process_group=0)

    def healthy():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success

    try:
        assert wait_for(healthy, 500), log.read_text()
        yield SimpleNamespace(name=f"small@http://127.0.0.1:{port}/v1")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(autouse=True)
def key(no_keys, monkeypatch):
    monkeypatch.setenv("HAMO_API_KEY", SECRET)


def test_it_keeps_to_a_schema_and_a_seed_and_counts_as_the_tokenizer_does(vllm, smollm):
    free, shaped, compute = Decoding(1, 3, top_k=20), Decoding(1, 24, schema=schema_of(Vote)), Connected()
    (first, usage), (again, _), (vote, _) = ask(vllm, free, free, shaped, compute=compute)
    prompt = load_renderer(smollm.checkpoint.path).prompt([Message("user", "Well?")])
    assert first == again and first.cut_off and (usage.encoded, usage.generated) == (len(prompt), 3)
    assert read_json(vote.text, Vote) and not vote.cut_off and not compute.switchboard.remarks


@pytest.mark.parametrize("beyond", [0, 1, 100 * CONTEXT])
def test_it_says_when_a_prompt_is_too_long(vllm, smollm, beyond):
    room = CONTEXT - len(load_renderer(smollm.checkpoint.path).prompt([Message("user", "")]))
    answer = ask(vllm, Decoding(0, 4), text=" ".join(["word"] * (room + beyond)))
    assert isinstance(answer, PromptTooLong), answer


def test_it_plays_every_role(lab, vllm):
    lab.answer(*PANEL, *SHORT, *(f"roles.{role}={vllm.name}" for role in ROLES), compute=Connected())
    notes = lab.trial(*PANEL, *SHORT, *(f"roles.{role}={vllm.name}" for role in ROLES)).notes[1]
    assert not lab.computed and notes["taught"] == ("turn_limit", 2)
    assert all(notes["replies"][role] == {"asked": 1, "unusable": 0} for role in ADVISERS)
    assert costs(lab)["endpoint_tokens_in"] > costs(lab)["endpoint_tokens_out"] > 0
    assert not holding(SECRET, lab.folder)


def test_a_wrong_name_path_limit_or_key_is_found_before_any_work(lab, vllm, monkeypatch):
    def refused(name, *overrides):
        return lab.command("run", *PANEL, *SHORT, f"roles.judge={name}", *overrides, status=2)

    assert "Check the model's name" in refused(f"x{vllm.name}")
    assert "usually in /v1" in refused(vllm.name.removesuffix("/v1"))
    assert "roles.max_tokens leaves no room" in refused(vllm.name, f"roles.max_tokens={2 * CONTEXT}")
    monkeypatch.setenv("HAMO_JUDGE_API_KEY", "another")
    assert "refused the key in HAMO_JUDGE_API_KEY" in refused(vllm.name)
