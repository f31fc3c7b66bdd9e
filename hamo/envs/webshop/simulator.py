"""One shopper's episode, and the way from a recording to its goal."""

import math
import re
from dataclasses import replace

from hamo.core.errors import InputError, UnknownTask
from hamo.core.records import Ending, Match, Opening, Outcome, Recording, Split, Task
from hamo.envs.webshop.goals import Goal, split_budget, wording
from hamo.envs.webshop.oracle import demonstrate
from hamo.envs.webshop.pages import SEPARATOR, THANKS, Page
from hamo.envs.webshop.reward import fit
from hamo.envs.webshop.shop import Shop

_INSTRUCTION = re.compile(r"Instruction: ?(?:\[SEP\])?(.*?)(?:\[SEP\]|\[button\]|\[Search\]|$)", re.IGNORECASE)
_POSITION = re.compile(r"(?:webshop_)?(\d{1,9})")


class WebShopSimulator:
    """A task's id may end in `@` and a budget, which then replaces the goal's own."""

    def __init__(self, shop: Shop, per_page: int) -> None:
        self._shop = shop
        self._page = self._start = Page(size=per_page)
        self._goal: Goal

    def tasks(self, kind: str, split: Split) -> list[Task]:
        return [goal.task for goal in self._shop.splits.goals[split] if goal.task.kind == kind]

    def reset(self, task: Task) -> Opening:
        self._goal, self._page = self._find(task), self._start
        return Opening(task, self._goal.text, self._page.text(self._goal.text))

    def step(self, action: str) -> Outcome:
        shop, goal = self._shop, self._goal
        page = self._page.after(action, shop.catalogue)
        if page and page.bought and page.product:
            met = fit(goal, page.product, [value for _, value in page.chosen], shop.price(goal, page.product))
            reward = met * shop.kinship(goal, page.product)
            receipt = SEPARATOR.join([THANKS, "Your score (min 0.0, max 1.0)", str(reward)])
            return Outcome(receipt, 100 * reward, ending=Ending.SUCCESS if reward == 1 else Ending.FAILURE)
        self._page = page or self._page
        return Outcome(self._page.text(goal.text), 0.0, valid=page is not None)

    def expert(self, task: Task) -> list[str]:
        return demonstrate(self._shop, self._find(task), self._start.size)

    def identify(self, recording: Recording) -> Match:
        """The goal with the recording's text. Among several, its id decides, then the product that it opened."""
        opening = _plain(recording.opening)
        wish, budget = split_budget([opening, *_INSTRUCTION.findall(opening)][-1].strip())  # examples come first
        goals = self._shop.by_wording.get(wording(wish), [])
        if not goals:
            raise UnknownTask(
                f"no goal reads {wish[:200]!r}; check that webshop.catalogue and webshop.goals are the recording's"
            )
        ids = (_POSITION.fullmatch(value) for label, value in recording.labels if label in ("id", "item_id"))
        numbered = [goal for found in ids if found for goal in self._shop.goals[int(found[1]) :][:1]]
        actions = {turn.action.strip().lower() for turn in recording.turns}
        goals = [goal for goal in goals if _plain(goal.wish) == wish.strip()] or goals
        goals = [goal for goal in goals if goal in numbered] or goals
        goals = [goal for goal in goals if f"click[{goal.asin.lower()}]" in actions] or goals
        if len(goals) > 1:
            raise UnknownTask(f"{len(goals)} goals read {wish[:200]!r}, and the record has no id that picks one")
        [goal] = goals
        task = replace(goal.task, id=f"{goal.task.id}@{'unlimited' if math.isinf(budget) else f'{budget:g}'}")
        return Match(task, self._shop.splits.held_out(goal))

    def translate(self, action: str, answer: str | None = None) -> str:
        return action.strip()

    def agrees(self, recorded: str, replayed: str) -> bool:
        """Spacing aside. The official last page also prints hidden fields, so only its thanks are compared."""
        return _plain(recorded) == _plain(replayed) or (THANKS in recorded and replayed.startswith(THANKS))

    def close(self) -> None:
        """It owns nothing: the shop stays with the process."""

    def _find(self, task: Task) -> Goal:
        name, _, budget = task.id.partition("@")
        if not (goal := self._shop.by_id.get(name)):
            raise InputError(f"{task.id} is not a goal of this catalogue. Check webshop.catalogue and webshop.goals.")
        return replace(goal, budget=math.inf if budget == "unlimited" else float(budget)) if budget else goal


def _plain(text: str) -> str:
    return " ".join(text.split())
