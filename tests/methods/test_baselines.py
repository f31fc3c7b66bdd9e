"""AgentTuning, ETO and joint training on scripted compute, and the ablations that the shipped sweeps rely on."""

import json
import pickle
from collections import Counter
from dataclasses import replace

import pytest

from hamo.core.errors import InputError
from hamo.core.records import Completion, Ending
from hamo.rollout.renderer import load_renderer
from tests.scripted import ScriptedCompute, load_study, saying


class Preferring(ScriptedCompute):
    @property
    def dpo(self):
        return [job for job in self.jobs if job.preferences]

    @property
    def explored(self):
        return [rollout for rollout in self.rollouts if int(rollout.task.id.rpartition("/")[2]) < 12]


class Always(Preferring):
    def __init__(self, text):
        super().__init__()
        self.text = text

    async def generate(self, served, request):
        return saying(load_renderer(served.backbone.checkpoint.path), self.text)


@pytest.fixture
def replies(qwen):
    renderer = load_renderer(qwen.checkpoint.path)

    def replies(example):
        own = [token for token, learned in zip(example.tokens, example.mask, strict=True) if learned]
        ends = [at for at, token in enumerate(own) if token == renderer.end_of_turn]
        return [renderer.decode(own[start + 1 : end]) for start, end in zip([-1, *ends], ends, strict=False)]

    return replies


def adapters(lab):
    return {rollout.agent.adapter.digest for rollout in lab.compute.rollouts if rollout.agent.adapter}


def conversation(*texts, roles=("user", "assistant", "user")):
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]}


def chat_file(path, count, word="Answer"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(conversation("Why?", f"{word} {n}")) + "\n" for n in range(count)))
    return path


def check(lab, *overrides):
    return load_study(str(lab.sweep), ["method=agent_tuning", *overrides]).arms[0].settings


@pytest.mark.parametrize(("overrides", "chats"), [((), 32), (("agent_tuning.agent_share=0.5",), 8)])
def test_agent_tuning_continues_one_adapter_on_all_of_a_stage_and_fresh_chat(lab, tmp_path, replies, overrides, chats):
    lab.trial("method=model_only")
    plain = lab.compute.jobs
    trial = lab.trial("method=agent_tuning", f"agent_tuning.chat={chat_file(tmp_path / 'c.jsonl', 99)}", *overrides)
    first, second = lab.compute.jobs
    assert (first.parent, second.parent.digest) == (None, trial.notes[1]["training"]["adapter"])
    drawn = []
    for job, alone in zip(lab.compute.jobs, plain, strict=True):
        assert job.examples[:8] == alone.examples
        drawn.append({reply for example in job.examples[8:] for reply in replies(example)})
        assert len(drawn[-1]) == len(job.examples) - 8 == chats
        assert all(reply.startswith("Answer") for reply in drawn[-1])
    assert drawn[0] != drawn[1]


def test_too_few_conversations_are_repeated_evenly_and_noted(lab, tmp_path):
    trial = lab.trial("method=agent_tuning", f"agent_tuning.chat={chat_file(tmp_path / 'c.jsonl', 5)}")
    assert sorted(Counter(lab.compute.jobs[0].examples[8:]).values()) == [6, 6, 6, 7, 7]
    assert trial.notes[1]["chat"] == {"drawn": 32, "distinct": 5, "left_out": ()}


def test_chat_is_keyed_by_content_and_not_by_path(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HAMO_DATA", str(tmp_path))
    default = chat_file(tmp_path / "trajectories" / "general_chat.jsonl", 40)
    lab.trial("method=agent_tuning")
    windows = tmp_path / "copy.jsonl"
    windows.write_bytes(b"\xef\xbb\xbf" + default.read_bytes().replace(b"\n", b"\r\n\r\n"))
    lab.trial("method=agent_tuning", f"agent_tuning.chat={windows}")
    assert not lab.computed
    chat_file(default, 40, "Reply")
    lab.trial("method=agent_tuning")
    assert lab.computed["train"] == 2


def test_a_relative_path_is_settled_before_it_reaches_a_worker(lab, tmp_path, monkeypatch):
    path = chat_file(tmp_path / "mine" / "chat.jsonl", 2)
    monkeypatch.chdir(path.parent)
    sent = pickle.dumps(check(lab, "agent_tuning.chat=chat.jsonl"))
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(sent).agent_tuning.chat_file() == path


def test_real_chat_is_trained_on_whole(lab, third_party):
    trial = lab.trial("method=agent_tuning", f"agent_tuning.chat={third_party}/trajectories/general_chat.jsonl")
    training = trial.notes[1]["training"]
    assert (training["examples"], training["shortened"], training["skipped"]) == (40, 0, 0)


def test_a_missing_chat_file_stops_agent_tuning(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HAMO_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"general_chat\.jsonl.*hamo data fetch"):
        check(lab)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"text": "Hello"}, "no list of turns"),
        (conversation("Hello"), "no reply"),
        (conversation("Be brief.", roles=["system"]), "no reply"),
        (conversation("Hello", " "), "turn 2 is an empty reply"),
        (conversation("Hello", "Anyone?", roles=["user", "user"]), "turn 2 is the user's"),
        ({"messages": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "No", "loss": False}]}, "no reply"),
    ],
)
def test_a_bad_conversation_is_named_by_file_and_line(lab, tmp_path, record, reason):
    path = chat_file(tmp_path / "mine.jsonl", 2)
    path.write_text(path.read_text() + json.dumps(record))
    [named] = lab.trial("method=agent_tuning", f"agent_tuning.chat={path}").notes[1]["chat"]["left_out"]
    assert "mine.jsonl, line 3: " in named and reason in named
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=reason):
        check(lab, f"agent_tuning.chat={path}")


