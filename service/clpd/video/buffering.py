"""The queue between a camera's socket and its decoder, which sheds load when decoding lags.

A frame can be decoded only after all frames since the last key frame, so load is shed by dropping
the rest of a group of pictures. Every camera starts again at its next key frame, which spreads
the loss evenly. A camera with a plate in view tolerates more lag, and so keeps its frames.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

# Seconds of lag before packets are dropped. A brief stall is caught up without loss.
MAX_LAG = 3.0
# The same for a camera without a plate in view, while it is overloaded.
_MAX_IDLE_LAG = 0.5
# A drop loses up to a whole key frame interval, so this fraction of one is always tolerated.
_INTERVAL_FRACTION = 0.25
_INITIAL_KEY_FRAME_INTERVAL = 15.0
# Seconds for which a camera counts as overloaded after a drop.
_OVERLOAD_DURATION = 30.0


class BufferedPacket[Payload](NamedTuple):
    payload: Payload
    arrival_time: float
    is_key_frame: bool
    follows_gap: bool = False  # whether the packets before it were dropped


class PacketBuffer[Payload]:
    """A thread-safe packet queue with bounded lag.

    Args:
        clock: Returns monotonic seconds.

    Attributes:
        dropped_count: Packets dropped so far.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.dropped_count = 0
        self._clock = clock
        self._packets = deque[BufferedPacket[Payload]]()
        self._changed = threading.Condition()
        self._awaits_key_frame = False
        self._drop_time = -math.inf
        self._key_frame_time: float | None = None
        self._key_frame_interval = _INITIAL_KEY_FRAME_INTERVAL

    @property
    def is_overloaded(self) -> bool:
        return self._clock() - self._drop_time < _OVERLOAD_DURATION

    def put(self, payload: Payload, is_key_frame: bool) -> None:
        """Queue a packet that has just arrived. It never blocks."""
        with self._changed:
            now = self._clock()
            if is_key_frame:
                if self._key_frame_time is not None:
                    self._key_frame_interval = now - self._key_frame_time
                self._key_frame_time = now
            elif self._awaits_key_frame:
                self.dropped_count += 1
                return
            self._packets.append(BufferedPacket(payload, now, is_key_frame, self._awaits_key_frame))
            self._awaits_key_frame = False
            if self._is_late(MAX_LAG):  # bounds the memory while the consumer is blocked
                self._drop_to_key_frame()
            self._changed.notify()

    def get(self, has_priority: bool, timeout: float) -> BufferedPacket[Payload] | None:
        """Return the next packet to decode, or None if none is left after `timeout` seconds.

        Args:
            has_priority: Whether the camera has a plate in view that still needs frames.
            timeout: Seconds to wait while the queue is empty.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._packets, timeout)
            is_idle = self.is_overloaded and not has_priority
            is_late = self._packets and self._is_late(_MAX_IDLE_LAG if is_idle else MAX_LAG)
            # The latest key frame is always decoded: it shows whether a plate is in view.
            if is_late and self._find_last_key_frame() != 0:
                self._drop_to_key_frame()
            return self._packets.popleft() if self._packets else None

    def _is_late(self, max_lag: float) -> bool:
        lag = self._clock() - self._packets[0].arrival_time
        return lag > max(max_lag, _INTERVAL_FRACTION * self._key_frame_interval)

    def _find_last_key_frame(self) -> int | None:
        indices = (index for index, packet in enumerate(self._packets) if packet.is_key_frame)
        return max(indices, default=None)

    def _drop_to_key_frame(self) -> None:
        """Drop the first packet, and all others before the latest key frame."""
        count = self._find_last_key_frame() or len(self._packets)
        for _ in range(count):
            self._packets.popleft()
        self.dropped_count += count
        self._drop_time, self._awaits_key_frame = self._clock(), not self._packets
        if self._packets:
            self._packets[0] = self._packets[0]._replace(follows_gap=True)
