import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from tailrace.tasks.anomaly.train.calibrator import Calibrator
from tailrace.tasks.anomaly.validation import ranking


def scores(raw_scores, new):
    return Calibrator(raw_scores)(torch.tensor(new).float()[:, None]).detach().double().numpy()


@pytest.mark.parametrize("law", [stats.genpareto(0.1), stats.expon(), stats.norm()])
def test_the_calibrator_reaches_past_the_data(law):
    rates = np.array([1e-2, 1e-3, 1e-4])
    found = [scores(law.rvs(10_000, random_state=seed), law.isf(rates)) for seed in range(40)]
    # One sample's log p has standard errors of 0.1, 0.3 and 1, and a median of 40 a fifth of that.
    assert (
        np.abs(np.median(found, axis=0) + np.log10(rates)) * np.log(10) < [0.07, 0.2, 0.7]
    ).all()


def test_the_score_rises_past_an_end_point_and_after_the_p_value_underflows():
    found = scores(np.random.default_rng(0).random(5000), 10.0 ** np.arange(-1, 12))
    assert (np.diff(found) > 0).all()
    assert 0.1 ** found[-1] == 0


@pytest.mark.parametrize("values", [[0.0], [0.0, 1.0], [0.0, 0.5, 1.0, 1.5, 4.0]])
def test_tied_scores_are_never_made_rarer_than_they_are(values):
    raw_scores = np.repeat(values, 1000 // np.arange(1, len(values) + 1) ** 2)
    at_least = np.array([np.mean(raw_scores >= value) for value in values])
    assert (0.1 ** scores(raw_scores, np.add(values, 1e-6)) >= 0.99 * at_least).all()
    assert scores(raw_scores, [100.0]) > 3


def test_ranking_figures_agree_with_scikit_learn():
    random = np.random.default_rng(1)
    ordinary, anomalies = random.poisson(3, 200), random.poisson(5, 30)
    truth, found = np.arange(230) >= 200, np.append(ordinary, anomalies)
    assert ranking(ordinary, anomalies) == pytest.approx(
        {
            "auc": roc_auc_score(truth, found),
            "average_precision": average_precision_score(truth, found),
        }
    )
