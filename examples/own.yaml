# A method and an environment of one's own, beside HaMo. Copy this folder anywhere, and run `hamo run own.yaml`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
stream: [locks.py/*]
parts: 1
seeds: 3
locks.highest: 7
data: {train_per_task: 12, eval_per_task: 8}
cards.outline: actions
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2
eval: {max_turns: 12, max_tokens: 8}
vary:
  method: [hamo, weakest.py]
  weakest.share: [0.5, 0.25]
claims:
  - {arm: weakest, reference: hamo}
