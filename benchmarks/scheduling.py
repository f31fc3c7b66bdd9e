"""SIMULATED: `ablations` on pretend GPUs, against the bound that its total work and its longest chain set.

python benchmarks/scheduling.py GPUS [--seeds 5] [--seconds 1000] [--shrink 16]

Ray, its nodes, Tune, the scheduler, the methods, the store and the report are real. See stand_ins.py for the rest.
The last line is JSON. It needs the models of `hamo data fetch smoke`, for their tokenizers.
"""

import argparse
import json
import math
import os
import secrets
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
from rich.console import Console

from hamo.runtime.cluster import QUIET
from hamo.steps.sizes import size_of
from hamo.sweep.plan import make_plan
from hamo.sweep.study import expand_study

NODE = 8  # GPUs
SLOTS = 64
SMALL = "model=HuggingFaceTB/SmolLM2-135M-Instruct", "retrieval.embedder=sentence-transformers/all-MiniLM-L6-v2"


@contextmanager
def cluster(gpus):
    """A head without devices, and nodes of eight pretend GPUs. Gives the raylets of those nodes."""
    import ray
    from ray.cluster_utils import Cluster

    memory = {"object_store_memory": 2**29}
    with mock.patch("ray._private.node.Node.start_api_server"):  # it would ask cloud metadata addresses
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **memory})
        workers = [nodes.add_node(num_gpus=min(NODE, gpus - first), **memory) for first in range(0, gpus, NODE)]
    try:
        ray.init(nodes.address, log_to_driver=False, logging_level="CRITICAL")
        yield [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in workers]
    finally:
        ray.shutdown()
        nodes.shutdown()


@contextmanager
def head_memory(others):
    """Samples the proportional set size of this process and all below it, but for the other nodes."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(5):
            away = {process for raylet in others for process in (raylet, *raylet.children(recursive=True))}
            total = 0
            for process in {psutil.Process(), *psutil.Process().children(recursive=True)} - away:
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            samples.append(total)

    (thread := threading.Thread(target=sample, daemon=True)).start()
    yield samples
    done.set()
    thread.join()


def simulate(gpus, seeds, seconds, shrink, out):
    from stand_ins import Simulated, World

    from hamo.sweep.run import run_study

    def made_up(settings):
        sizes = {d: [size_of(settings, d, split).tasks for split in ("train", "test")] for d in settings.stream}
        return replace(settings, **{d: World(d, *(math.ceil(n / shrink) for n in sizes[d])) for d in sizes})

    planned = make_plan(expand_study("ablations", [f"seeds={seeds}"]), out)["gpu_hours"]
    speed = planned * 3600 / gpus / seconds
    options = f"seeds={seeds}", f"resources.episodes={SLOTS // shrink}", "engine=transformers", "paper=false"
    written = expand_study("ablations", [*SMALL, *options])
    ready = replace(written, arms=tuple(replace(arm, settings=made_up(arm.settings)) for arm in written.arms))
    with (
        cluster(gpus) as others,
        head_memory(others) as samples,
        mock.patch("hamo.sweep.launch.RayCompute", partial(Simulated, speed, shrink)),
    ):
        log = Console(file=os.fdopen(os.dup(2), "w"))
        assert run_study(written, ready, out, Console(quiet=True), log) == 0
    spent = json.loads(Path(out, "ablations", "summary.json").read_text())["costs"]["invocation"]
    bound = max(spent["work"] / gpus, spent["chain"])
    return {
        "simulated": True,
        "gpus": gpus,
        "trials": len(written.arms) * seeds,
        "hours": {name: round(spent[name] / 3600, 2) for name in ("work", "chain", "span")},
        "planned_hours": round(planned, 2),
        "ratio": round(spent["span"] / bound, 3),
        "loads": spent["loads"],
        "retries": spent["retries"],
        "speed": round(speed),
        "real_seconds": round(spent["seconds"]),
        "head_gb": round(max(samples) / 1e9, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1000, help="about how long the simulation should take")
    parser.add_argument("--shrink", type=int, default=16, choices=[1, 2, 4, 8, 16, 32, 64], help="tasks per stand-in")
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent.absolute()), os.environ.get("PYTHONPATH")]))
    os.environ.update(QUIET, RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_worker_niceness="0", PYTHONPATH=path)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(simulate(**vars(parser.parse_args()), out=folder)))
