"""What every environment owes to the rest of the system."""

import pytest

from hamo.core.keys import fingerprint
from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.envs.text.settings import TextSettings
from hamo.envs.webshop.settings import WebShopSettings
from hamo.plugins import check_environment
from hamo.steps.settings import ENVIRONMENTS
from hamo.sweep.conformance import conformance
from tests.own import EXAMPLES, edit
from tests.scripted import hamo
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


def test_every_built_in_environment_conforms(settings):
    found = conformance(settings, tasks=2)
    assert (found.faults, found.expert, found.played) == ([], True, 2) and all(found.listed.values())


def test_narrowing_to_a_task_type_changes_neither_the_environment_nor_its_prompts(settings):
    narrowed = settings.only(settings.kinds()[1:2])
    narrowed.check()
    narrowed.check_split("test")
    assert narrowed.kinds() == settings.kinds()[1:2]
    assert (narrowed.environment(), narrowed.briefing()) == (settings.environment(), settings.briefing())


def test_the_description_is_a_stable_key(settings):
    assert len({settings.environment(), settings.environment()}) == 1
    assert fingerprint(settings.environment()) == fingerprint(settings.environment())


@pytest.fixture
def locks(tmp_path):
    return (EXAMPLES / "locks.py").copy_into(tmp_path)


def test_the_command_passes_the_example_and_fails_a_fault(locks):
    assert "locks passes. It has 80 train, 20 dev, 40 test tasks" in hamo("check", locks, "locks.highest=100")
    edit(locks, "valid=False", "valid=True")
    assert "locks is not fit for a study" in hamo("check", locks, status=1)
    assert "there is no 'nowhere'" in hamo("check", "nowhere", status=2)


def test_the_command_takes_a_built_in_environment(tmp_path):
    assert "text passes" in hamo("check", "text/sums", f"text.manifest={write_stream(tmp_path)}")


DRAW, RESET = "generator(task.id)", "self.code, self.opened = ["


@pytest.mark.parametrize(
    ("fault", "changes"),
    [
        ("not deterministic", (DRAW, "__import__('random')")),
        ("not the same in another process", (DRAW, "generator(hash(task.id))")),
        (
            "leaves state behind",
            (
                'f"Each lock takes',
                "f\"{vars(self).get('seen')} Each lock takes",
                "        self.opened += 1",
                "        self.opened += 1\n        self.seen = self.code",
            ),
        ),
        ("Simulators share state", (RESET, "Locks.code, self.opened = [")),
        ("Two train tasks have the id", ('f"{kind}-{number}"', "str(number)")),
        ("splits are not disjoint", ("range(50, 70)", "range(39, 70)")),
        ("no test task", ("range(50, 70)", "()")),
        ("a score of at most 100", ("return 100 *", "return 1000 *")),
        ("The expert does not win", ("return actions", "return actions[:-1]")),
        ("no verb of the action list", ("try NUMBER:", "guess NUMBER:")),
        ("is taken to mean", ("// 2)}", "// 2)}.", r'9})"', r'9})\.?"')),
        ("raises the score", ("self.score, valid=False", "1, valid=False")),
        ("locks.py, line 28: IndexError", ("self.score, valid=False", "0 * len(action[0]), valid=False")),
    ],
)
def test_each_planted_fault_is_caught(locks, fault, changes):
    edit(locks, *changes)
    assert fault in " ".join(check_environment(locks).faults)
