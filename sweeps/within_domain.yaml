# The paper's Figure 3: ScienceWorld in four parts, on two backbones. `joint` is an upper reference of our own.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  model: [Qwen/Qwen3-8B, Qwen/Qwen3-14B]
  method: [base, harness_only, agent_tuning, eto, hamo, joint]
seeds: 3
paper: true
claims: # The paper's: over the four stages, HaMo is above every baseline on both backbones.
  - {arm: hamo, reference: base, metric: average}
  - {arm: hamo, reference: harness_only, metric: average}
  - {arm: hamo, reference: agent_tuning, metric: average}
  - {arm: hamo, reference: eto, metric: average}
  - {arm: hamo model=Qwen/Qwen3-14B, reference: base model=Qwen/Qwen3-14B, metric: average}
  - {arm: hamo model=Qwen/Qwen3-14B, reference: harness_only model=Qwen/Qwen3-14B, metric: average}
  - {arm: hamo model=Qwen/Qwen3-14B, reference: agent_tuning model=Qwen/Qwen3-14B, metric: average}
  - {arm: hamo model=Qwen/Qwen3-14B, reference: eto model=Qwen/Qwen3-14B, metric: average}

stream: [scienceworld]
parts: 4
scienceworld.splits: eto
