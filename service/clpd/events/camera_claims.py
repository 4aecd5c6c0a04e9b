"""Detecting a camera name that two running replicas use.

Each replica periodically writes its id for its cameras. To find another id there after its own
first write means that the other replica has written since, and so is running. No clock is
involved, and a replica that crashed or handed its camera over causes no false alarm.
"""

import logging
import uuid
from collections.abc import Collection

from sqlalchemy import select

from clpd.events.database import Database
from clpd.events.tables import camera_claims

# The replicas' writes do not strictly alternate, so a conflict lasts this many renewals.
_CONFLICT_RENEWALS = 3

logger = logging.getLogger(__name__)


class CameraClaims:
    """One replica's claims.

    Attributes:
        duplicates: The names among `cameras` that another replica also uses.
    """

    def __init__(self, cameras: Collection[str]) -> None:
        self.duplicates = frozenset[str]()
        self._cameras, self._replica_id = cameras, uuid.uuid4().hex
        self._renewal_count = 0
        self._last_conflicts: dict[str, int] = {}  # the renewal's number, by camera

    def renew(self, database: Database) -> None:
        """Claim the cameras again, and update `duplicates`. Writes only if a claim was taken."""
        is_own = camera_claims.c.camera.in_(self._cameras)
        held = select(camera_claims.c.camera).where(
            is_own, camera_claims.c.replica_id == self._replica_id
        )
        with database.read() as connection:
            taken = set(self._cameras).difference(connection.scalars(held))
        if taken:
            with database.write() as connection:
                connection.execute(camera_claims.delete().where(camera_claims.c.camera.in_(taken)))
                claims = [{"camera": name, "replica_id": self._replica_id} for name in taken]
                connection.execute(camera_claims.insert(), claims)
        if self._renewal_count:
            self._last_conflicts |= dict.fromkeys(taken, self._renewal_count)
        self._renewal_count += 1
        duplicates = frozenset(
            name
            for name, number in self._last_conflicts.items()
            if self._renewal_count - number <= _CONFLICT_RENEWALS
        )
        for name in duplicates - self.duplicates:
            logger.error("camera name used by another replica", extra={"fields": {"camera": name}})
        self.duplicates = duplicates
