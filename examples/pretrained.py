"""Fine-tune a text encoder, with decay toward its pretrained weights. Needs Transformers; downloads 90 MB."""

import random

from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from weightdecay import ProgressBar, report, sweep_torch

NAME = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["soup", "hotel", "film", "keyboard", "lecture", "bicycle", "garden", "concert"]
WORDS = {
    "train": (["awful", "dull", "broken", "dreadful", "poor"], ["lovely", "superb", "great", "charming", "solid"]),
    "valid": (["terrible", "tedious", "shabby", "useless"], ["excellent", "delightful", "splendid", "wonderful"]),
}
tokenizer = AutoTokenizer.from_pretrained(NAME)


def reviews(part, count, wrong_share):
    """Made-up one-line reviews. Some training labels are wrong, so there is something to overfit."""
    rng = random.Random(part)
    labels = [rng.randrange(2) for _ in range(count)]
    texts = [f"The {rng.choice(THINGS)} was {rng.choice(WORDS[part][label])}." for label in labels]
    noisy = [label ^ (rng.random() < wrong_share) for label in labels]
    return [{**tokenizer(text), "label": label} for text, label in zip(texts, noisy, strict=True)]


sweep = sweep_torch(
    lambda: AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2),
    reviews("train", 96, wrong_share=0.2),
    valid=reviews("valid", 64, wrong_share=0),
    step=lambda model, batch: model(**batch),
    collate_fn=DataCollatorWithPadding(tokenizer),
    decays=[0, 300, 1000, 3000],
    decay_to="start",
    lr=2e-4,
    warmup=0.1,
    clip_grad_norm=1.0,
    lr_schedule="linear",
    epochs=12,
    batch_size=16,
    eval_every=2,
    metrics="accuracy",
    checkpoint="pretrained-checkpoint",
    callback=ProgressBar(),
)
print(sweep)
print("Wrote", report(sweep, "pretrained-report.html"))
