"""Exponential back-off between retries."""

_MAX_EXPONENT = 64  # keeps the power finite after any number of retries


def compute_retry_delay(retry_count: int, initial_delay: float, max_delay: float) -> float:
    """Return the seconds to wait before the next retry.

    Args:
        retry_count: Number of retries already made since the last success.
        initial_delay: Seconds before the first retry. Each further retry doubles it.
        max_delay: Upper limit of the delay, in seconds.
    """
    return min(initial_delay * 2.0 ** min(retry_count, _MAX_EXPONENT), max_delay)
