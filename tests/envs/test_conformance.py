"""What every environment owes to the rest of the system."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import combinations
from typing import get_args

import pytest

from hamo.core.keys import fingerprint
from hamo.core.records import Ending, Split
from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.envs.text.settings import TextSettings
from hamo.envs.webshop.settings import WebShopSettings
from hamo.rollout.parsing import parse_action, verbs_of
from hamo.steps.settings import ENVIRONMENTS
from tests.texts import write_stream

SETTINGS = {
    "scienceworld": ScienceWorldSettings(tasks=("find-plant", "lifespan-longest-lived")),
    "alfworld": AlfworldSettings(tasks=("pick_and_place_simple", "look_at_obj_in_light")),
    "webshop": WebShopSettings(catalogue="small", oracle=True),
}


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def settings(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "alfworld":
            patch.setenv("ALFWORLD_DATA", str(request.getfixturevalue("alfworld_editions")["move"]))
        if request.param == "webshop":
            patch.setenv("WEBSHOP_DATA", str(request.getfixturevalue("third_party") / "webshop"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        section = SETTINGS.get(request.param) or TextSettings(str(write_stream(tmp_path_factory.mktemp("text"))))
        section.check()
        assert section.environment().name == request.param
        yield section


@pytest.fixture(scope="module")
def simulator(settings):
    with closing(settings.environment().start()) as simulator:
        yield simulator


@pytest.fixture(scope="module")
def other(settings):
    with closing(settings.environment().start()) as simulator:
        yield simulator


@pytest.fixture(scope="module")
def solitary(settings, simulator):
    """The expert's episodes on two tasks of different types, played one after the other."""
    tasks = [simulator.tasks(kind, "train")[0] for kind in settings.kinds()[:2]]
    assert len(tasks) == 2
    return [play(simulator, task, simulator.expert(task)) for task in tasks]


def play(simulator, task, actions):
    opening, steps = simulator.reset(task), []
    for action in actions:
        steps.append((action, outcome := simulator.step(action)))
        if outcome.ending:
            break
    return opening, steps


def replay(simulator, episode):
    opening, steps = episode
    return play(simulator, opening.task, [action for action, _ in steps])


def test_the_expert_wins(solitary):
    for opening, steps in solitary:
        assert opening.goal and opening.observation and opening.score < 100
        assert (steps[-1][1].score, steps[-1][1].ending) == (100, Ending.SUCCESS)


def test_the_experts_actions_are_listed_and_survive_parsing(settings, solitary):
    rules, actions = settings.briefing()
    assert ("{actions}" in rules) == bool(actions)
    for action, _ in (step for _, steps in solitary for step in steps):
        assert verbs_of([action])[0] in verbs_of(actions) if actions else len(solitary[0][1]) == 1
        assert parse_action(action, verbs_of(actions)) == action


def test_a_fresh_simulator_reproduces_experts_and_episodes_in_another_order(settings, solitary):
    with closing(settings.environment().start()) as fresh:
        for opening, steps in reversed(solitary):
            assert play(fresh, opening.task, fresh.expert(opening.task)) == (opening, steps)


def test_interleaved_episodes_equal_solitary_ones(simulator, other, solitary):
    pairs = list(zip((other, simulator), solitary, strict=True))
    for player, (opening, _) in pairs:
        assert player.reset(opening.task) == opening
    for turn in range(max(len(steps) for _, steps in solitary)):
        for player, (_, steps) in pairs:
            for action, outcome in steps[turn : turn + 1]:
                assert player.step(action) == outcome


def test_episodes_on_threads_equal_solitary_ones(simulator, other, solitary):
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(replay, (simulator, other), solitary)) == solitary


def test_doing_nothing_does_not_win_even_after_a_win(settings, simulator, solitary):
    ending = None if settings.briefing()[1] else Ending.FAILURE  # a single answer is final
    for episode in solitary:
        replay(simulator, episode)
        opening, steps = play(simulator, episode[0].task, ["", "do nothing"] * 5)
        assert opening == episode[0]
        assert {(outcome.score, outcome.valid, outcome.ending) for _, outcome in steps} == {
            (opening.score, False, ending)
        }


def test_pitfall_3_splits_are_disjoint_and_listed_in_one_order(settings, simulator, other):
    def listing(player):
        return [[task for kind in settings.kinds() for task in player.tasks(kind, split)] for split in get_args(Split)]

    splits = listing(simulator)
    assert listing(other) == splits
    ids = [{task.id for task in tasks} for tasks in splits]
    assert all(ids) and [len(names) for names in ids] == [len(tasks) for tasks in splits]
    assert all(one.isdisjoint(another) for one, another in combinations(ids, 2))
    assert all(name.startswith(f"{settings.environment().name}/") for names in ids for name in names)


def test_narrowing_to_a_task_type_changes_neither_the_environment_nor_its_prompts(settings):
    narrowed = settings.only(settings.kinds()[1:2])
    narrowed.check()
    narrowed.check_split("test")
    assert narrowed.kinds() == settings.kinds()[1:2]
    assert (narrowed.environment(), narrowed.briefing()) == (settings.environment(), settings.briefing())


def test_the_description_is_a_stable_key(settings):
    assert len({settings.environment(), settings.environment()}) == 1
    assert fingerprint(settings.environment()) == fingerprint(settings.environment())
