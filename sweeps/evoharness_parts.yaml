# EvoHarness's ablation: its Base variant on ALFWorld, without each part of the workspace in turn.
model: Qwen/Qwen3-8B
method: evoharness
evoharness: {variant: base, meta_actions: free}
arms:
  no_belief: {evoharness.workspace: [progress, experience]}
  no_progress: {evoharness.workspace: [belief, experience]}
  no_experience: {evoharness.workspace: [belief, progress]}
  always_on: {evoharness.mode: always_on}
  env_only: {evoharness.mode: env_only}
seeds: 3
claims: # The original's: each removal hurts, that of Experience most, and the workspace beats none.
  - {arm: evoharness, reference: no_belief}
  - {arm: evoharness, reference: no_progress}
  - {arm: evoharness, reference: no_experience}
  - {arm: no_belief, reference: no_experience}
  - {arm: no_progress, reference: no_experience}
  - {arm: evoharness, reference: env_only}

stream: [alfworld]
parts: 1
alfworld: {splits: published, test: seen}
eval: {max_turns: 70, max_tokens: 512, temperature: 1.0, top_p: 0.9}
