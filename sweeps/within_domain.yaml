# The paper's Figure 3: ScienceWorld in four parts, on two backbones. `joint` is an upper reference of our own.
# To scale it down, see docs/paper.md. `model=...` leaves one backbone; add `cards.model=null` with it.
model: Qwen/Qwen3-8B
cards.model: Qwen/Qwen3-8B # both backbones read the same cards
method: hamo
vary:
  model: [Qwen/Qwen3-8B, Qwen/Qwen3-14B]
  method: [base, harness_only, agent_tuning, eto, hamo, joint]
seeds: 3

stream: [scienceworld]
parts: 4
scienceworld.splits: eto
