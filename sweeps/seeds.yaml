# The paper reports single runs. This repeats its cross-domain comparisons ten times.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, harness_only, model_only, agent_tuning, eto, hamo]
seeds: 10
paper: true
claims: # The paper's: HaMo ends above every baseline, and keeps its first domain better than training alone.
  - {arm: hamo, reference: base}
  - {arm: hamo, reference: harness_only}
  - {arm: hamo, reference: agent_tuning}
  - {arm: hamo, reference: eto}
  - {arm: hamo, reference: model_only}
  - {arm: hamo, reference: model_only, metric: "final:scienceworld"}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
