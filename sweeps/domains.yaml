# All three domains on two CPU cores: a 135M model learns a little of each, on WebShop's small catalogue.
# Run `hamo data fetch domains` first. It shows that the stream works; for the paper's protocol see cross_domain.
model: HuggingFaceTB/SmolLM2-135M-Instruct
precision: bfloat16 # on a CPU without bfloat16 instructions, float32 is faster
method: hamo
vary:
  method: [base, hamo]
seeds: 1
stream: [scienceworld, alfworld, webshop]
parts: 1

data: {train_per_task: 12, eval_per_task: 4}
scienceworld.tasks: [lifespan-longest-lived, lifespan-shortest-lived]
alfworld: {tasks: [pick_and_place_simple], expert: planner}
webshop: {catalogue: small, oracle: true}
cards:
  prompt: "The expert's actions:\n{actions}\n\nList the expert's main actions as short numbered steps."
  max_tokens: 32
  layout: "{outline}"
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2

lora.dropout: 0
train: {steps: 20, batch_size: 1, learning_rate: 1.5e-3}
eval: {max_turns: 7, max_tokens: 32}