def test_eto_imitates_explores_and_prefers_at_every_stage(lab, replies):
    sft = lab.trial("method=model_only").notes[1]["training"]["adapter"]
    trial = lab.trial("method=eto", "eto.rounds=2", compute=Always("jump"))
    assert trial.notes[1]["training"]["adapter"] == sft
    chain = [
        digest
        for stage in (1, 2)
        for digest in (
            trial.notes[stage]["training"]["adapter"],
            *(r["adapter"] for r in trial.notes[stage]["preferences"]),
        )
    ]
    assert [job.parent.digest for job in lab.compute.jobs] == chain[:-1]
    assert [bool(job.preferences) for job in lab.compute.jobs] == [True, True, False, True, True]
    explored = lab.compute.explored
    assert Counter(r.agent.adapter.digest for r in explored) == dict.fromkeys([*chain[:2], *chain[3:5]], 8)
    assert len({r.task for r in explored}) * 2 == len({r.seed for r in explored}) == 32
    assert adapters(lab) == set(chain)
    for job in lab.compute.dpo:
        assert (job.preferences.beta, job.train.learning_rate, job.train.epochs, job.train.batch_size) == (
            0.1,
            1e-5,
            3,
            32,
        )
        for chosen, rejected in zip(job.examples, job.preferences.rejected, strict=True):
            opening = chosen.mask.index(True)
            assert chosen.tokens[:opening] == rejected.tokens[:opening]
            assert (set(replies(chosen)), replies(rejected)) == ({"go on"}, ["jump"])


def test_rejected_examples_are_the_tokens_that_were_sampled(lab, qwen):
    renderer = load_renderer(qwen.checkpoint.path)
    spelled = tuple(token for letter in "sing" for token in renderer.encode(letter))
    assert list(spelled) != renderer.encode("sing")

    class Spells(Preferring):
        async def generate(self, served, request):
            return Completion(spelled, (-0.5,) * 4, cached=0)  # cut off: no end of turn was sampled

    lab.trial("method=eto", compute=Spells())
    for rejected in lab.compute.dpo[0].preferences.rejected:
        assert tuple(t for t, own in zip(rejected.tokens, rejected.mask, strict=True) if own) == spelled * 5


@pytest.mark.parametrize(("override", "extra"), [("eto.rounds=1", 5), ("eto.extra_turns=0", 0), ("eto.cut=[]", 99)])
def test_a_long_loser_is_cut_to_the_experts_length_and_a_few_turns(lab, replies, override, extra):
    lab.trial("method=eto", "eval.max_turns=12", override, compute=Always("sing"))
    job = lab.compute.dpo[0]
    expected = [min(12, len(replies(chosen)) + extra) for chosen in job.examples]
    assert [len(replies(rejected)) for rejected in job.preferences.rejected] == expected


def test_ties_are_dropped_and_without_pairs_the_supervised_adapter_stays(lab):
    trial = lab.trial("method=eto", compute=Always("go on"))
    assert not lab.compute.dpo
    for stage in (1, 2):
        [notes] = trial.notes[stage]["preferences"]
        assert (notes["ties"], notes["pairs"], notes["adapter"]) == (8, 0, trial.notes[stage]["training"]["adapter"])


