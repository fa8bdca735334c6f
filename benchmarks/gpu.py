"""Ridge and a linear probe on a GPU. Both sides start from tensors on the card. `nets.py` has the networks."""

import os
import sys

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn needs this on a GPU, before SciPy is imported

import numpy as np
import sklearn
import torch
from sklearn.linear_model import RidgeCV
from timing import best_time, duration, header, ratio, row, wanted
from torch.nn import functional as F

from weightdecay import sweep_exact, sweep_glm

RIDGE_DECAYS, PROBE_DECAYS = np.geomspace(1e-4, 1e2, 100), np.geomspace(1e-5, 10, 30)


def regression(n, p, n_targets):
    torch.manual_seed(0)
    X = torch.randn(n, p, dtype=torch.float64, device="cuda")
    return X, (X[:, :n_targets] + torch.randn_like(X[:, :n_targets])).squeeze(1)


def ridge(n, p, n_targets):
    """Leave-one-out at 100 strengths in float64, against scikit-learn on the same card."""
    X, y = regression(n, p, n_targets)
    ours, sweep = best_time(lambda: sweep_exact(X, y, decays=RIDGE_DECAYS, standardize=False))
    with sklearn.config_context(array_api_dispatch=True):
        peer, score = best_time(lambda: float(RidgeCV(n * RIDGE_DECAYS).fit(X, y).best_score_))
    np.testing.assert_allclose(sweep.valid_loss.min(), -score, rtol=1e-6)
    return peer, ours


def embeddings(n, p, n_classes):
    """Training rows, and a fifth as many held out. Classes overlap, and variances fall off as in real embeddings."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        y = torch.randint(n_classes, (n + n // 5,))
        latent = torch.randn(len(y), p) + torch.randn(n_classes, p)[y] * 3 / p**0.5
        X = latent * torch.arange(1, p + 1) ** -0.5 @ torch.linalg.qr(torch.randn(p, p)).Q
    X /= X.std()
    return (X[:n], y[:n]), (X[n:], y[n:])


def plain_probe(train, valid, decay):
    """The held-out loss of one run of PyTorch's L-BFGS in float32, from zero."""
    X, y = train
    weights = X.new_zeros(int(y.max()) + 1, X.shape[1]).requires_grad_()
    bias = X.new_zeros(len(weights)).requires_grad_()
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=1000, line_search_fn="strong_wolfe")

    def objective():
        optimizer.zero_grad()
        value = F.cross_entropy(F.linear(X, weights, bias), y) + decay / 2 * weights.square().sum()
        value.backward()
        return value

    optimizer.step(objective)
    return F.cross_entropy(F.linear(valid[0], weights, bias), valid[1]).item()


def probe(n, p, n_classes):
    """30 strengths, scored on held-out rows."""
    train, valid = embeddings(n, p, n_classes)
    plain_probe(train, valid, 10)
    ours, sweep = best_time(lambda: sweep_glm(*train, valid=valid, decays=PROBE_DECAYS, standardize=False))
    peer, losses = best_time(lambda: [plain_probe(train, valid, decay) for decay in PROBE_DECAYS])
    np.testing.assert_allclose(sweep.valid_loss.min(), min(losses), rtol=1e-2)  # float32 stops short of the optimum
    return peer, ours


CASES = [
    ("Ridge, 1,000,000 × 1,000", ridge, (1_000_000, 1_000, 1), "15×"),
    ("Ridge, 20,000 × 2,000 × 1,000 targets", ridge, (20_000, 2_000, 1_000), "2.5×"),
    ("Ridge, 300,007 × 211 × 3 targets", ridge, (300_007, 211, 3), "2×"),
    ("Ridge, 3,001 × 50,021", ridge, (3_001, 50_021, 1), "2×"),
    ("Probe, 10,000 × 384, 20 classes", probe, (10_000, 384, 20), "10×"),
    ("Probe, 50,000 × 768, 100 classes", probe, (50_000, 768, 100), "10×"),
    ("Probe, 400,009 × 509, 7 classes", probe, (400_009, 509, 7), "10×"),
]

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    header(f"Work on {torch.cuda.get_device_name()}", "Peer", "Ours", "Ratio", "Target")
    for label, compare, shape, target in CASES:
        if wanted(label):
            peer, ours = compare(*shape)
            row(label, duration(peer), duration(ours), ratio(peer, ours), target)
