import numpy as np

from calibration.distance import weigh
from training.data.shapes import box
from training.data.versions import object_case
from training.distance import fit_weights, sample_of


def test_fitted_weights_rank_their_versions_in_numpy():
    rng = np.random.default_rng(0)
    sample = sample_of(object_case(box([0, 0, 0], [1, 1, 1]), 2500, rng), rng)
    weights = fit_weights([sample], 40, rng)
    estimates = weigh(weights, sample.features.astype(np.float32), sample.heights, sample.scatter) * sample.squared_unit
    assert np.corrcoef(np.log(estimates.mean(1)), np.log(sample.truth.mean(1)))[0, 1] > 0.9
