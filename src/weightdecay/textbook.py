"""The weight-decay chapter's helpers, in plain PyTorch: `from weightdecay import textbook as d2l`.

Nothing here is tuned. It is meant to be read, and the tests check the fast engines against it.
"""

from collections.abc import Callable, Iterable, Sequence

from matplotlib import pyplot as plt

from weightdecay.base.errors import needs_extra
from weightdecay.show.animator import Animator

with needs_extra("torch", "weightdecay.textbook"):
    import torch
    from torch import Tensor, nn
    from torch.utils.data import DataLoader, TensorDataset

__all__ = [
    "Animator",
    "evaluate_loss",
    "l2_penalty",
    "linreg",
    "load_array",
    "plt",
    "sgd",
    "squared_loss",
    "synthetic_data",
    "train_concise",
    "train_scratch",
]

Batches = Iterable[Sequence[Tensor]]
Loss = Callable[[Tensor, Tensor], Tensor]


def synthetic_data(w: Tensor, b: float, num_examples: int, noise: float = 0.01) -> tuple[Tensor, Tensor]:
    """Standard normal features, and a column of targets Xw + b + noise."""
    features = torch.randn(num_examples, len(w), dtype=w.dtype)
    exact = (features @ w + b).reshape(num_examples, 1)
    return features, exact + noise * torch.randn_like(exact)


def load_array(data_arrays: Sequence[Tensor], batch_size: int, is_train: bool = True) -> DataLoader:
    """Batches of rows, in a new order each epoch when training."""
    return DataLoader(TensorDataset(*data_arrays), batch_size=batch_size, shuffle=is_train)


def linreg(X: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return X @ w + b


def squared_loss(y_hat: Tensor, y: Tensor) -> Tensor:
    """Half the squared error of each row. The half cancels the 2 in its derivative."""
    error = y_hat - y.reshape_as(y_hat)
    return 0.5 * error.square()


def l2_penalty(w: Tensor) -> Tensor:
    """Half the squared norm, whose gradient is w itself."""
    return 0.5 * w.square().sum()


@torch.no_grad()
def sgd(params: Iterable[Tensor], lr: float, batch_size: int) -> None:
    """Step against gradients that were summed over `batch_size` rows, then clear them."""
    for tensor in params:
        if tensor.grad is not None:
            tensor.sub_(tensor.grad, alpha=lr / batch_size)
            tensor.grad = None


@torch.no_grad()
def evaluate_loss(net: Callable[[Tensor], Tensor], data_iter: Batches, loss: Loss) -> float:
    """The mean loss over all rows."""
    total, count = 0.0, 0
    for X, y in data_iter:
        prediction = net(X)
        total += loss(prediction, y.reshape_as(prediction)).mean().item() * len(X)
        count += len(X)
    return total / count


def train_scratch(
    train_iter: Batches,
    test_iter: Batches,
    lambd: float,
    *,
    num_epochs: int = 100,
    lr: float = 0.003,
    start: Sequence[Tensor] | None = None,
    animator: Animator | None = None,
) -> tuple[Tensor, Tensor]:
    """Decay as a penalty in the loss. Returns w (features, 1) and b; `start` is such a pair."""
    w, b = (tensor.detach().clone().requires_grad_() for tensor in start or _random_start(train_iter, 0.0))
    for epoch in range(1, num_epochs + 1):
        for X, y in train_iter:
            # Every row carries the penalty once, so it keeps its size when `sgd` divides by the rows.
            penalised = squared_loss(linreg(X, w, b), y) + lambd * l2_penalty(w)
            penalised.sum().backward()
            sgd([w, b], lr, len(X))
        _record(animator, epoch, lambda X: linreg(X, w, b), squared_loss, train_iter, test_iter)
    return w.detach(), b.detach()


def train_concise(
    train_iter: Batches,
    test_iter: Batches,
    weight_decay: float,
    *,
    num_epochs: int = 100,
    lr: float = 0.003,
    start: Sequence[Tensor] | None = None,
    animator: Animator | None = None,
) -> tuple[Tensor, Tensor]:
    """Decay in the optimizer, which adds weight_decay·w to the gradient. The bias is left out.

    This loss has no half, so it takes the steps of `train_scratch` at twice the decay and half the lr.
    """
    w, b = (nn.Parameter(tensor.detach().clone()) for tensor in start or _random_start(train_iter, 1.0))
    groups: list[dict] = [{"params": [w], "weight_decay": weight_decay}, {"params": [b]}]
    optimizer = torch.optim.SGD(groups, lr=lr)
    loss = nn.MSELoss()
    for epoch in range(1, num_epochs + 1):
        for X, y in train_iter:
            optimizer.zero_grad()
            loss(linreg(X, w, b), y.reshape(-1, 1)).backward()
            optimizer.step()
        _record(animator, epoch, lambda X: linreg(X, w, b), loss, train_iter, test_iter)
    return w.detach(), b.detach()


def _random_start(batches: Batches, bias_sd: float) -> tuple[Tensor, Tensor]:
    X = next(iter(batches))[0]
    return torch.randn(X.shape[1], 1, dtype=X.dtype), bias_sd * torch.randn(1, dtype=X.dtype)


def _record(
    animator: Animator | None, epoch: int, net: Callable[[Tensor], Tensor], loss: Loss, *datasets: Batches
) -> None:
    if animator is not None and epoch % 5 == 0:
        animator.add(epoch, [evaluate_loss(net, batches, loss) for batches in datasets])
