"""The NumPy mixture against scikit-learn's."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from calibration.mixture import Mixture


@pytest.fixture(scope="module")
def features():
    rng = np.random.default_rng(0)
    clusters = [rng.normal(size=(300 * k, 12)) @ rng.normal(size=(12, 12)) + 20 * k for k in (1, 2, 3)]
    return np.concatenate(clusters).astype(np.float32)


def test_scores_match_scikit_learn(features):
    theirs = GaussianMixture(3, reg_covar=1e-5, random_state=0).fit(features.astype(np.float64))
    ours, probes = Mixture.fit(features, 3), np.concatenate([features, features[:50] + 100])
    np.testing.assert_allclose(ours.log_likelihoods(probes), theirs.score_samples(probes.astype(np.float64)), rtol=1e-3)
    np.testing.assert_allclose(sorted(ours.shares), [1 / 6, 2 / 6, 3 / 6], atol=1e-3)


def test_densities_beyond_float64_have_the_right_logarithm():
    narrow = Mixture(np.ones(1), np.zeros((1, 512), np.float32), 1000 * np.eye(512, dtype=np.float32)[None])
    peak = 512 * np.log(1000 / np.sqrt(2 * np.pi))
    found = narrow.log_likelihoods(np.stack([np.zeros(512, np.float32), np.ones(512, np.float32)]))
    np.testing.assert_allclose(found, [peak, peak - 256e6])


def test_it_is_stored_as_float32_triangles(features):
    mixture = Mixture.fit(features, 3)
    restored = Mixture.from_bytes(mixture.to_bytes())
    np.testing.assert_array_equal(restored.log_likelihoods(features), mixture.log_likelihoods(features))
    full_size = Mixture(np.ones(8) / 8, np.zeros((8, 512), np.float32), np.zeros((8, 512, 512), np.float32))
    assert len(full_size.to_bytes()) == pytest.approx(4 * 8 * 512 * 513 / 2, rel=0.01)


def test_identical_features_still_give_a_mixture():
    same = np.ones((50, 4), np.float32)
    assert Mixture.fit(same, 2, 0.01).log_likelihoods(same[:1]) == pytest.approx(-2 * np.log(2 * np.pi * 0.01))
