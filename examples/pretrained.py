"""Fine-tune a pretrained text encoder at several decays. Needs `pip install transformers`; downloads 90 MB."""

import random

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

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
    return {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.tensor(noisy)}


sweep = sweep_torch(
    AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2),
    reviews("train", 96, wrong_share=0.2),
    valid=reviews("valid", 64, wrong_share=0),
    step=lambda model, batch: model(**batch),
    decays=[0, 1, 10, 100],
    lr=1e-4,
    lr_schedule="linear",
    epochs=6,
    batch_size=16,
    repeats=2,
    metrics="accuracy",
    callback=ProgressBar(),
)
print(sweep)
print("Wrote", report(sweep, "pretrained-report.html"))
