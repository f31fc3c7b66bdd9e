#!/usr/bin/env bash
# Starts Ray on a Slurm allocation, runs one study, and ends with the study's exit status.
#
#   sbatch [SLURM OPTIONS] cluster/slurm.sh sweeps/orders.yaml --out /shared/runs
#
# The arguments are those of `hamo run`. Submit from a shared folder, with hamo's environment active and HF_HOME and
# HAMO_DATA exported. A requeued job resumes the study.
#
#   HAMO_COMMAND   replaces `run`, as in HAMO_COMMAND='doctor --cluster'
#   HAMO_HEAD_IP   the head's address, if the workers cannot reach the one that Ray picks
#   RAY_TMPDIR     a short local path for Ray's sockets and logs, which stay in hamo-JOB.* (default /tmp)
#
#SBATCH --job-name=hamo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=64
#SBATCH --mem=512G
#SBATCH --time=2-00:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=hamo-%j.log
set -euo pipefail

fail() { echo "slurm.sh: $*" >&2; exit 2; }

[ $# -gt 0 ] || fail "Give the arguments of \`hamo run\`, such as: sweeps/orders.yaml --out /shared/runs"
[ -n "${SLURMD_NODENAME:-}" ] || fail "Start this script with sbatch."
for program in hamo ray python3; do
    command -v "$program" >/dev/null || fail "$program is not on the PATH. Activate hamo's environment before sbatch."
done
for variable in HF_HOME HAMO_DATA; do
    [ -d "${!variable:-}" ] || fail "Export $variable, a folder that all nodes share, before sbatch."
done
read -ra command <<<"${HAMO_COMMAND:-run}"

# Each attempt has its own token, which reaches the nodes only through srun's environment.
unset RAY_ADDRESS RAY_API_SERVER_ADDRESS RAY_AUTH_TOKEN_PATH
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
export no_proxy=127.0.0.1,${no_proxy:-${NO_PROXY:-}} # or a site's proxy would be sent the token
export PYTHONUNBUFFERED=1
ulimit -Sn 65536 2>/dev/null || ulimit -Sn hard

# Ending an srun ends its step, with all that the step started and nothing else.
# shellcheck disable=SC2046
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
trap 'exit 143' TERM
trap 'exit 130' INT

# Bash puts off traps until a foreground command ends.
interruptible() { "$@" <&0 & wait $!; }

# start_ray NODE FOLDER OPTION...   An empty FOLDER means a new one.
# Every port is a free one, because another job's Ray may be on the same node.
start_ray() {
    # shellcheck disable=SC2016 # expanded on the node
    srun --nodelist="$1" --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
        bash -c 'exec ray start --temp-dir="${2:-$(mktemp -d "$1")}" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${@:3}"' \
        ray "$template" "${@:2}" --block --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=$((4 << 30)) \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 --log-color=false &
    steps+=($!)
}

steps=()
template=${RAY_TMPDIR:-/tmp}/hamo-$SLURM_JOB_ID.XXXX
folder=$(mktemp -d "$template")
deadline=$((SECONDS + 600))
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")

# Ray's client server can be neither turned off nor given port 0.
client_port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])')
start_ray "$SLURMD_NODENAME" "$folder" --head --port=0 --dashboard-host=127.0.0.1 --dashboard-port=0 \
    --include-dashboard=true --ray-client-server-port="$client_port" --disable-usage-stats \
    ${HAMO_HEAD_IP:+"--node-ip-address=$HAMO_HEAD_IP"}
until [ -s "$folder/ray_current_cluster" ]; do
    kill -0 "${steps[0]}" 2>/dev/null || fail "Ray's head did not start. Its logs are in $SLURMD_NODENAME:$folder."
    ((SECONDS < deadline)) || fail "Ray's head did not start in time. Its logs are in $SLURMD_NODENAME:$folder."
    sleep 1
done
address=$(<"$folder/ray_current_cluster")

unset WANDB_API_KEY HAMO_{,DISTILLER_,OPTIMIZER_,JUDGE_,TEACHER_,CONTROLLER_}API_KEY # only the head needs them
for node in $nodes; do
    if [ "$node" != "$SLURMD_NODENAME" ]; then start_ray "$node" "" --address="$address"; fi
done

interruptible python3 - "$address" $((deadline - SECONDS)) "${steps[@]}" <<'END' || fail "Ray's logs are in $template."
import sys, time
import psutil
from ray.util.state import list_nodes

address, seconds, *steps = sys.argv[1:]
deadline = time.monotonic() + int(seconds)
while (joined := len(list_nodes(address, filters=[("state", "=", "ALIVE")], limit=len(steps)))) < len(steps):
    if time.monotonic() > deadline or not all(psutil.pid_exists(int(step)) for step in steps):
        sys.exit(f"slurm.sh: Only {joined} of {len(steps)} nodes joined Ray.")
    time.sleep(1)
END

# Without --working-dir the study runs in this folder, so a relative --out does not land in a temporary copy.
interruptible ray job submit --address="$address" --submission-id=hamo --log-color=false \
    -- hamo "${command[@]}" "$@" || true

# `ray job submit` turns every failure into 1, and gives 0 for a job that was stopped or whose log broke off.
interruptible python3 - "$address" <<'END'
import sys, time
from ray.job_submission import JobSubmissionClient

client = JobSubmissionClient(sys.argv[1])
while not (job := client.get_job_info("hamo")).status.is_terminal():
    time.sleep(10)
status = 0 if job.status == "SUCCEEDED" else job.driver_exit_code or 1
sys.exit(status if status >= 0 else 128 - status)
END
