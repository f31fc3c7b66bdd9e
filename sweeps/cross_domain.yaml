# The paper's Figure 4: ScienceWorld, then ALFWorld, then WebShop. `joint` is an upper reference of our own.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  method: [base, harness_only, agent_tuning, eto, hamo, joint]
seeds: 3
paper: true
claims: # The paper's: HaMo ends above every baseline.
  - {arm: hamo, reference: base}
  - {arm: hamo, reference: harness_only}
  - {arm: hamo, reference: agent_tuning}
  - {arm: hamo, reference: eto}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
