# The paper's Figure 3: ScienceWorld in four parts, on two backbones. `joint` is an upper reference of our own.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  model: [Qwen/Qwen3-8B, Qwen/Qwen3-14B]
  method: [base, harness_only, agent_tuning, eto, hamo, joint]
seeds: 3

stream: [scienceworld]
parts: 4
scienceworld.splits: eto
