# Ray on your own GPU nodes, over SSH. Fill in `provider` and `auth`, then:
#
#   ray up cluster/ray.yaml
#   ray dashboard cluster/ray.yaml    # an SSH tunnel: leave it open
#   ray job submit --address http://127.0.0.1:8265 --working-dir sweeps -- hamo run orders.yaml --out /shared/runs
#   ray down cluster/ray.yaml
#
# On every node, the account's ~/.bashrc must put hamo's installation on the PATH and export HF_HOME and HAMO_DATA.
# Export AWS_* for S3 there too, and WANDB_API_KEY on the head. The launcher copies and logs what is in this file.
#
# `ray up` and `ray down` end all of the account's Ray processes on these nodes. To share nodes, use slurm.sh.
cluster_name: hamo

provider:
  type: local
  head_ip: 192.0.2.10 # a GPU node too, so a study can start before the workers have joined
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: hamo
  ssh_private_key: ~/.ssh/hamo # is copied to the head, which starts the workers, so make one for this purpose

# `ray up` creates ~/.ray/auth_token if need be and copies it to the nodes. `ray job submit` reads the same file.
auth_mode: token

setup_commands:
  - command -v hamo || { echo "Put hamo on the PATH in ~/.bashrc." >&2; exit 1; }
  - >-
    test -d "$(printenv HF_HOME)" && test -d "$(printenv HAMO_DATA)" ||
    { echo "Export HF_HOME and HAMO_DATA, two shared folders, in ~/.bashrc." >&2; exit 1; }

# The launcher sets OMP_NUM_THREADS=1, which would hold every Ray worker to one thread.
# It also picks autoscaler v2, which does not support the local provider.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS;
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; unset OMP_NUM_THREADS;
    ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
