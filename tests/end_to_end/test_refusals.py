import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.learning_rat=2e-4", "Did you mean train.learning_rate?"),
        ("eval.temperature=-1", "at least 0"),
        ("model=./nowhere", "neither a folder nor a Hugging Face name"),
        ("model=nobody/nothing", "cannot get 'nobody/nothing'"),
        ("parts=100", "at most 6 training tasks"),
        ("max_gpus=999", "max_gpus is 999"),
        ("resources.train_workers=999", "resources.train_workers is 999"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(user, override, message):
    user.run(override, status=2, HF_HUB_OFFLINE="1")
    [line] = user.output.splitlines()
    assert message in line
    assert not user.stored("expert")


def test_missing_java_is_named_with_its_fix(tmp_path):
    # The set-up script may have put a Java beside this Python, so that place is emptied too.
    program = "import sys, hamo.cli, hamo.sweep.study; sys.prefix = '.'; hamo.cli.main()"
    options = {"cwd": tmp_path, "env": {"PATH": "."}, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", program, "run", "smoke"], **options)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "needs Java" in line and "default-jre-headless" in line
