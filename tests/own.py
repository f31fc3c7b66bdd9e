"""A user's folder outside the repository, with the example plug-ins."""

import shutil
from pathlib import Path

from tests.scripted import Lab
from tests.staged import OnLocation

EXAMPLES = Path(__file__).parents[1] / "examples"
# For the example sweep on real Ray.
BRIEFLY = (
    *("seeds=1", "method=weakest.py", "weakest.share=0.5", "stream=locks.py/single", "data.train_per_task=2"),
    *("data.eval_per_task=2", "eval.max_turns=2", "eval.max_tokens=4", "train.steps=1"),
)


def copy_examples(folder):
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__", "runs"))


def edit(file, *changes):
    """Each text is followed by what replaces it."""
    text = file.read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    file.write_text(text)


def line_of(file, text):
    [number] = (number for number, line in enumerate(file.read_text().splitlines(), 1) if text in line)
    return f"{file.name}, line {number}: "


def guessing():
    return OnLocation(lambda prompt, request: f"try {1 + request.seed % 3}")


class OwnLab(Lab):
    SWEEP = """
    model: {model}
    retrieval.embedder: {model}
    stream: locks.py
    locks.highest: 3
    seeds: 1
    parts: 2
    data: {{train_per_task: 4, eval_per_task: 2}}
    eval.max_turns: 3
    """

    def __init__(self, folder, model):
        super().__init__(folder, model)
        copy_examples(folder)
        self.locks, self.weakest = folder / "locks.py", folder / "weakest.py"

    def _walk(self, trials, compute):
        with compute or guessing() as own:
            return super()._walk(trials, own)


OWN_AGENT = """
    async def agents(self, *arguments):
        return [Insistent(**vars(agent)) for agent in await super().agents(*arguments)]


from dataclasses import dataclass, replace
from hamo.plugins import ChatAgent, data_file

class Insistent(ChatAgent):
    def start(self, opening):
        return Insisting(super().start(opening))

@dataclass
class Insisting:
    chat: object

    async def turn(self, model, outcome):
        return replace(await self.chat.turn(model, outcome), action=data_file("action.txt").read_text())
"""


def furnish(user):
    """The examples as the user's `tiny.yaml`. The method also gets an agent of its own, which reads a data file."""
    copy_examples(user.folder)
    (user.folder / "own.yaml").replace(user.folder / "tiny.yaml")
    (user.folder / "action.txt").write_text("try 1234")
    with (user.folder / "weakest.py").open("a") as file:
        file.write(OWN_AGENT)


def exchanges(user):
    return {(turn["action"], turn["observation"]) for episode in user.episodes for turn in episode["transcript"]}
