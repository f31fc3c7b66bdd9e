# Twelve stages that come back to each domain four times, with the ideas that the paper leaves to future work.
# The threshold and the cap are guesses: choose yours with eval.split=dev. See docs/beyond.md.
model: Qwen/Qwen3-8B
method: hamo
order: interleaved
design: one_at_a_time
vary:
  retrieval.threshold: [0.8]
  eval.stall: [3]
  memory.cap: [300]
eval.loss: true
seeds: 3
claims:
  - {arm: hamo retrieval.threshold=0.8, reference: hamo}
  - {arm: hamo eval.stall=3, reference: hamo}
  - {arm: hamo memory.cap=300, reference: hamo, expect: same}

stream: [scienceworld, alfworld, webshop]
parts: 4
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
