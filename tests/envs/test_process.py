import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hamo.core.errors import InfrastructureError, SimulatorCrash
from hamo.envs.process import Limits, Process

GUEST = """
import os, pathlib, re, time

class Guest:
    hoard = []

    def echo(self, value):
        print("chatter")
        return value

    def fail(self):
        raise KeyError("mug")

    def starve(self):
        raise MemoryError

    def abort(self):
        os._exit(1)

    def hang(self, flag):
        pathlib.Path(flag).touch()
        re.match("(a*)*b", "a" * 100)  # native code that never lets another thread run

    def leak(self, megabytes):
        self.hoard.append(b"x" * megabytes * 2**20)

    def flood(self):
        for _ in range(100):
            self.leak(10)
            time.sleep(0.05)
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    (tmp_path / "guest.py").write_text(GUEST)
    monkeypatch.syspath_prepend(tmp_path)
    processes = []

    def start(factory="guest:Guest", **limits):
        processes.append(Process("The guest", factory, Limits(**limits)))
        return processes[-1]

    yield start
    for process in processes:
        process.close()


def started(process):
    process.call("echo", None)
    return process.child


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_values_of_any_size_cross_and_printing_does_not_disturb_them(host):
    value = {"text": "é\n\ud800" * 200_000, "numbers": [1, 2.5, None]}
    assert host().call("echo", value) == value


def test_closing_leaves_no_process_or_descriptor_and_there_is_no_port(host):
    descriptors = psutil.Process().num_fds()
    process = host()
    child = started(process)
    assert child.net_connections("inet") == []
    process.close()
    assert not child.is_running()
    assert psutil.Process().num_fds() <= descriptors


@pytest.mark.parametrize(
    ("method", "failure", "message"),
    [
        ("fail", SimulatorCrash, "The guest raised KeyError: 'mug'"),
        ("starve", InfrastructureError, "MemoryError"),
        ("abort", InfrastructureError, "process died"),
        ("flood", InfrastructureError, "outgrew its 100 MB"),
    ],
)
def test_only_the_simulators_own_exception_is_a_crash(host, method, failure, message):
    process = host(memory_mb=100)
    child = started(process)
    with pytest.raises(InfrastructureError, match=message) as caught:
        process.call(method)
    assert type(caught.value) is failure
    assert not child.is_running()


def test_a_child_that_cannot_start_says_why_and_is_no_crash(host):
    with pytest.raises(InfrastructureError, match="No module named 'absent'") as caught:
        host("absent:Guest").call("echo", 1)
    assert type(caught.value) is InfrastructureError


def test_pitfall_23_a_hung_call_is_ended_at_its_deadline(host, tmp_path):
    process = host(deadline_s=4)
    child = started(process)
    with pytest.raises(InfrastructureError, match="no answer in 4 s") as caught:
        process.call("hang", str(tmp_path / "hanging"))
    assert type(caught.value) is InfrastructureError
    assert not child.is_running()


def test_pitfall_23_a_child_is_recycled_once_it_has_grown_or_died(host):
    process = host(recycle_mb=80)
    first = started(process)
    process.recycle()
    assert started(process) is first
    process.call("leak", 100)
    process.recycle()
    second = started(process)
    assert not first.is_running()
    assert second.memory_info().rss < 80 * 2**20
    second.kill()
    assert eventually(lambda: ended(second))
    process.recycle()
    assert process.call("echo", 1) == 1


def test_a_child_outlives_the_thread_that_started_it(host):
    process = host()
    with ThreadPoolExecutor(1) as thread:
        child = thread.submit(started, process).result()
    assert started(process) is child


def test_a_hung_child_dies_with_an_owner_that_is_killed(host, tmp_path):
    flag = tmp_path / "hanging"
    script = f"from hamo.envs.process import *; Process('', 'guest:Guest', Limits()).call('hang', {str(flag)!r})"
    owner = subprocess.Popen([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": ":".join(sys.path)})
    try:
        assert eventually(flag.exists)
        [child] = psutil.Process(owner.pid).children()
    finally:
        owner.send_signal(signal.SIGKILL)
        owner.wait()
    died = eventually(lambda: ended(child))
    if not died:
        child.kill()
    assert died
