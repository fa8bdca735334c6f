"""Plain Newton's method for one GLM, which shares no code with the engine."""

import numpy as np
from scipy.special import log_softmax, xlogy

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def row_terms(family, y, eta):
    """Each row's loss, slopes (rows, K) and curvatures (rows, K, K)."""
    if family == "logistic":
        full = np.hstack([np.zeros_like(eta), eta]) if eta.shape[1] == 1 else eta
        log_p, truth = log_softmax(full, axis=1), np.eye(full.shape[1])[y.astype(int)]
        p, last = np.exp(log_p), slice(-eta.shape[1], None)
        curvature = -p[:, :, None] * p[:, None]
        np.einsum("nkk->nk", curvature)[:] = -p * np.expm1(log_p)
        slope = np.where(truth == 1, np.expm1(log_p), p)
        return -log_p[truth == 1], slope[:, last], curvature[:, last, last]
    power, mu = POWERS[family], np.exp(eta[:, 0])
    if power == 1:
        loss = xlogy(y, y) - y * eta[:, 0] - y + mu
    elif power == 2:
        loss = eta[:, 0] - np.log(y) + y / mu - 1
    else:
        loss = y ** (2 - power) / ((1 - power) * (2 - power)) - y * mu ** (1 - power) / (1 - power)
        loss += mu ** (2 - power) / (2 - power)
    curvature = (2 - power) * mu ** (2 - power) + (power - 1) * y * mu ** (1 - power)
    return loss, ((mu - y) * mu ** (1 - power))[:, None], curvature[:, None, None]


def scales(X, weights=None):
    sd = np.sqrt(np.average((X - np.average(X, axis=0, weights=weights)) ** 2, axis=0, weights=weights))
    return np.where(np.ptp(X if weights is None else X[weights > 0], axis=0) > 0, sd, 1)


def newton(X, y, family, alpha, *, weights=None, offset=None, scale=1.0, intercept=True, n_classes=None):
    """Coefficients (K, features) and intercepts (K,) under the total penalty alpha·‖coef·scale‖²/2."""
    weights = np.ones(len(y)) if weights is None else weights
    offset = np.zeros(len(y)) if offset is None else offset
    n_classes = n_classes or int(y.max()) + 1
    K = n_classes if family == "logistic" and n_classes > 2 else 1
    centre = np.median(X, axis=0) * intercept
    Z = np.column_stack([X - centre, np.full(len(y), float(intercept))])
    penalty = np.append(alpha * np.broadcast_to(scale, X.shape[1]) ** 2, 0.0)

    def value(theta):
        return weights @ row_terms(family, y, Z @ theta.T + offset[:, None])[0] + (penalty * theta**2).sum() / 2

    theta = np.zeros((K, Z.shape[1]))
    if family != "logistic" and intercept:
        theta[0, -1] = np.log(weights @ y / (weights @ np.exp(offset)))
    for _ in range(500):
        _, slope, curvature = row_terms(family, y, Z @ theta.T + offset[:, None])
        gradient = ((slope.T * weights) @ Z + penalty * theta).ravel()
        blocks = [[(Z.T * (weights * curvature[:, k, m])) @ Z for m in range(K)] for k in range(K)]
        hessian = np.block(blocks) + np.diag(np.tile(penalty, K))
        is_intercept = np.tile(np.arange(Z.shape[1]) == X.shape[1], K)
        if not intercept:
            hessian[is_intercept, is_intercept] = 1
        if K > 1:  # moving all classes alike changes no loss, so without a penalty the Hessian would be singular
            hessian += np.tile(np.diag(hessian.diagonal().reshape(K, -1).mean(axis=0)), (K, K))
        step = np.linalg.solve(hessian, -gradient).reshape(theta.shape)
        step -= step.mean(axis=0) * (K > 1)
        gain, length, here = -gradient @ step.ravel(), 1.0, value(theta)
        while gain > 1e-9 * here and not value(theta + length * step) <= here - 1e-4 * length * gain:
            length /= 2
        theta = theta + length * step
        if gain < 1e-20 * here:
            break
    return theta[:, :-1], theta[:, -1] - theta[:, :-1] @ centre


def losses(family, y, eta):
    return row_terms(family, y, eta)[0] * (1 if family == "logistic" else 2)


def held_out_eta(X, y, family, decay, splits, *, weights=None, offset=None, standardize=True, intercept=True):
    """Literal refits. Without `splits` each row is left out, under the scales of all rows."""
    weights = np.ones(len(y)) if weights is None else weights
    offset = np.zeros(len(y)) if offset is None else offset
    everyone, rows, found = np.arange(len(y)), [], []
    for train, test in splits or [(np.delete(everyone, row), [row]) for row in everyone]:
        scaled_on = train if splits else everyone
        scale = scales(X[scaled_on], weights[scaled_on]) if standardize else 1.0
        options = {"scale": scale, "intercept": intercept, "n_classes": int(y.max()) + 1}
        coef, bias = newton(
            X[train], y[train], family, decay * weights.sum(), weights=weights[train], offset=offset[train], **options
        )
        rows.append(test)
        found.append(X[test] @ coef.T + bias + offset[test, None])
    return np.concatenate(rows), np.concatenate(found)


def held_out_loss(X, y, family, decay, splits=None, **options):
    rows, eta = held_out_eta(X, y, family, decay, splits, **options)
    weights = options.get("weights")
    return np.average(losses(family, y[rows], eta), weights=None if weights is None else weights[rows])


TWISTS = (
    "plain",
    "unscaled",
    "timestamps",
    "rare levels",
    "collinear",
    "twins",
    "separable",
    "heavy tails",
    "huge cell",
)


def draw(seed, family, n_rows, n_features, twist="plain", n_classes=2):
    """Features and a target in which every class has three rows or more."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features)) + 0.5 * rng.standard_normal((n_rows, 1))
    if twist == "heavy tails":
        X = np.exp(1.5 * X)
    if twist == "twins":
        X[1 : n_rows // 2 : 2] = X[: n_rows // 2 - 1 : 2] + 1e-3 * rng.standard_normal(n_features)
    signal = X @ rng.standard_normal((n_features, n_classes))
    signal = ((signal - signal.mean(axis=0)) / signal.std(axis=0)).clip(-4, 4)
    if family == "logistic":
        y = (signal * (1e3 if twist == "separable" else 1.5) + rng.gumbel(size=signal.shape)).argmax(axis=1)
        y[: 3 * n_classes] = (
            np.arange(3 * n_classes) % n_classes if np.bincount(y, None, n_classes).min() < 3 else y[: 3 * n_classes]
        )
    else:
        mean = np.exp(signal[:, 0]) * rng.choice([0.5, 3, 100])
        y = rng.gamma(2, mean / 2) if family == "gamma" else rng.poisson(mean) * 1.0
        y = y * rng.gamma(3, size=n_rows) if family == "tweedie" else y
        y[:3] += 1
    if twist == "unscaled":
        X *= 10.0 ** rng.integers(-4, 7, n_features)
    if twist == "timestamps":
        X[:, 0] = 1.7e9 + 1000 * X[:, 0]
    if twist == "rare levels":
        X = np.hstack([X, np.eye(n_rows // 4)[np.minimum(rng.geometric(8 / n_rows, n_rows), n_rows // 4) - 1]])
    if twist == "collinear":
        X = np.column_stack([X, X[:, 0], X.sum(axis=1), np.full(n_rows, 3.0)])
    if twist == "huge cell":
        X[5, 0] = 1e6
    return X, y
