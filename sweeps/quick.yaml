# A real study that fits two CPU cores: a 135M model learns two ScienceWorld task types in two stages.
# Everything below `parts` trades fidelity for time. The defaults are the ones for an 8B model.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: hamo
vary:
  method: [base, model_only, hamo]
seeds: 3
stream: [scienceworld]
parts: 2

data: {train_per_task: 12, eval_per_task: 5}
scienceworld:
  tasks: [find-non-living-thing, lifespan-longest-lived]
  rules: |-
    You play a text game. Reply with exactly one of these actions and nothing else:
    {actions}
    Focus only on what the task asks for, or you fail.
  actions: [look around, go to LOC, teleport to LOC, open OBJ, pick up OBJ, move OBJ to OBJ, focus on OBJ]
prompts:
  opening: "{experience}{observation}\n\n{task}"
  experience: "Another task: {cards}\n\n"
cards:
  prompt: "Task: {task}\n\nThe expert's actions:\n{actions}\n\nList the expert's main actions as short numbered steps."
  max_tokens: 32
  layout: "{task}\nStrategy:\n{outline}"
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2

lora.dropout: 0
# Both trained arms get the same number of updates.
train: {steps: 12, batch_size: 1, learning_rate: 2e-3}
eval: {max_turns: 9, max_tokens: 12}
