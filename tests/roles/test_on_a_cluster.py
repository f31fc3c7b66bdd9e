"""Every kind of role in one job on a real Ray cluster, of which only the head has the key."""

from contextlib import closing

import pytest

from tests.endpoints import SECRET, completion, holding, refusal
from tests.nodes import Nodes, Submitter
from tests.texts import answer_to, write_stream
from tests.wandb_files import offline_runs


@pytest.mark.slow
def test_only_the_head_needs_the_key_and_no_file_gets_it(server, qwen, other_qwen, tmp_path, monkeypatch):
    def respond(request):
        if request.headers.get("authorization") != f"Bearer {SECRET}":
            return refusal(401, "no key")
        if request.body["model"] == "broken" and "ready" not in request.last:
            return refusal(500, f"failed on {request.headers}")
        teaching = request.body["model"] == "teacher"
        return completion(f"<action>{answer_to(request.last)}</action>" if teaching else f"Think, {SECRET}.")

    server.respond = respond
    monkeypatch.setenv("HAMO_API_KEY", SECRET)
    with closing(Nodes()) as nodes:
        del nodes.environment["HAMO_API_KEY"]
        nodes.add()
        user = Submitter(nodes, tmp_path, qwen.checkpoint.path)
        taught = "method: evoharness, evoharness: {variant: sft, tasks: 3, held_out: 0}, roles.max_tokens: 8"
        user.run(
            *("stream=[text/sums]", f"text.manifest={write_stream(tmp_path / 'texts')}", "parts=1"),
            *(f"roles.distiller={server.name}", "resources.endpoint_retries=1"),
            f"arms.taught={{{taught}, roles.teacher: 'teacher@{server.url}', roles.distiller: '{other_qwen}'}}",
            f"arms.broken={{{taught}, roles.teacher: 'broken@{server.url}', roles.distiller: '{other_qwen}'}}",
            status=1,
        )
        assert not holding(SECRET, nodes.folder, tmp_path) and SECRET not in user.output
    assert f"The teacher's endpoint broken@{server.url} answered 500" in user.output
    trials = {trial["arm"]: trial for trial in user.summary["trials"]}
    assert {arm for arm, trial in trials.items() if trial["complete"]} == {"hamo", "taught"}
    assert trials["taught"]["stages"]["1"]["training"]["examples"] == 3
    replies = trials["taught"]["stages"]["1"]["replies"]
    assert replies["teacher"] == {"asked": 3, "unusable": 0} and replies["distiller"]["asked"]
    assert user.summary["costs"]["invocation"]["endpoint_tokens_in"] == 11 * (6 + 3)
    assert list(offline_runs(user.results))
