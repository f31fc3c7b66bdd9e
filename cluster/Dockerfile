# hamo for x86_64 GPU nodes. From the repository's root:
#
#   docker build -f cluster/Dockerfile -t registry.example.com/hamo:0.1.0 .
#
# CUDA 13 comes with PyTorch's wheels, so a node needs only NVIDIA's container toolkit and driver 580 or newer.
FROM python:3.14-slim-bookworm

# ALFWorld is built with g++, make and cmake. Triton compiles at run time, against the base image's Python headers.
# ScienceWorld needs Java, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake g++ make openjdk-17-jre-headless wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /usr/src/hamo
ENV UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1

# The dependencies have their own layer, so that a change to hamo does not download them again.
COPY constraints.txt pyproject.toml ./
RUN pip install --no-cache-dir -c constraints.txt uv \
    && uv pip install -c constraints.txt -r pyproject.toml --extra alfworld --extra vllm

COPY README.md ./
COPY hamo hamo
COPY sweeps sweeps
RUN uv pip install -c constraints.txt '.[alfworld,vllm]'

# Choose an id that may write to the shared volume.
ARG UID=1000
# Without ray_bootstrap_config.yaml, a Ray head asks cloud metadata addresses where it runs, even with usage stats off.
RUN useradd --no-log-init --create-home --uid "$UID" hamo \
    && echo 'provider: {type: local}' >/home/hamo/ray_bootstrap_config.yaml
USER $UID
WORKDIR /home/hamo

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
CMD ["hamo", "--help"]
