"""A question as an episode: the first action is the answer, and ends it."""

from dataclasses import dataclass, field
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import UNKEYED
from hamo.core.records import Ending, Opening, Outcome, Split, Task
from hamo.envs.text.bank import NAME, Bank, open_bank
from hamo.envs.text.questions import Question
from hamo.envs.text.scoring import matches, well_formed
from hamo.envs.unrecorded import Unrecorded

VERSION = 1  # raise it when openings or scoring change
ASK, CHOOSE = "Reply with the answer alone.", "Reply with the letter of one option."


@dataclass(frozen=True)
class Text:
    """`places` are where a node looks for the manifest, whose `questions` must have this digest."""

    questions: str
    version: int
    places: tuple[str, ...] = field(metadata=UNKEYED)

    @property
    def name(self) -> str:
        return NAME

    def start(self) -> TextSimulator:
        return TextSimulator(self.bank())

    def bank(self) -> Bank:
        problems = []
        for place in self.places:
            try:
                if (bank := open_bank(Path(place).absolute())).digest == self.questions:
                    return bank
                problems.append(f"The questions of {place} are not those that the run began with.")
            except InputError as error:
                problems.append(str(error))
        raise InputError(f"{problems[0]} Every node needs the same files, at one path or in a job's --working-dir.")


class TextSimulator(Unrecorded):
    _question: Question

    def __init__(self, bank: Bank) -> None:
        self._bank = bank

    def tasks(self, kind: str, split: Split) -> list[Task]:
        return [Task(id, kind) for id in self._bank.listed(kind, split)]

    def reset(self, task: Task) -> Opening:
        question = self._question = self._bank.questions[task.id]
        return Opening(task, question.text, f"{question.shown}\n\n{CHOOSE if question.options else ASK}".lstrip())

    def step(self, action: str) -> Outcome:
        answers, options = self._question.answers, self._question.options
        valid = well_formed(action, answers[0], options)
        if matches(action, answers, options):
            return Outcome("Correct.", 100.0, valid, Ending.SUCCESS)
        return Outcome("Wrong." if valid else "Wrong, and not in the form of an answer.", 0.0, valid, Ending.FAILURE)

    def expert(self, task: Task) -> list[str]:
        return [self._bank.questions[task.id].answers[0]]

    def close(self) -> None:
        pass
