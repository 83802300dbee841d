import numpy as np
import pytest

from calibration.distance import weigh
from training.data.shapes import box, sphere
from training.data.versions import denoised_case, graded_case, pruned_case
from training.distance import fit_weights, main, sample_of


@pytest.mark.parametrize("make", [denoised_case, graded_case, pruned_case])
def test_fitted_weights_rank_their_versions_in_numpy(make):
    rng = np.random.default_rng(0)
    sample = sample_of(make(box([0, 0, 0], [1, 1, 1]), 2500, rng), rng)
    weights = fit_weights([sample], 40, rng)
    estimates = weigh(weights, sample.features.astype(np.float32), sample.heights, sample.scatter) * sample.squared_unit
    assert np.corrcoef(np.log(estimates.mean(1)), np.log(sample.truth.mean(1) + 1e-3))[0, 1] > 0.9


def test_the_rounding_error_is_within_a_factor_of_two_on_a_curved_surface():
    cases = (pruned_case(sphere(2000), 3000, np.random.default_rng(seed)) for seed in range(9))
    case = next(case for case in cases if case.expected is not None)
    ratios = np.array([case.squared_distances(each).mean() for each in case.versions]) / case.expected
    assert ((ratios > 1) & (ratios < 2)).all()


def test_the_command_fits_several_different_networks(tmp_path):
    mesh = box([0, 0, 0], [1, 1, 1])
    lines = [f"v {x} {y} {z}" for x, y, z in mesh.vertices] + [f"f {a} {b} {c}" for a, b, c in mesh.faces + 1]
    for name in "ab":
        (tmp_path / f"{name}.obj").write_text("\n".join(lines))
    main(tmp_path, tmp_path / "weights.npz", cases=1, steps=20, networks=2)
    with np.load(tmp_path / "weights.npz") as weights:
        first, second = weights["gates"]
    assert not np.allclose(first, second)
