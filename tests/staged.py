"""A model that follows a script, in the corridor or in the real simulators."""

import asyncio
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from hamo.rollout.episode import play
from hamo.rollout.renderer import load_renderer
from hamo.rollout.world import World
from tests.scripted import ScriptedCompute, saying


class Staged(ScriptedCompute):
    """`script(prompt, request)` gives each reply. The prompt is plain text, with the roles between turns."""

    def __init__(self, script):
        super().__init__()
        self.script = script

    async def generate(self, served, request):
        self.requests.append(request)
        renderer = load_renderer(served.backbone.checkpoint.path)
        return saying(renderer, self.script(renderer.decode(request.prompt), request))


class OnLocation(Staged):
    """With one real simulator for each environment. Use it in a `with` block, which closes them."""

    def __init__(self, script):
        super().__init__(script)
        self._worlds, self._locks = {}, WeakKeyDictionary()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for world in self._worlds.values():
            world.close()

    @asynccontextmanager
    async def _world(self, environment):
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            yield self._worlds.setdefault(environment, World(environment))

    async def tasks(self, environment, kind, split):
        async with self._world(environment) as world:
            return await world.tasks(kind, split)

    async def opening(self, environment, task):
        async with self._world(environment) as world:
            return await world.reset(task)

    async def expert(self, environment, task):
        async with self._world(environment) as world:
            return await world.expert(task)

    async def play(self, rollout, urgent=False):
        self.rollouts.append(rollout)
        async with self._world(rollout.environment) as world:
            return await play(rollout, world, lambda request: self.generate(rollout.served, request))
