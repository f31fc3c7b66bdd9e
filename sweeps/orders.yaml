# All six orders of the three domains. The paper's Figures 6 and 7 have three of them.
# To scale it down, see docs/paper.md.
model: Qwen/Qwen3-8B
method: hamo
vary:
  order: all
seeds: 3
paper: true
margin: 5 # the paper's three orders end within 3.2 points of each other
claims: # The paper's: its other two orders end like the first.
  - {arm: "hamo order=alfworld,webshop,scienceworld", reference: hamo, expect: same}
  - {arm: "hamo order=webshop,scienceworld,alfworld", reference: hamo, expect: same}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto, trajectories: [eto_webshop_sft.json]}
