# Which part of HaMo does the work? Each arm is compared with HaMo as the paper has it.
# To scale it down, see docs/paper.md. `train.steps=2` does not reach the arms that set their own:
# add `arms.budget.train.steps=2`, and likewise for the three other `budget` arms.
model: Qwen/Qwen3-8B
method: hamo
design: one_at_a_time
vary:
  replay.ratio: [0, 0.5, 1, 2]
  anchors.select: [knee, random, all]
  conditioning: [leave_one_out, self, none]
  eval.temperature: [0, 0.7, 1]
arms:
  # With `hamo` and `hamo replay.ratio=0`, these two cross cards with replay. All four have the same anchors.
  replay_only: {conditioning: none, eval.cards: none}
  anchors_only: {replay.ratio: 0, conditioning: none, eval.cards: none}
  # More examples also mean more updates. These arms all get the same number, so compare them with each other.
  budget: {train.steps: 200}
  budget_no_replay: {train.steps: 200, replay.ratio: 0}
  budget_all_anchors: {train.steps: 200, anchors.select: all}
  budget_model_only: {train.steps: 200, method: model_only}
seeds: 3
paper: true
claims: # What HaMo's design implies: replay, cards and coverage each help, and anchors lose nothing.
  - {arm: hamo, reference: hamo replay.ratio=0}
  - {arm: hamo, reference: replay_only}
  - {arm: hamo, reference: hamo anchors.select=random}
  - {arm: hamo, reference: hamo anchors.select=all, expect: same}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
