# HCL's ALFWorld study: a stage per task type, with 10 training games each, tested on every unseen game.
# `base` stands for its static harness and `harness_only` for its retrieval baseline. See docs/streams.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, harness_only, model_only, hamo]
arms:
  stability: {method: hcl, hcl.gate: judge, hcl.mode: stability}
  plasticity: {method: hcl, hcl.gate: judge, hcl.mode: plasticity}
seeds: 3
claims: # HCL's: both modes end above retrieval, and stability forgets less than plasticity.
  - {arm: stability, reference: harness_only}
  - {arm: plasticity, reference: harness_only}
  - {arm: stability, reference: plasticity, metric: forgetting, expect: lower}

stream: [alfworld/*]
parts: 1
alfworld: {splits: published, test: unseen}
data.train_per_task: 10
retrieval.k: 3
train.batch_size: 2 # a stage has so few examples