def test_an_attempt_that_beats_the_expert_is_the_chosen_side(lab, replies):
    class Modest(Always):
        async def expert(self, environment, task):
            play = await super().expert(environment, task)
            first = play.exchanges[0]
            return replace(play, exchanges=(replace(first, outcome=replace(first.outcome, ending=Ending.SUCCESS)),))

    trial = lab.trial("method=eto", compute=Modest("go on"))
    job = lab.compute.dpo[0]
    assert trial.notes[1]["preferences"][0]["agent_won"] == 8
    assert all(
        len(replies(c)) > len(replies(r)) == 1 for c, r in zip(job.examples, job.preferences.rejected, strict=True)
    )


def test_pairs_that_the_token_cap_makes_equal_are_skipped_and_counted(lab):
    lab.trial("method=model_only")
    longest = max(example.mask.index(True) for job in lab.compute.jobs for example in job.examples)
    overrides = ("method=eto", "eval.max_turns=1", f"train.max_tokens={longest + 4}")
    [notes] = lab.trial(*overrides, compute=Always("go on")).notes[1]["preferences"]
    assert (notes["expert_won"], notes["skipped"], notes["pairs"], lab.compute.dpo) == (8, 8, 0, [])


def test_the_sampling_and_scoring_of_evaluation_never_reach_eto(lab):
    lab.trial("method=eto", compute=Preferring())
    assert lab.compute.dpo
    changes = ("eval.temperature=0", "eval.top_p=0.5", "eval.top_k=3", "eval.repeats=2", "eval.score=final")
    lab.trial("method=eto", *changes, compute=Preferring())
    assert set(lab.computed) == {"evaluate"}


@pytest.mark.parametrize(
    "change",
    ["beta=0.5", "learning_rate=1e-6", "schedule=cosine", "warmup=0", "epochs=1", "steps=2", "batch_size=4"],
)
def test_a_dpo_setting_trains_again_without_exploring_again(lab, change):
    lab.trial("method=eto", "parts=1", compute=Preferring())
    lab.trial("method=eto", "parts=1", f"eto.{change}", compute=Preferring())
    assert lab.computed == {"train": 1, "evaluate": 1}


def test_exploration_has_its_own_temperature_and_luck_that_arms_share(lab):
    lab.run("method=eto", "seeds=2", "vary.eto.temperature=[0.7, 1]", compute=Preferring())
    explored = lab.compute.explored
    assert Counter(r.decoding.temperature for r in explored) == {0.7: 32, 1: 32}
    assert Counter(Counter(r.seed for r in explored).values()) == {2: 32}


def test_joint_trains_once_on_everything_whatever_the_order(lab):
    lab.trial("method=model_only", "parts=3")
    everything = Counter(example for job in lab.compute.jobs for example in job.examples)
    results = lab.run("method=joint", "parts=3", "vary.order=all")
    [job] = lab.compute.jobs
    assert (job.parent, Counter(job.examples)) == (None, everything)
    assert len(results.trials) == 6 and lab.computed["evaluate"] == 1
    last = results.trials[0].evaluations[-1].repeats
    for trial in results.trials:
        assert [e.repeats == last for e in trial.evaluations] == [False, True, True, True]
        assert sum(notes["demonstrations"]["kept"] for stage, notes in trial.notes.items() if stage) == 16


def test_joint_gets_the_updates_of_all_stages(lab):
    lab.trial("method=joint", "parts=3", "train.steps=5")
    assert [job.train.steps for job in lab.compute.jobs] == [15]


def test_cards_crossed_with_replay_keep_the_same_anchors(lab):
    no_cards = "conditioning: none, eval.cards: none"
    arms = f"arms={{cards: {{replay.ratio: 0}}, replay: {{{no_cards}}}, neither: {{replay.ratio: 0, {no_cards}}}}}"
    trials = {trial.arm.name: trial for trial in lab.run(arms).trials}
    for stage in (1, 2):
        [anchors] = {trial.notes[stage]["anchors"]["ids"] for trial in trials.values()}
        assert 0 < len(anchors) < 8
    assert trials["hamo"].notes[2]["replay"] == trials["replay"].notes[2]["replay"] != []
    assert trials["cards"].notes[2]["replay"] == trials["neither"].notes[2]["replay"] == []
    assert not any(e.cards for name in ("replay", "neither") for ev in trials[name].evaluations for e in ev.episodes)


def test_anchors_only_is_model_only_on_fewer_trajectories(lab):
    bare = ("replay.ratio=0", "conditioning=none", "eval.cards=none")
    expected = lab.trial("method=model_only").evaluations
    everything = lab.compute.jobs
    lab.trial(*bare)
    assert all(set(few.examples) < set(job.examples) for few, job in zip(lab.compute.jobs, everything, strict=True))
    assert lab.trial(*bare, "anchors.select=all").evaluations == expected
    assert not lab.computed
