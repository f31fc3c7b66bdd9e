"""The rules of Belief, by environment. One that is not listed has no Belief."""

from hamo.envs.alfworld.games import NAME as ALFWORLD
from hamo.envs.scienceworld import NAME as SCIENCEWORLD
from hamo.envs.webshop.goals import NAME as WEBSHOP
from hamo.methods.evoharness.beliefs.alfworld import Household
from hamo.methods.evoharness.beliefs.belief import Belief
from hamo.methods.evoharness.beliefs.scienceworld import Laboratory
from hamo.methods.evoharness.beliefs.webshop import Basket

BELIEFS: dict[str, type[Belief]] = {SCIENCEWORLD: Laboratory, ALFWORLD: Household, WEBSHOP: Basket}
