"""Each file in cluster/ is checked by its own tool or schema. No launcher, Slurm, Kubernetes or Docker runs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import psutil
import pytest
import yaml

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
PROGRAMS = Path(sys.prefix) / "bin"


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def shellcheck(script):
    checked = run(Path(sys.prefix) / "tools/bin/shellcheck", "--shell=bash", "-", input=script)
    assert checked.returncode == 0, checked.stdout


@pytest.fixture(scope="module")
def launcher():
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load((CLUSTER / "ray.yaml").read_text()))


def test_ray_accepts_the_launcher_file(launcher):
    from ray.autoscaler._private.util import validate_config

    validate_config(launcher)
    [nodes] = launcher["available_node_types"].values()
    assert nodes["min_workers"] == len(launcher["provider"]["worker_ips"])
    assert launcher["auth_mode"] == "token"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from Ray Serve, which Ray's command line imports
@pytest.mark.parametrize("role", ["head", "worker"])
def test_ray_start_accepts_the_launchers_commands(launcher, role):
    from ray.scripts.scripts import start

    commands = launcher[f"{role}_setup_commands"] + launcher[f"{role}_start_ray_commands"]
    shellcheck("\n".join(commands))
    options = start.make_context("start", shlex.split(commands[-1].partition("ray start")[2])).params
    assert options["head"] == (role == "head")
    assert options["disable_usage_stats"]
    assert options["dashboard_host"] == "127.0.0.1"


def test_the_slurm_script_passes_shellcheck_and_ends_nothing_by_name():
    script = (CLUSTER / "slurm.sh").read_text()
    shellcheck(script)
    assert not re.search(r"ray stop|pkill|killall", script)


@pytest.mark.parametrize(("extra", "valid"), [("", True), ("#SBATCH --reqeue", False), ("#SBATCH --mem=lots", False)])
def test_sbatch_accepts_the_directives(tmp_path, extra, valid):
    """sbatch opens --export-file after it has checked the options, and before it looks for a controller."""
    header, start, body = (CLUSTER / "slurm.sh").read_text().partition("\nset -euo")
    assert "#SBATCH" not in body
    (tmp_path / "job.sh").write_text(f"{header}\n{extra}{start}{body}")
    (tmp_path / "slurm.conf").write_text("ClusterName=test\nSlurmctldHost=localhost\nGresTypes=gpu\n")
    environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(tmp_path / "slurm.conf")}
    parsed = run("sbatch", "--test-only", "--export-file=missing", "job.sh", cwd=tmp_path, env=environment)
    assert ("Could not open user environment file" in parsed.stdout) == valid, parsed.stdout


def test_kubernetes_accepts_the_pods_and_the_network_policy():
    job, policy = yaml.safe_load_all((CLUSTER / "kuberay.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    kubernetes_validate.validate(policy, "1.30", strict=True)
    for template in [job["spec"]["submitterPodTemplate"], *(group["template"] for group in groups)]:
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **template}, "1.30", strict=True)
        assert template["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
        mounts = template["spec"]["containers"][0].get("volumeMounts", [])
        assert {mount["name"] for mount in mounts} == {volume["name"] for volume in template["spec"].get("volumes", [])}


def test_the_ray_job_starts_this_ray_with_a_token():
    from ray.scripts.scripts import start

    job, _ = yaml.safe_load_all((CLUSTER / "kuberay.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"] == version("ray")
    assert cluster["authOptions"] == {"mode": "token"}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        options = group["rayStartParams"].items()
        assert all(isinstance(value, str) for _, value in options)
        start.make_context(
            "start", [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in options]
        )


def test_the_dockerfile_passes_buildkits_parser_and_checks():
    """tally embeds them, and with --context it knows what .dockerignore leaves out. Its slow checks go online."""
    options = ["--no-config", "--slow-checks=off", "--fail-level=warning", f"--context={ROOT}"]
    linted = run(PROGRAMS / "tally", "lint", *options, CLUSTER / "Dockerfile")
    assert linted.returncode == 0, linted.stdout


STAND_INS = {
    "scontrol": '#!/bin/sh\necho "$3" | tr , "\\n"\n',
    # Slurm would also kill whatever a step leaves behind.
    "srun": """#!/bin/sh
