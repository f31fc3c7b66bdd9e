"""The rules of Belief, on short plays in the simulators' wording."""

import pytest

from hamo.core.records import Opening
from hamo.methods.evoharness.beliefs import BELIEFS
from tests.methods.evoharness.scenes import TASK

WISH = "Find me soft shirts with long sleeves, and price lower than 30.00 dollars"


def believing(environment, *turns):
    belief = BELIEFS[environment](Opening(TASK, WISH, ""))
    for turn in turns:
        belief.observe(*turn)
    return belief


def page(*pieces):
    return " [SEP] ".join(["Instruction:", WISH, "Back to Search", *pieces])


def results(*numbers):
    rows = ((f"B{number:09}", f"Shirt no{number}", "$9.5") for number in numbers)
    return page("Page 1 (Total results: 50)", "Next >", *(piece for row in rows for piece in row))


@pytest.mark.parametrize("placed", ["You move the egg 2 to the shelf 1.", "You put the egg 2 in/on the shelf 1."])
def test_alfworld_gives_each_object_one_place_and_its_flags(placed):
    belief = believing(
        "alfworld",
        ("go to fridge 1", "You arrive at loc 3. The fridge 1 is closed."),
        ("open fridge 1", "You open the fridge 1. The fridge 1 is open. In it, you see a egg 2, and a mug 1."),
        ("take egg 2 from fridge 1", "You pick up the egg 2 from the fridge 1."),
        ("cool egg 2 with fridge 1", "You cool the egg 2 using the fridge 1."),
        ("heat egg 2 with microwave 1", "You heat the egg 2 using the microwave 1."),
        ("go to shelf 1", "On the shelf 1, you see a desklamp 1."),
        ("move egg 2 to shelf 1", placed),
    )
    assert belief.track("Egg") == "egg 2: at shelf 1, hot\nYou are at shelf 1. Visited: fridge 1, shelf 1."
    assert belief.track("fridge").startswith("fridge 1: open\nmug 1: at fridge 1\n")
    assert belief.track("pan") == "You have not seen pan.\nYou are at shelf 1. Visited: fridge 1, shelf 1."
    belief.observe("take egg 2 from shelf 1", "You pick up the egg 2 from the shelf 1.")
    belief.observe("use desklamp 1", "You turn on the desklamp 1.")
    assert belief.found == [("egg", "fridge"), ("desklamp", "shelf")]


def test_alfworld_keeps_the_newest_48_relations_and_what_is_held():
    seen = [(f"go to shelf {n}", f"On the shelf {n}, you see a mug {n}.") for n in range(60)]
    belief = believing("alfworld", ("take egg 1 from bed 1", "You pick up the egg 1 from the bed 1."), *seen)
    assert list(belief.locations) == ["egg 1", *(f"mug {n}" for n in range(13, 60))]


def test_scienceworld_knows_a_thing_by_one_name_whatever_its_case():
    belief = believing(
        "scienceworld",
        ("pick up substance b", "You move the substance B to the inventory."),
        ("use thermometer on substance B in inventory", "the thermometer measures a temperature of -5 degrees celsius"),
    )
    assert belief.track("Substance B").startswith("substance b: in your inventory, measured at -5 degrees celsius\n")


def test_a_scripted_subgoal_does_not_give_away_what_only_the_expert_knew():
    assert believing("alfworld").aim("take egg 2 from fridge 1").subgoal == "take egg"
    assert believing("scienceworld").aim("pick up metal pot containing nothing in kitchen").subject == "metal pot"
    assert believing("scienceworld").aim("move metal pot in inventory to red box").subgoal == "move metal pot"
    assert "bear" not in str(believing("scienceworld").aim("focus on baby brown bear"))
    assert "B0" not in believing("webshop").aim("click[B000000001]").subgoal.upper()


def test_webshop_knows_the_price_limit_candidates_and_chosen_options():
    item = page("< Prev", "size", "large", "Shirt no2", "Price: $9.5", "Buy Now")
    turns = [("search[shirt]", results(1, 2)), ("click[b000000002]", item), ("click[Large]", item)]
    belief = believing("webshop", *turns, ("click[Features]", page("< Prev", "Soft")), ("click[< Prev]", item))
    chosen = "Open: B000000002: Shirt no2, $9.5. Options clicked, oldest first: large."
    assert belief.track("price") == f"Price limit: $30.00.\n{chosen}"
    assert belief.track("options") == f"Wanted: find me soft shirts; long sleeves.\n{chosen}"
    assert belief.track("no1") == belief.track("candidates").splitlines()[0] == "B000000001: Shirt no1, $9.5"
    belief.observe("click[< Prev]", results(1, 2))
    assert belief.track("options").endswith("No product is open.")


def test_webshop_keeps_64_products():
    belief = believing("webshop", *(("click[Next >]", results(*range(n, n + 10))) for n in range(100, 170, 10)))
    assert [belief.knows(f"no{number}") for number in (103, 104, 110, 169)] == [True, False, True, True]
