# The paper's Figure 5: HaMo against each of its halves. To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, harness_only, model_only, hamo]
arms:
  # The paper does not say whether "Model only" trains on everything or on the anchors, so both run.
  anchors_only: {replay.ratio: 0, conditioning: none, eval.cards: none}
seeds: 3
paper: true
claims: # The paper's: HaMo ends above each half, and keeps its first domain better than training alone.
  - {arm: hamo, reference: harness_only}
  - {arm: hamo, reference: model_only}
  - {arm: hamo, reference: model_only, metric: "final:scienceworld"}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
