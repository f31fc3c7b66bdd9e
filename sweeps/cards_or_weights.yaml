# Is HaMo's gain in its cards or its weights? Every arm tests the same adapters, so only the first trains.
# After another of the paper's studies under the same --out, none does. See docs/beyond.md.
model: Qwen/Qwen3-8B
method: hamo
design: one_at_a_time
vary:
  eval.cards: [none, random, other_domain]
  eval.adapter: [none]
eval.loss: true
seeds: 3
claims: # Each half is needed, and it matters which card is shown.
  - {arm: hamo, reference: hamo eval.cards=none}
  - {arm: hamo, reference: hamo eval.adapter=none}
  - {arm: hamo, reference: hamo eval.cards=random}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
