# The paper reports single runs. This repeats its cross-domain comparisons ten times.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, harness_only, model_only, agent_tuning, eto, hamo]
seeds: 10

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
