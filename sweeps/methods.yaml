# Four ways to keep learning, and their baselines, on the HaMo paper's stream. Their budgets differ, so read the
# scores beside the report's tokens. The backbone plays every role; docs/roles.md tells how to change that.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, model_only, grpo, hcl, evoharness, memoharness, hamo]
seeds: 3
claims:
  - {arm: hamo, reference: hcl}
  - {arm: hamo, reference: evoharness}
  - {arm: hamo, reference: memoharness}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
