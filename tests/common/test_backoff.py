from clpd.common.backoff import compute_retry_delay


def test_delay_doubles_up_to_max_delay():
    assert [compute_retry_delay(count, 0.5, 5) for count in range(6)] == [0.5, 1, 2, 4, 5, 5]


def test_large_retry_count_does_not_overflow():
    assert compute_retry_delay(10**6, 0.5, 5) == 5
