# A real study that fits two CPU cores: a 135M model learns two ScienceWorld task types in two stages.
# Everything below `parts` trades fidelity for time. The defaults are the ones for an 8B model.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: hamo
vary:
  method: [base, model_only, hamo]
seeds: 3
claims:
  - {arm: hamo, reference: base}
  - {arm: hamo, reference: model_only}
stream: [scienceworld]
parts: 2

data: {train_per_task: 20, eval_per_task: 5}
scienceworld:
  tasks: [lifespan-longest-lived, lifespan-shortest-lived]
  rules: |-
    You play a text game. Reply with exactly one of these actions and nothing else:
    {actions}
    Focus only on what the task asks for, or you fail.
  actions: [look around, open door to LOC, go to LOC, teleport to LOC, focus on OBJ]
prompts:
  opening: "{experience}{observation}\n\n{task}"
  experience: "How another task was solved:\n{cards}\n\n"
cards:
  prompt: "The expert's actions:\n{actions}\n\nList the expert's main actions as short numbered steps."
  max_tokens: 44
  layout: "{outline}"
retrieval:
  embedder: sentence-transformers/all-MiniLM-L6-v2
  # The tasks all read alike. What differs is the room that they start in.
  key: "{observation}\n{outline}"
  query: "{observation}"

lora.dropout: 0
# Both trained arms get the same number of updates.
train: {steps: 10, batch_size: 1, learning_rate: 1.5e-3}
eval: {max_turns: 7, max_tokens: 10}
