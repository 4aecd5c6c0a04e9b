"""The motion model: a constant-velocity Kalman filter on a plate's centre."""

import math

import numpy as np

from clpd.common.arrays import Array
from clpd.video.config import TrackerConfig

_MEASUREMENT_VARIANCE = 0.02**2


class KalmanFilter:
    """Position and velocity are in pixels, and their variances in plate widths.

    Both axes have the same noise, so they share one 2 x 2 covariance.

    Args:
        position: (2,), the first measurement.
        seconds: Its time.
        config: Gives the noise.
    """

    def __init__(self, position: Array, seconds: float, config: TrackerConfig) -> None:
        self.position, self.velocity, self.seconds = position, np.zeros(2), seconds
        self._noise = config.acceleration_noise
        # The position's variance, its covariance with the velocity, and the velocity's variance.
        self._covariance = _MEASUREMENT_VARIANCE, 0.0, config.velocity_std**2

    def predict_position(self, seconds: float) -> Array:
        """Return the (2,) position at the time `seconds`, in pixels."""
        position: Array = self.position + self.velocity * (seconds - self.seconds)
        return position

    def predict_std(self, seconds: float) -> float:
        """Return the predicted position's standard deviation, in plate widths."""
        return math.sqrt(self._predict_covariance(seconds)[0])

    def update(self, position: Array, seconds: float) -> None:
        """Correct the state with the (2,) `position` that was measured at the time `seconds`."""
        predicted = self.predict_position(seconds)
        position_variance, covariance, velocity_variance = self._predict_covariance(seconds)
        innovation_variance = position_variance + _MEASUREMENT_VARIANCE
        position_gain = position_variance / innovation_variance
        velocity_gain = covariance / innovation_variance
        self.position = predicted + position_gain * (position - predicted)
        self.velocity = self.velocity + velocity_gain * (position - predicted)
        self.seconds = seconds
        self._covariance = (
            (1 - position_gain) * position_variance,
            (1 - position_gain) * covariance,
            velocity_variance - velocity_gain * covariance,
        )

    def _predict_covariance(self, seconds: float) -> tuple[float, float, float]:
        position_variance, covariance, velocity_variance = self._covariance
        step, noise = seconds - self.seconds, self._noise
        position_variance += 2 * covariance * step + velocity_variance * step**2
        return (
            position_variance + noise * step**3 / 3,
            covariance + velocity_variance * step + noise * step**2 / 2,
            velocity_variance + noise * step,
        )
