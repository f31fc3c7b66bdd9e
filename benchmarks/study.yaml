# `ablations`, scaled down until three ways of running it fit into an hour on two cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: hamo
design: one_at_a_time
vary:
  order: all
  replay.ratio: [0, 1, 2]
  anchors.select: [knee, random, all]
  eval.temperature: [0, 0.7, 1]
seeds: 2
stream: [scienceworld]
parts: 2

data: {train_per_task: 6, eval_per_task: 2}
scienceworld:
  tasks: [find-non-living-thing, lifespan-longest-lived-then-shortest-lived] # tuning used the other lifespan tasks
  rules: |-
    You play a text game. Reply with exactly one of these actions and nothing else:
    {actions}
    Focus only on what the task asks for, or you fail.
  actions: [look around, open door to LOC, go to LOC, teleport to LOC, focus on OBJ, pick up OBJ, move OBJ to OBJ]
prompts:
  opening: "{experience}{observation}\n\n{task}"
  experience: "How another task was solved:\n{cards}\n\n"
cards:
  prompt: "The expert's actions:\n{actions}\n\nList the expert's main actions as short numbered steps."
  max_tokens: 44
  layout: "{outline}"
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2
eval: {max_turns: 6, max_tokens: 10, ceiling: false}

# Adapters can only be compared without dropout, and under TRL's mean over tokens.
lora.dropout: 0
train: {epochs: 1, batch_size: 2, learning_rate: 1e-3, loss: token}
# Every way runs as many episodes at once as one evaluation has. At full size, any of them could fill an engine.
resources.episodes: 4
