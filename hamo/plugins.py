"""All that a method or an environment in a file of your own needs to import. docs/extending.md shows how."""

import os
from typing import TYPE_CHECKING

from hamo.core.errors import InputError, MethodError, PromptTooLong
from hamo.core.keys import generator
from hamo.core.plugins.loading import data_file
from hamo.core.protocols import Agent, Model, Player
from hamo.core.records import (
    Adapter,
    Decoding,
    Dialogue,
    Ending,
    Episode,
    Message,
    Move,
    Opening,
    Outcome,
    Reply,
    Split,
    Stage,
    Task,
    Trajectory,
)
from hamo.core.settings import setting
from hamo.envs.plugin import Environment
from hamo.memory.retrieval import Memory
from hamo.methods.baselines import Base, HarnessOnly, ModelOnly
from hamo.methods.grpo import Grpo
from hamo.methods.hamo import Hamo, HamoState
from hamo.methods.method import Method
from hamo.methods.prompting import chat_agent, conditioned, demonstrations, informed_agents
from hamo.rollout.agent import ChatAgent
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.step import Step
from hamo.steps.steps import Steps

if TYPE_CHECKING:
    from hamo.sweep.conformance import Conformance

__all__ = [
    "Adapter",
    "Agent",
    "Base",
    "ChatAgent",
    "Decoding",
    "Dialogue",
    "Ending",
    "Environment",
    "Episode",
    "Forecast",
    "Grpo",
    "Hamo",
    "HamoState",
    "HarnessOnly",
    "InputError",
    "Memory",
    "Message",
    "Method",
    "MethodError",
    "Model",
    "ModelOnly",
    "Move",
    "Opening",
    "Outcome",
    "Player",
    "PromptTooLong",
    "Reply",
    "Settings",
    "Split",
    "Stage",
    "Step",
    "Steps",
    "Task",
    "Trajectory",
    "chat_agent",
    "check_environment",
    "conditioned",
    "data_file",
    "demonstrations",
    "generator",
    "informed_agents",
    "setting",
]


def check_environment(environment: str | os.PathLike[str], *overrides: str, tasks: int = 12) -> Conformance:
    """`hamo check`. The result's `faults` are sentences, and there are none if the environment is fit."""
    from hamo.sweep import conformance  # workers import this module, and have no use for all that reads a sweep

    return conformance.check_environment(environment, *overrides, tasks=tasks)
