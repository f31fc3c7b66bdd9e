# Does HaMo retain more because of its cards, or only because of replay?
# It takes hours on two CPU cores, and resumes. Run `hamo data fetch cards_or_replay` first.
# Its settings were tried once, on the dev split with another seed, before the claims were written.
# WebShop's categories and page size were chosen later, for their cost, before any score on the test split was seen.
model: HuggingFaceTB/SmolLM2-135M-Instruct
stream: [scienceworld, alfworld, webshop]
parts: 1
seeds: 3
design: one_at_a_time
vary:
  order: all
  method: [base, model_only]
  anchors.select: [random]
  eval.temperature: [0, 1.0]
arms:
  no_replay: {replay.ratio: 0}
  no_cards: {conditioning: none, eval.cards: none}
  neither: {replay.ratio: 0, conditioning: none, eval.cards: none}
margin: 5
claims:
  # Forgetting in held-out loss: replay lessens it, cards lessen it further, and cards do so without replay.
  - {arm: hamo, reference: no_replay, metric: loss_rise}
  - {arm: hamo, reference: no_cards, metric: loss_rise}
  - {arm: no_replay, reference: neither, metric: loss_rise}
  # The first domain's score at the end. Backward transfer would favour an arm that never learned it.
  - {arm: hamo, reference: no_replay, metric: "final:scienceworld"}
  - {arm: hamo, reference: no_cards, metric: "final:scienceworld"}

data: {train_per_task: 16, eval_per_task: 10}
scienceworld:
  tasks: [lifespan-longest-lived, lifespan-shortest-lived]
  rules: &rules "You play a text game. Reply with exactly one of these actions and nothing else:\n{actions}"
  actions: [look around, open door to LOC, go to LOC, teleport to LOC, focus on OBJ]
alfworld:
  tasks: [pick_and_place_simple, look_at_obj_in_light, pick_clean_then_place_in_recep]
  expert: planner
  rules: *rules
  actions: [go to RECEPTACLE, open RECEPTACLE, take OBJECT from RECEPTACLE, move OBJECT to RECEPTACLE,
    clean OBJECT with RECEPTACLE, use OBJECT]
webshop:
  catalogue: small
  tasks: [beauty, electronics]
  per_page: 3 # pages of results are most of all tokens
  oracle: true
  rules: *rules
  actions: ["search[WORDS]", "click[ID]", "click[OPTION]", "click[Buy Now]"]
prompts:
  opening: "{experience}{observation}\n\n{task}"
  experience: "How another task was solved:\n{cards}\n\n"
# A 135M model cannot outline a strategy, so a card lists its expert's actions.
cards: {outline: actions, layout: "{outline}"}
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2

lora.dropout: 0
# Every trained arm gets the same number of updates.
train: {steps: 16, batch_size: 1, learning_rate: 1.2e-3}
eval: {max_turns: 7, max_tokens: 40, loss: true, untaught: false}
