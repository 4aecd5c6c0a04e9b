"""The tracker's parameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    """Times are in seconds. Distances are in plate widths, so they hold at any range.

    Attributes:
        velocity_std: Standard deviation of a new track's unknown velocity, per second.
        acceleration_noise: Spectral density of the motion model's random acceleration.
        min_gate: Distance from the prediction that always lies within a track's gate. The gate
            grows by three standard deviations of the prediction.
        stationary_radius: A plate that stays within this distance has not moved.
        stationary_time: Time within `stationary_radius` after which a track is stationary.
        min_observations: Observations that confirm a tentative track.
        coast_time: How long a lost moving track can be matched by its position.
        reidentification_time: How long a lost track can be matched by its text.
        parked_time: Time stationary after which a vehicle counts as parked.
        parked_memory: How long a hidden parked vehicle is remembered.
        decision_delay: How long a live event waits, once its text is confident, for the direction.
        end_delay: How long after it was lost a live moving track without a confident text is
            published.
        max_arrival_age: Time stationary after which a live event no longer counts as an arrival.
        min_moving_confidence: Mean detection confidence that an illegible moving plate needs.
        min_fixed_confidence: The same for a legible plate that never moved, and may be a sign.
        panel_distance: How far beside or below a plate a panel on the same vehicle can be.
        panel_height: How far above the plate it can be.
        max_tracks: Bounds memory and time. The tracks unobserved for longest end first.
    """

    velocity_std: float = 3.0
    acceleration_noise: float = 1.5
    min_gate: float = 0.7
    stationary_radius: float = 0.1
    stationary_time: float = 0.6
    min_observations: int = 3
    coast_time: float = 1.5
    reidentification_time: float = 8.0
    parked_time: float = 3.0
    parked_memory: float = 900.0
    decision_delay: float = 0.39
    end_delay: float = 3.0
    max_arrival_age: float = 60.0
    min_moving_confidence: float = 0.8
    min_fixed_confidence: float = 0.95
    panel_distance: float = 1.5
    panel_height: float = 4.0
    max_tracks: int = 2000
