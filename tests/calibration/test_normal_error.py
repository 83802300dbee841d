import numpy as np
import pytest

from calibration.normal_error import ErrorCurve


def test_the_curve_recovers_the_mean_error_and_rises():
    rng = np.random.default_rng(0)
    raw_errors = rng.random(200_000) * 0.5
    curve = ErrorCurve.fit(raw_errors, rng.exponential(100 * raw_errors**2))
    assert curve(np.array([0.1, 0.3, 0.45])) == pytest.approx([1, 9, 20.25], rel=0.05)
    assert (np.diff(curve(np.linspace(0, 2, 99))) >= 0).all()
    assert curve(np.array([0, 5])) == pytest.approx([0, np.degrees(1)])
