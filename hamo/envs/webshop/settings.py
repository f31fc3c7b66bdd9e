"""WebShop's section of the sweep file."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from hamo.core.errors import InputError
from hamo.core.keys import OPTIONAL
from hamo.core.records import Split
from hamo.core.settings import setting
from hamo.envs.folders import data_home, environment_folder

if TYPE_CHECKING:
    from hamo.envs.webshop.environment import WebShop

CATALOGUES = {
    "full": ("items_shuffle.json", "items_ins_v2.json"),
    "small": ("items_shuffle_1000.json", "items_ins_v2_1000.json"),
}
INSTRUCTIONS = "items_human_ins.json"

RULES = """\
You are shopping in WebShop, a text web shop. Find and buy the one product that best fits the instruction: \
its type, features, options and price limit. A page is shown as pieces of text separated by [SEP].

Each turn, reply with exactly one action and nothing else. The shop answers with the next page. Actions:
{actions}

Search with the key words of the instruction, leaving out the price. On a page of results, click a product's \
id, not its title. On the product's page, click each option that the instruction asks for, such as a colour \
and a size, one per turn and spelled as shown. The page looks the same afterwards, but the choice is kept, \
so click each option only once. Then click Buy Now. A close match earns part of the score and buying \
nothing earns none, so do not search for long."""

ACTIONS = (
    "search[WORDS]: search for products, such as search[red cotton shirt]",
    "click[ID]: open a product from the results, such as click[B07XYZ1234]",
    "click[OPTION]: choose an option on a product's page, such as click[x-large]",
    "click[Buy Now]: buy the open product with the chosen options, which ends the task",
    "click[Description]: read about the open product; click[Features] lists its features",
    "click[Next >]: show the next page of results",
    "click[< Prev]: go back one page",
    "click[Back to Search]: start again",
)


@dataclass(frozen=True)
class WebShopSettings:
    catalogue: Literal["full", "small"] = setting("full", "The 1.18 million products, or the official first 1,000.")
    tasks: tuple[str, ...] = setting(
        (), "Categories whose goals are used. The default is all. The whole catalogue is still searched.", **OPTIONAL
    )
    goals: Literal["human", "synthetic"] | None = setting(
        None, "Who wrote the instructions. By default `human` for the full catalogue and `synthetic` for the small."
    )
    splits: Literal["disjoint", "eto"] = setting(
        "disjoint", "Splits fixed by content, or ETO's training ids and 500 test ids, less their overlaps."
    )
    trajectories: tuple[str, ...] = setting((), "Files whose recordings are the experts.")
    oracle: bool = setting(False, "Without trajectories, let an oracle that knows each goal write the experts.")
    price_seed: int = setting(0, "Draws the prices within their ranges, and the budgets. Run seeds never do.")
    per_page: int = setting(10, "Products on a page of results. The official shop shows 10.", ge=1, le=50, **OPTIONAL)
    rules: str = setting(RULES, "The system message.", placeholders=("actions",))
    actions: tuple[str, ...] = setting(
        ACTIONS,
        "The action list, one line each. Its first words also help to find the action in a reply.",
        min_length=1,
    )

    @property
    def human(self) -> bool:
        return self.goals == "human" if self.goals else self.catalogue == "full"

    def check(self) -> None:
        """Also builds the index, if this machine lacks it."""
        known = self._categories()
        if unknown := [kind for kind in self.tasks if kind not in known]:
            raise InputError(f"webshop.tasks: there is no category {unknown[0]!r}. Choose from {', '.join(known)}.")
        if self.tasks:
            self.check_split("train")

    def check_split(self, split: Split) -> None:
        kinds = self.kinds()
        if not any(goal.task.kind in kinds for goal in self.environment().shop().splits.goals[split]):
            raise InputError(f"WebShop has no {split} goal in {', '.join(kinds)}. Choose another category or split.")

    def check_experts(self) -> None:
        """Raise `InputError` if a method that learns would have no experts."""
        if not self.trajectories and not self.oracle:
            raise InputError(
                "WebShop has no experts of its own to learn from. Name trajectory files in webshop.trajectories, "
                "or set webshop.oracle=true to have an oracle write them."
            )

    def environment(self) -> WebShop:
        from hamo.envs.webshop.environment import Sources, WebShop

        if self.splits == "eto" and not (self.human and self.catalogue == "full"):
            raise InputError(
                "webshop.splits: ETO's lists are for the full catalogue's human goals. "
                "Use webshop.catalogue=full with webshop.goals=human, or webshop.splits=disjoint."
            )
        folder = environment_folder("webshop")
        products, attributes = (folder / name for name in CATALOGUES[self.catalogue])
        if not products.exists() and (folder / CATALOGUES["small"][0]).exists():
            raise InputError(
                f"WebShop's full catalogue, {products}, is missing. Run `hamo data fetch webshop`, or set "
                "webshop.catalogue=small to use the 1,000 products that are there; their scores are not comparable."
            )
        lists = data_home() / "splits" if self.splits == "eto" else None
        sources = Sources(products, attributes, folder / INSTRUCTIONS if self.human else None, lists)
        return replace(WebShop.of(sources, self.price_seed), per_page=self.per_page)

    def remarks(self) -> list[str]:
        environment = self.environment()
        shop = environment.shop()
        counts = {split: len(goals) for split, goals in shop.splits.goals.items()}
        remarks = [
            f"WebShop: the {self.catalogue} catalogue ({len(shop.catalogue):,} products), {environment.goals} goals "
            f"with price seed {self.price_seed}, and {'ETO' if self.splits == 'eto' else self.splits} splits of "
            f"{counts['train']:,} training, {counts['dev']:,} dev and {counts['test']:,} test goals."
        ]
        if self.per_page != WebShopSettings.per_page:
            remarks.append(f"WebShop shows {self.per_page} results on a page, unlike the official shop.")
        if removed := shop.splits.removed:
            remarks.append(
                f"WebShop: {removed.total():,} of ETO's training goals were removed: {removed['goal']:,} are test "
                f"goals, {removed['text']:,} share a text with one and {removed['product']:,} share a product."
            )
        return remarks

    def kinds(self) -> tuple[str, ...]:
        return tuple(kind for kind in self._categories() if not self.tasks or kind in self.tasks)

    def _categories(self) -> tuple[str, ...]:
        return tuple(sorted({goal.task.kind for goal in self.environment().shop().goals}))

    def only(self, kinds: tuple[str, ...]) -> Self:
        return replace(self, tasks=kinds)

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        return self.rules, self.actions
