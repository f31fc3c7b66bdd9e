"""A small text stream. Its questions are model-written."""

import json

CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo",
    "Italy": "Rome", "Spain": "Madrid", "India": "New Delhi", "Cuba": "Havana", "Greece": "Athens",
    "Austria": "Vienna", "Ghana": "Accra", "Chile": "Santiago", "Poland": "Warsaw", "Argentina": "Buenos Aires",
    "Ireland": "Dublin", "Portugal": "Lisbon", "Finland": "Helsinki", "Thailand": "Bangkok",
}  # fmt: skip
ANSWERS = {
    "sums": {f"What is {n} plus {n % 7 + 2}?": str(n + n % 7 + 2) for n in range(1, 21)},
    "capitals": {f"What is the capital of {country}?": city for country, city in CAPITALS.items()},
}
ROWS = {"train": slice(12), "validation": slice(12, 14), "test": slice(14, 20)}


def write_stream(folder, tasks=None):
    """The manifest's path. `tasks` has each task's rows by split, and is by default `sums` and `capitals`."""
    if tasks is None:
        rows = {
            name: [{"id": n, "question": question, "answer": own[question]} for n, question in enumerate(own)]
            for name, own in ANSWERS.items()
        }
        tasks = {name: {split: own[part] for split, part in ROWS.items()} for name, own in rows.items()}
    folder.mkdir(parents=True, exist_ok=True)
    listed = []
    for name, splits in tasks.items():
        listed.append({"task_name": name, "splits": {split: f"{name}-{split}.jsonl" for split in splits}})
        for split, own in splits.items():
            (folder / f"{name}-{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in own))
    (manifest := folder / "stream.json").write_text(json.dumps({"tasks": listed}))
    return manifest


def answer_to(prompt):
    """The right answer to the last question in a prompt."""
    known = {question: answer for own in ANSWERS.values() for question, answer in own.items()}
    return known[max(known, key=prompt.rfind)]