while [ "${1#--}" != "$1" ]; do
    if [ "$1" = --nodelist=broken ]; then exit 1; fi
    shift
done
exec "$@"
""",
    "hamo": f"""#!{sys.executable}
import json, os, pathlib, sys, time
import psutil, ray

ray.init()
token = os.environ["RAY_AUTH_TOKEN"]
processes = [process.info for process in psutil.process_iter(["cmdline", "environ", "name"], ad_value=None)]
ours = [process for process in processes if (process["environ"] or {{}}).get("RAY_AUTH_TOKEN") == token]
seen = dict(
    arguments=sys.argv[1:],
    token=token,
    gpus=ray.cluster_resources()["GPU"],
    command_lines=[process["cmdline"] for process in ours],
    has_wandb_key=sorted("WANDB_API_KEY" in process["environ"] for process in ours if process["name"] == "raylet"),
)
pathlib.Path("seen.json").write_text(json.dumps(seen))
if os.environ["ENDING"] == "cancelled":
    time.sleep(600)
sys.exit(int(os.environ["ENDING"]))
""",
}


def processes_of(home):
    """Ray's workers overwrite their environment with their title, so the folder counts too."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(home) or process.cwd() == str(home):
                found.append(process)
    return found


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.5)


@pytest.fixture
def allocation(tmp_path):
    """The environment of a job on two nodes with eight GPUs each, all of them pretended on this machine."""
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")  # or Ray asks cloud metadata
    logs = tempfile.mkdtemp()  # tmp_path is too long for Ray's sockets
    yield {
        "PATH": f"{tmp_path}:{PROGRAMS}:{os.environ['PATH']}",
        **dict.fromkeys(["HOME", "HF_HOME", "HAMO_DATA"], str(tmp_path)),
        "RAY_TMPDIR": logs,
        "HAMO_HEAD_IP": "127.0.0.2",
        "WANDB_API_KEY": "a-pretend-key",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "one,two",
        "SLURMD_NODENAME": "one",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_GPUS_ON_NODE": "8",
    }
    for process in processes_of(tmp_path):
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(logs)


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("0", 0), ("3", 3), ("cancelled", 143)])
def test_the_slurm_script_ends_as_the_study_does_and_leaves_nothing(tmp_path, allocation, ending, status):
    arguments = ["my sweep.yaml", "stream=[alfworld, webshop]", "--out", "runs"]
    log, record = tmp_path / "job.log", tmp_path / "seen.json"
    with log.open("w") as stream:
        command = [CLUSTER / "slurm.sh", *arguments]
        job = subprocess.Popen(command, cwd=tmp_path, env=allocation | {"ENDING": ending}, stdout=stream, stderr=stream)
    wait_until(lambda: job.poll() is not None or (record.exists() and record.stat().st_size), 240)
    if ending == "cancelled":
        job.terminate()
    assert job.wait(120) == status, log.read_text()
    wait_until(lambda: not processes_of(tmp_path), 10)
    assert not processes_of(tmp_path)

    seen = json.loads(record.read_text())
    assert seen["arguments"] == ["run", *arguments]
    assert seen["gpus"] == 16
    assert seen["has_wandb_key"] == [False, True]
    logs = [log, *(path for path in Path(allocation["RAY_TMPDIR"]).rglob("*") if path.is_file())]
    for secret in seen["token"], allocation["WANDB_API_KEY"]:
        assert secret not in str(seen["command_lines"])
        assert not [path for path in logs if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"HAMO_DATA": ""}, "Export HAMO_DATA"),
        ({"SLURMD_NODENAME": "broken"}, "head did not start"),
        pytest.param({"SLURM_JOB_NODELIST": "one,broken"}, "of 2 nodes joined", marks=pytest.mark.slow),
    ],
)
def test_the_slurm_script_runs_no_study_on_a_broken_allocation(tmp_path, allocation, change, message):
    job = run(CLUSTER / "slurm.sh", "orders", cwd=tmp_path, env=allocation | change, timeout=240)
    assert job.returncode == 2
    assert message in job.stdout
    assert not (tmp_path / "seen.json").exists()
    wait_until(lambda: not processes_of(tmp_path), 10)
    assert not processes_of(tmp_path)
