"""The official reward, quirks included, since published scores rest on them."""

from collections.abc import Callable, Collection, Iterable

from thefuzz import fuzz

from hamo.envs.webshop.goals import Goal, Option
from hamo.envs.webshop.products import Product

Nouns = Callable[[str], tuple[str, ...]]

# An option counts as the first of these that it contains, even inside a word.
_COLOURS = """
alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy camel camo
caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral cranberry cream crystal
dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass gray green grey heather indigo ivory
ivy khaki lavender lemon leopard light lilac lime magenta maroon mauve merlot midnight mint mocha multicolor
mushroom mustard natural navy nude olive orange peach pewter pink plum purple rainbow red rose royal rust sand
sapphire seashell silver skull slate steel stone stonewash sunflower tan taupe teal tiger turquoise violet walnut
wheat white wine yellow
"""
COLOURS = tuple(_COLOURS.split())


def fit(goal: Goal, product: Product, chosen: Collection[str], price: float) -> float:
    """The share of the goal's attributes, options and budget that a purchase meets."""
    texts = [text.lower() for text in (product.title, " ".join(product.bullets), product.description)]
    attributes = sum(
        any(wanted in text for text in texts) or any(_alike(had, wanted) for had in product.attributes)
        for wanted in goal.attributes
    )
    met = attributes + len(options_met(goal, chosen)) + (price <= goal.budget)
    return met / (len(goal.attributes) + len(goal.options) + 1)


def options_met(goal: Goal, chosen: Iterable[str]) -> frozenset[int]:
    """The positions of the goal's options that any chosen value satisfies."""
    values = [_reduced(value) for value in chosen]
    wanted = enumerate(map(_reduced, goal.options))
    return frozenset(position for position, option in wanted if any(_alike(value, option) for value in values))


def kinship(target: Product, product: Product, nouns: Nouns) -> float:
    """The factor for buying the right type of thing: 0, 0.1, 0.5 or 1."""
    wanted = nouns(target.title)
    shared = len(set(wanted) & set(nouns(product.title))) / len(wanted) if wanted else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    related = product.query == target.query or len(_departments(product) & _departments(target)) >= 2
    return 1.0 if related or shared > 0.2 else 0.5


def _departments(product: Product) -> set[str]:
    return {part.strip() for part in product.path.split("\u203a")}


def _reduced(option: Option) -> str:
    """A (name, value) pair contains only a colour that equals one of the two; else it counts as Python prints it."""
    return next((colour for colour in COLOURS if colour in option), str(option))


def _alike(one: str, other: str) -> bool:
    return fuzz.token_set_ratio(one, other) > 85
