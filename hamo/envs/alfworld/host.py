"""What the child process offers: one game at a time, and the experts."""

import random
from typing import Any

from alfworld.agents.expert import HandCodedAgentFailed, HandCodedAgentTimeout, HandCodedTWAgent

from hamo.envs.alfworld.engine import Engine
from hamo.envs.alfworld.wording import translate

EXPERT_STEPS = 200  # ALFWorld's own limit
EXPERT_FACTS = ("holds", "inreceptacle", "ishot", "iscool", "isclean")  # all that its policies read


class Host:
    _engine: Engine

    def reset(self, data: dict[str, Any]) -> str:
        self._engine = Engine(data)
        return self._engine.observation

    def step(self, command: str) -> tuple[str, bool]:
        return self._engine.step(command), self._engine.won

    def plan(self, data: dict[str, Any]) -> list[str]:
        self._engine = Engine(data, planning=True)
        return self._engine.plan()

    def search(self, data: dict[str, Any], task_folder: str, seed: int) -> list[str]:
        """The commands of ALFWorld's hand-coded expert, up to a win or until it gives up."""
        kind, thing, _, target, _ = task_folder.lower().split("-")
        aim = {"task_type": kind, "object_target": thing, "parent_target": target, "toggle_target": target}
        agent = HandCodedTWAgent()
        agent.policy = agent.get_task_policy(aim)(aim, max_steps=EXPERT_STEPS)
        random.seed(seed)  # it draws from the global generator, which nothing else in this process uses
        engine = self._engine = Engine(data)
        played: list[str] = []
        while not engine.won:
            # It chooses among `move` commands, but notices that its hands are empty only after a `put`.
            commands = {translate(command, "move"): command for command in engine.commands}
            last = translate(played[-1], "put") if played else ""
            state = {
                "feedback": engine.observation,
                "admissible_commands": sorted(commands),
                "facts": engine.facts(*EXPERT_FACTS),
            }
            try:
                played.append(commands.get(agent.act(state, 0, False, last), "look"))
            except HandCodedAgentTimeout, HandCodedAgentFailed, IndexError:  # the last: nowhere left to look
                break
            engine.step(played[-1])
        # A look only stands in for a command that did not apply, and changes nothing.
        return [command for command in played if command != "look"]
