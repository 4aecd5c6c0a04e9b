"""The budget of memory for decoded images, which the scheduler's jobs share."""

from dataclasses import dataclass

_RESERVE_FRACTION = 1 / 8


@dataclass(eq=False)
class MemoryPool:
    """A part of the budget, in bytes."""

    size: float
    used: int = 0

    def has_capacity(self, size: int) -> bool:
        """Return whether `size` more bytes fit."""
        return self.used + size <= self.size


class MemoryBudget:
    """Each worker pool has a reserve for small images, so that a large one never blocks them.

    The rest is shared, first come first served, so that small images cannot starve a large one.
    It is not thread-safe: the caller holds a lock.
    """

    def __init__(self, total: int) -> None:
        self._total, self._shared = total, MemoryPool(total)
        self._grants: dict[object, tuple[MemoryPool, int]] = {}
        self._first_waiter: object = None

    def create_reserve(self) -> MemoryPool:
        """Move a fraction of the budget from the shared pool into a new reserve."""
        reserve = MemoryPool(self._total * _RESERVE_FRACTION)
        self._shared.size -= reserve.size
        return reserve

    def acquire(self, job: object, size: int, reserve: MemoryPool) -> bool:
        """Grant `job` `size` bytes from `reserve` or the shared pool, or return False."""
        pool = reserve
        if not reserve.has_capacity(size):
            self._first_waiter = self._first_waiter or job
            # A job larger than the whole shared pool runs when that is empty.
            has_capacity = not self._shared.used or self._shared.has_capacity(size)
            if self._first_waiter is not job or not has_capacity:
                return False
            pool = self._shared
        self.release(job)
        pool.used += size
        self._grants[job] = pool, size
        return True

    def release(self, job: object) -> None:
        """Release the job's memory, or its position as the first waiter."""
        pool, size = self._grants.pop(job, (self._shared, 0))
        pool.used -= size
        if self._first_waiter is job:
            self._first_waiter = None
