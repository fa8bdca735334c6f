"""Held-out scores against literal refits."""

import numpy as np
import pandas as pd
import pytest
from glm_oracle import TWISTS, draw, held_out_eta, held_out_loss, losses
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import metrics
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import KFold, ShuffleSplit

from weightdecay import sweep_glm
from weightdecay.data.rowsets import as_array
from weightdecay.data.splits import dealt_folds, make_folds

DECAYS = np.geomspace(1e-5, 10, 13)
KINDS = [("logistic", 2), ("logistic", 3), ("poisson", 2), ("gamma", 2), ("tweedie", 2)]


@pytest.mark.parametrize("seed", range(20))
def test_leave_one_out_is_within_half_a_percent(seed):
    (family, n_classes), twist = KINDS[seed % 5], TWISTS[seed % 8]
    n_rows, n_features = [(20, 2), (40, 6), (24, 30)][seed % 3]
    X, y = draw(seed, family, n_rows, n_features, twist, n_classes)
    rng = np.random.default_rng(seed)
    weights = rng.gamma(2, size=n_rows) if seed % 4 == 0 else None
    exposure = rng.gamma(3, size=n_rows) if family == "poisson" else None
    sweep = sweep_glm(X, y, family=family, decays=DECAYS, sample_weight=weights, exposure=exposure)
    offset = None if exposure is None else np.log(exposure)
    for index in (seed % 3, 7):
        expected = held_out_loss(X, y, family, DECAYS[index], weights=weights, offset=offset)
        assert_allclose(sweep.valid_loss[index], expected, rtol=0.005)
    no_features = held_out_loss(0 * X, y, family, 1, weights=weights, offset=offset)
    assert_allclose(sweep.baseline_loss, no_features)


def test_leave_one_out_between_anchors_with_rare_levels():
    X, y = draw(0, "logistic", 500, 3)
    X = np.hstack([X, np.eye(500)[:, :3] + np.eye(500)[:, 3:6]])
    decays = np.geomspace(1e-6, 1, 40)
    sweep = sweep_glm(X, y, decays=decays)
    assert_allclose(sweep.valid_loss[1], held_out_loss(X, y, "logistic", decays[1]), rtol=0.002)


def test_known_leave_one_out_losses():
    sweep = sweep_glm(*load_breast_cancer(return_X_y=True), decays=[1e-5, 1e-4, 0.003, 0.01])
    assert_allclose(sweep.weight_norm, [26.210854, 10.801789, 3.292503, 2.313356], rtol=1e-6)
    assert_allclose(sweep.valid_loss, [0.250352, 0.134233, 0.075038, 0.083721], rtol=0.002)


def test_known_leave_one_out_losses_of_spam(shared):
    frame = pd.read_csv(shared("data/Spam.txt"))
    sweep = sweep_glm(frame.drop(columns=["spam", "test"]), frame.spam, decays=[1e-5, 0.001, 0.01])
    assert_allclose(sweep.weight_norm, [19.345542, 4.940143, 2.498433], rtol=1e-6)
    assert_allclose(sweep.valid_loss, [0.233945, 0.231817, 0.252722], rtol=0.002)


@pytest.mark.parametrize("shape", [(90, 5), (30, 40)])
@pytest.mark.parametrize(("family", "n_classes"), KINDS)
def test_folds_equal_literal_refits(family, n_classes, shape):
    X, y = draw(3, family, *shape, "rare levels", n_classes)
    weights, rows = np.random.default_rng(0).integers(0, 5, len(y)) * 1.0, np.arange(len(y))
    overlapping = [*ShuffleSplit(2, test_size=0.2, random_state=0).split(X), (rows[5:].repeat(2), rows[:5])]
    for splits in (list(KFold(4, shuffle=True, random_state=0).split(X)), overlapping):
        sweep = sweep_glm(X, y, family=family, decays=DECAYS, cv=splits, sample_weight=weights)
        assert_allclose(sweep.valid_loss[6], held_out_loss(X, y, family, DECAYS[6], splits, weights=weights), rtol=1e-5)


def test_folds_of_many_rows_lose_few_digits():
    X, y = draw(0, "logistic", 6000, 30, "heavy tails")
    splits = list(KFold(3).split(X))
    sweep = sweep_glm(X, y, decays=DECAYS, cv=splits)
    assert_allclose(sweep.valid_loss[1], held_out_loss(X, y, "logistic", DECAYS[1], splits), rtol=1e-4)


