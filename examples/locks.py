"""An environment: find each lock's number from hints. Check it with `hamo check locks.py`."""

import re

from hamo.plugins import Ending, Environment, Opening, Outcome, Split, Task, generator, setting

NUMBERS = {"train": range(40), "dev": range(40, 50), "test": range(50, 70)}
LOCKS = {"single": 1, "triple": 3}


class Locks(Environment):
    highest: int = setting(9, "The highest number on a lock.", ge=2, le=999)

    rules = "Open the locks one after the other. A wrong number tells you whether the right one is higher or lower."
    actions = ("try NUMBER: try a number on the current lock",)

    def tasks(self, split: Split) -> list[Task]:
        return [Task(f"{kind}-{number}", kind) for kind in LOCKS for number in NUMBERS[split]]

    def reset(self, task: Task) -> Opening:
        draw = generator(task.id)
        self.code, self.opened = [draw.randint(1, self.highest) for _ in range(LOCKS[task.kind])], 0
        goal = f"Open door {task.id}. Locks: {len(self.code)}."
        return Opening(task, goal, f"Each lock takes a number from 1 to {self.highest}.")

    def step(self, action: str) -> Outcome:
        if not (tried := re.fullmatch(r"try (\d{1,9})", action.lower())):
            return Outcome("Reply with `try` and a number.", self.score, valid=False)
        if (miss := int(tried[1]) - self.code[self.opened]) != 0:
            return Outcome("Lower." if miss > 0 else "Higher.", self.score)
        self.opened += 1
        if self.opened == len(self.code):
            return Outcome("The door opens.", 100, ending=Ending.SUCCESS)
        return Outcome("Click. Now the next lock.", self.score)

    def expert(self, task: Task) -> list[str]:
        """It bisects, since a model could not imitate an expert who peeks."""
        actions = []
        for right in self.code:
            low, high, guess = 1, self.highest, 0
            while guess != right:
                actions.append(f"try {(guess := (low + high) // 2)}")
                low, high = (guess + 1, high) if guess < right else (low, guess - 1)
        return actions

    @property
    def score(self) -> float:
        return 100 * self.opened / len(self.code)
