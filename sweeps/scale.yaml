# The paper's study of model scale: three backbones, each against its untrained self.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  model: [Qwen/Qwen3-1.7B, Qwen/Qwen3-4B, Qwen/Qwen3-8B]
  method: [base, hamo]
seeds: 3
paper: true
claims: # The paper's: HaMo gains at every scale.
  - {arm: hamo model=Qwen/Qwen3-1.7B, reference: base model=Qwen/Qwen3-1.7B}
  - {arm: hamo model=Qwen/Qwen3-4B, reference: base model=Qwen/Qwen3-4B}
  - {arm: hamo, reference: base}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