@pytest.mark.parametrize("n_valid", [200, 30_000])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_accuracy_auc_and_the_confusion_table(n_classes, n_valid):
    X, y = draw(0, "logistic", 300 + n_valid, 4, n_classes=n_classes)
    X, valid, truth = X.round(), X[300:].round(), y[300:]
    sweep = sweep_glm(X[:300], y[:300], valid=(valid, truth), decays=[0.01, 100])
    for index, decay in enumerate(sweep.decays):
        p = sweep.model(decay).predict_proba(valid)
        by_row, hits = -np.log(p[np.arange(n_valid), truth]), p.argmax(axis=1) == truth
        assert_allclose(sweep.valid_loss[index], by_row.mean(), rtol=1e-6)
        assert_allclose(sweep.valid_se[index], by_row.std(ddof=1) / n_valid**0.5, rtol=1e-5)
        assert_allclose(sweep.metrics["accuracy"].values[index], hits.mean())
        assert_allclose(sweep.metrics["accuracy"].se[index], hits.std(ddof=1) / n_valid**0.5)
        auc = metrics.roc_auc_score(truth, p[:, 1] if n_classes == 2 else p, multi_class="ovr")
        assert_allclose(sweep.metrics["auc"].values[index], auc, atol=1e-9 if n_valid == 200 else 3e-4)
        assert_allclose(sweep.scores.classes.confusion[index], metrics.confusion_matrix(truth, p.argmax(axis=1)))
    assert_allclose(sweep.scores.classes.base_rate[0], np.bincount(truth).max() / n_valid)


def test_the_standard_error_of_auc_is_the_bootstraps():
    X, y = draw(0, "logistic", 700, 4)
    sweep, rng = sweep_glm(X[:300], y[:300], valid=(X[300:], y[300:]), decays=[0.1]), np.random.default_rng(0)
    p, truth = sweep.model().predict_proba(X[300:])[:, 1], y[300:]
    again = [metrics.roc_auc_score(truth[rows], p[rows]) for rows in rng.integers(400, size=(150, 400))]
    assert_allclose(sweep.metrics["auc"].se, np.std(again), rtol=0.2)


def test_leaving_a_row_out_does_not_turn_auc_upside_down():
    X, y = draw(0, "logistic", 60, 3)
    assert sweep_glm(X, y, decays=[1e4]).metrics["auc"].values[0] > 0.7


def test_a_class_too_rare_for_a_fold_is_named_and_not_scored():
    X, y = draw(0, "logistic", 40, 3)
    y[7] = 2
    for cv in ("loo", 4):
        sweep = sweep_glm(X, np.array(["a", "b", "odd"])[y], decays=[0.1], cv=cv)
        assert "odd" in sweep.notes[0] and "1 row" in sweep.notes[0]
        assert sweep.model().classes.tolist() == ["a", "b", "odd"] and sweep.valid_loss[0] < 1
    others = np.delete(np.arange(40), 7)
    splits = [(np.delete(np.arange(40), row), [row]) for row in others]
    _, eta = held_out_eta(X, y, "logistic", 0.1, splits, standardize=False)
    sweep = sweep_glm(X, y, decays=[0.1], standardize=False)
    assert_allclose(sweep.valid_loss, losses("logistic", y[others], eta).mean(), rtol=0.005)
    assert_allclose(
        sweep.metrics["accuracy"].values, np.mean(softmax(eta, axis=1).argmax(axis=1) == y[others]), atol=0.03
    )


def test_a_fold_of_one_class_is_skipped_and_named():
    X, rows = draw(0, "logistic", 40, 3)[0], np.arange(40)
    sweep = sweep_glm(X, (rows > 10) & (rows % 2 == 0), cv=[(rows[:10], rows[10:20]), (rows[:20], rows[20:])])
    assert "Skipped 1 fold whose training rows hold only one class." in sweep.notes


def test_folds_of_classes_are_stratified():
    classes = np.repeat([0, 1, 2], [85, 10, 5])
    by_rows, by_groups = (
        dealt_folds(np.arange(100), 5, 0, classes),
        make_folds(5, 100, np.arange(100) // 1, 0, None, None, classes),
    )
    for split in (*by_rows.splits, *by_groups.splits):
        assert np.bincount(classes[as_array(split.test.rows.within(0, 100))]).tolist() == [17, 2, 1]


def test_groups_stay_together():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(5)
    X, y = (
        rng.standard_normal((40, 60))[groups] + 0.01 * rng.standard_normal((200, 60)),
        rng.integers(2, size=40)[groups],
    )
    assert sweep_glm(X, y, cv=5).valid_loss.min() < 0.1
    grouped = sweep_glm(X, y, groups=groups)
    assert grouped.valid_loss.min() > 0.6
