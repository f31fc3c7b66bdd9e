# HCL's ablation of the budget b, on ALFWorld's six task types. docs/methods/hcl.md moves it to a text stream.
model: Qwen/Qwen3-8B
method: hcl
vary:
  hcl.budget: [0, 1, 3, inf]
seeds: 3
claims: # The original's: forgetting grows with b, and b = 1 ends highest.
  - {arm: hcl, reference: hcl hcl.budget=inf, metric: forgetting, expect: lower}
  - {arm: hcl hcl.budget=1, reference: hcl hcl.budget=3, metric: forgetting, expect: lower}
  - {arm: hcl hcl.budget=1, reference: hcl}
  - {arm: hcl hcl.budget=1, reference: hcl hcl.budget=inf}

stream:
  - alfworld/pick_and_place_simple
  - alfworld/look_at_obj_in_light
  - alfworld/pick_clean_then_place_in_recep
  - alfworld/pick_heat_then_place_in_recep
  - alfworld/pick_cool_then_place_in_recep
  - alfworld/pick_two_obj_and_place
parts: 1
alfworld: {splits: published, test: unseen}
hcl: {episodes: 30, anchors_per_batch: 4}
eval.temperature: 0
