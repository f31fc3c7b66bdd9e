"""Methods, by the names that sweeps use."""

from typing import Any

from hamo.methods.agent_tuning import AgentTuning
from hamo.methods.baselines import Base, HarnessOnly, ModelOnly
from hamo.methods.eto import Eto
from hamo.methods.evoharness.method import EvoHarness
from hamo.methods.grpo import Grpo
from hamo.methods.hamo import Hamo
from hamo.methods.hcl.method import Hcl
from hamo.methods.joint import Joint
from hamo.methods.memoharness.method import MemoHarness
from hamo.methods.method import Method
from hamo.methods.plugin import PluginMethod, PluginName


class Methods(dict[str, Method[Any]]):
    """It lists the built-in methods, and also answers to the `method` of settings that name a plug-in."""

    def __missing__(self, name: str) -> Method[Any]:
        if not isinstance(name, PluginName):
            raise KeyError(name)
        return PluginMethod(name.plugin)


METHODS = Methods(
    base=Base(),
    harness_only=HarnessOnly(),
    model_only=ModelOnly(),
    hamo=Hamo(),
    agent_tuning=AgentTuning(),
    eto=Eto(),
    joint=Joint(),
    grpo=Grpo(),
    hcl=Hcl(),
    evoharness=EvoHarness(),
    memoharness=MemoHarness(),
)
