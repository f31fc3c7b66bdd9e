# Every part for real, at the smallest size. It proves an installation; its scores mean nothing.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: hamo
seeds: 1
stream: [scienceworld]
parts: 2
scienceworld.tasks: [lifespan-longest-lived]
data: {train_per_task: 8, eval_per_task: 2}
cards.max_tokens: 16
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2
train: {steps: 2, batch_size: 1, learning_rate: 1e-3}
eval: {max_turns: 8, max_tokens: 8}
grpo: {updates: 1, tasks: 1, group: 4, reward: score, learning_rate: 1e-3}
memoharness: {rounds: 2, cases: 2, streak: 2}
hcl: {episodes: 2, batch: 2, validation: 1, rewrites: 1, anchors_per_batch: 1, max_tokens: 96}
evoharness: {tasks: 2, bank_in_rl: frozen}
