import asyncio
import random
import subprocess
import sys
import time
from itertools import permutations

import psutil
import pytest
from scienceworld import ScienceWorldEnv

from hamo.core.errors import InfrastructureError, InputError
from hamo.core.records import Ending, Task
from hamo.envs import scienceworld as module
from hamo.envs.scienceworld import ACTIONS, KINDS, REPRODUCIBLE, ScienceWorldSettings, find_java
from hamo.rollout.parsing import parse_action, verbs_of
from hamo.rollout.world import World

QUICK = ("find-plant", "power-component", "chemistry-mix-paint-secondary-color")
EVERY_KIND = [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]
WITH_BEES = ("grow-fruit", "mendelian-genetics-known-plant", "mendelian-genetics-unknown-plant")
DETOURS = ["look around", "inventory", "wait1", "help", "task", "", "sing a song", "open door", "0", "look at agent"]


def task(kind, variation):
    return Task(f"scienceworld/{kind}/{variation}", kind)


@pytest.fixture(scope="module")
def stock():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", " ".join(REPRODUCIBLE))
        patch.setenv("JAVA_HOME", find_java().removesuffix("/bin/java"))
        return ScienceWorldEnv(envStepLimit=10**6)


def replay(simulator, played, actions):
    return [simulator.reset(played), *map(simulator.step, actions)]


def test_all_thirty_tasks_with_their_official_splits(simulator):
    splits = {s: {t for kind in KINDS for t in simulator.tasks(kind, s)} for s in ("train", "dev", "test")}
    assert len(KINDS) == 30
    assert [len(tasks) for tasks in splits.values()] == [3592, 1796, 1819]
    assert len(set.union(*splits.values())) == 3592 + 1796 + 1819


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_the_lean_path_equals_the_stock_wrapper(simulator, stock, kind, monkeypatch):
    """On the gold path, which must win, and on its start with detours and nonsense mixed in."""
    gold = simulator.expert(task(kind, 2))
    assert Ending.SUCCESS in [outcome.ending for outcome in replay(simulator, task(kind, 2), gold)[1:]]
    if kind in WITH_BEES:
        # Listing the valid actions, as stock does, draws from the generator that also moves the bees.
        step = simulator.step
        monkeypatch.setattr(
            simulator, "step", lambda a: (step(a), simulator._server.getValidActionObjectCombinations())[0]
        )
    stock.load(kind, 2, "easy", generateGoldPath=True)
    assert gold == stock.get_gold_action_sequence()
    assert [parse_action(action, verbs_of(ACTIONS)) for action in gold] == [" ".join(a.split()) for a in gold]
    rng = random.Random(kind)
    for actions in (gold, [action for step in gold[:12] for action in (rng.choice(DETOURS), step)]):
        opening = simulator.reset(task(kind, 2))
        observation, info = stock.reset()
        assert (opening.goal, opening.observation) == (stock.get_task_description(), observation)
        assert opening.score == info["score"]
        for action in actions:
            ours = simulator.step(action)
            observation, _, done, info = stock.step(action)
            assert (ours.observation, ours.score, ours.ending is not None) == (observation, info["score"], done)
            if done:
                break


def test_pitfall_4_interleaved_episodes_equal_solitary_ones(scienceworld, simulator):
    tasks = [task("grow-plant", 0), task("grow-plant", 5)]
    paths = [simulator.expert(played)[:30] for played in tasks]
    alone = [replay(simulator, played, path) for played, path in zip(tasks, paths, strict=True)]

    async def interleave():
        worlds = [World(scienceworld), World(scienceworld)]
        seen = [[await world.reset(played)] for world, played in zip(worlds, tasks, strict=True)]
        for actions in zip(*paths, strict=True):
            for world, action, outcomes in zip(worlds, actions, seen, strict=True):
                outcomes.append(await world.step(action))
        for world in worlds:
            world.close()
        return seen

    assert asyncio.run(interleave()) == alone


@pytest.mark.parametrize("kind", QUICK)
def test_pitfall_4_doing_nothing_does_not_win_even_after_a_win(simulator, kind):
    assert replay(simulator, task(kind, 0), simulator.expert(task(kind, 0)))[-1].score == 100
    opening, *outcomes = replay(simulator, task(kind, 0), ["help", "wait1", "look around"] * 3)
    assert opening.score < 30
    assert all(outcome.score < 30 and outcome.ending is None for outcome in outcomes)


def test_pitfall_5_done_after_a_fatal_mistake_is_a_failure(simulator):
    _, progress, nonsense, fatal = replay(
        simulator, task("find-plant", 5), ["teleport to kitchen", "blah", "focus on stove"]
    )
    assert (progress.score, progress.valid) == (25, True)
    assert (nonsense.score, nonsense.valid, nonsense.ending) == (25, False, None)
    assert (fatal.score, fatal.ending) == (-100, Ending.FAILURE)


def test_pitfall_6_fresh_processes_replay_identically_only_under_the_flags(scienceworld, simulator, monkeypatch):
    tasks = [task("use-thermometer", 0), task("power-component", 0), task("find-plant", 3)]
    paths = {played: simulator.expert(played) for played in tasks}

    def in_fresh_process(order):
        fresh = scienceworld.start()
        try:
            return {played: replay(fresh, played, paths[played]) for played in order}
        finally:
            fresh.close()

    warm = {played: replay(simulator, played, paths[played]) for played in tasks}
    assert in_fresh_process(tasks) == in_fresh_process(tasks[::-1]) == warm
    monkeypatch.setattr(module, "REPRODUCIBLE", ())
    assert any(in_fresh_process(order) != warm for order in permutations(tasks))


def test_every_listed_action_is_one_that_the_simulator_has(stock):
    stock.load("power-component", 0, "easy")
    assert set(verbs_of(ACTIONS)) == set(verbs_of(stock.get_possible_actions())) - {"reset", "task"}


def test_teleporting_is_offered_only_where_it_works():
    assert "teleport" in verbs_of(ScienceWorldSettings().briefing()[1])
    assert "teleport" not in verbs_of(ScienceWorldSettings(simplifications=("openDoors",)).briefing()[1])


def test_pitfall_10_a_killed_simulator_is_an_infrastructure_failure(scienceworld):
    doomed = scienceworld.start()
    doomed.reset(task("find-plant", 0))
    doomed.process.kill()
    with pytest.raises(InfrastructureError, match="died") as caught:
        doomed.step("look around")
    assert caught.type is InfrastructureError
    doomed.close()


def test_java_ends_when_its_owner_is_killed():
    code = (
        "from hamo.envs.scienceworld import *; import time\n"
        "simulator = ScienceWorldSettings().environment().start()\n"
        "print(simulator.process.pid, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as owner:
        java = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    deadline = time.monotonic() + 30
    while psutil.pid_exists(java.pid) and java.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_missing_java_is_named_with_its_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(InputError, match=r"needs Java.*apt-get install"):
        ScienceWorldSettings().check()
