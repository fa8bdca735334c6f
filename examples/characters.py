"""A character transformer, trained by steps on too little text. Stop it at any moment, and run it again."""

from pydoc_data.topics import topics

import torch
from torch import nn
from torch.nn import functional as F

from weightdecay import ProgressBar, report, sweep_torch

CONTEXT, WIDTH = 32, 96
text = " ".join(topics["specialnames"].split())  # part of Python's own manual
letters = sorted(set(text))
codes = torch.tensor([letters.index(letter) for letter in text])


def windows(part, stride):
    rows = part.unfold(0, CONTEXT + 1, stride)
    return rows[:, :-1], rows[:, 1:]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.places = nn.Embedding(len(letters), WIDTH), nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.body = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(letters)))

    def forward(self, tokens):
        return self.body(self.embedding(tokens) + self.places)


if __name__ == "__main__":
    sweep = sweep_torch(
        Transformer,
        windows(codes[:12_000], stride=1),
        valid=windows(codes[12_000:16_000], stride=CONTEXT),
        loss=lambda logits, following: F.cross_entropy(logits.flatten(0, 1), following.flatten()),
        decays=[0, 0.3, 1, 3],
        lr=5e-3,
        lr_schedule="cosine",
        warmup=0.05,
        clip_grad_norm=1.0,
        max_steps=1000,
        eval_every_steps=100,
        batch_size=16,
        metrics="accuracy",
        checkpoint="characters-checkpoint",
        callback=ProgressBar(),
    )
    print(sweep)
    print("Wrote", report(sweep, "characters-report.html"))
