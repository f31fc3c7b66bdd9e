from rich.console import Console

from hamo.runtime.coordinator import Status
from hamo.sweep.progress import Progress


def test_time_left_counts_queued_work_and_stages_to_come():
    progress = Progress(Console(), stages=[2, 2], trains=[True, True], devices=2, heartbeat=None)
    assert progress.line(Status(), 5) == "0:00:05  stages 0/4, time left: measuring"
    training = Status(asked={"trainings": 2}, done={"trainings": 1}, device_seconds={"train": 30}, learned={0: 1})
    assert progress.line(training, 40) == "0:00:40  stages 1/4, trainings 1/2, at least 0:00:45 left"
    status = Status(
        asked={"episodes": 40, "trainings": 3},
        done={"episodes": 10, "trainings": 2},
        device_seconds={"engine": 20, "train": 60},
        learned={0: 1, 1: 1},
    )
    # 30 queued and 20 further episodes at 2 s, and two trainings at 30 s, on two devices.
    assert progress.line(status, 61) == "0:01:01  stages 2/4, trainings 2/3, episodes 10/40, about 0:01:20 left"


def test_failed_work_is_not_shown_as_done():
    progress = Progress(Console(), stages=[1], trains=[False], devices=1, heartbeat=None)
    status = Status(asked={"episodes": 4}, failed={"An engine did not start": 4})
    assert "episodes 0/4, FAILED 4" in progress.line(status, 5)
