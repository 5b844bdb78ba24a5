"""The drones that we answer for, in SQLite. What is written here must open in every later release."""

import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from tardis_condor.drones.model import Drone, Phase, State
from tardis_condor.drones.settings import FleetSettings, Kind
from tardis_condor.errors import ConfigError

logger = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "drones.db"
_SCHEMA = f"""
BEGIN;
CREATE TABLE owner (tag TEXT NOT NULL);
CREATE TABLE drones (
    uuid TEXT PRIMARY KEY, site TEXT NOT NULL, machine_type TEXT NOT NULL, queue TEXT NOT NULL,
    cores REAL NOT NULL, created REAL NOT NULL, cluster INTEGER, proc INTEGER, joined REAL,
    untagged INTEGER NOT NULL, overlay TEXT NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_TARDIS_DRONES = """
SELECT drone_uuid, site_name, machine_type, remote_resource_uuid FROM Resources
JOIN Sites USING (site_id) JOIN MachineTypes USING (machine_type_id)
WHERE remote_resource_uuid IS NOT NULL
"""
_changeable = attrgetter("queue", "job", "joined", "overlay")


class Registry:
    """A new one takes `owner` as the tag of its pilots. `rehearsal` leaves the file untouched."""

    def __init__(self, path: Path, owner: str, *, rehearsal: bool = False) -> None:
        self._path = path
        self._saved: Mapping[str, Drone] = {}
        with _explained(path):
            self._db = _copy_of(path) if rehearsal else sqlite3.connect(path)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise ConfigError(f"{path} has format {version}; upgrade tardis-condor to open it")
            if version == 0:
                self._db.executescript(_SCHEMA)
            with self._db:
                self._db.execute(
                    "INSERT INTO owner SELECT ? WHERE NOT EXISTS (SELECT * FROM owner)", [owner]
                )
            self.owner: str = self._db.execute("SELECT tag FROM owner").fetchone()[0]

    def restore(self, settings: FleetSettings, now: float) -> State:
        with _explained(self._path):
            rows = self._db.execute("SELECT * FROM drones").fetchall()
        self._saved = {row[0]: _from_row(row, now) for row in rows}
        return State({**_tardis_drones(settings, now), **self._saved})

    def save(self, drones: Mapping[str, Drone]) -> None:
        """Write what differs from last time, in one transaction."""
        changed = [
            _to_row(new)
            for uuid, new in drones.items()
            if (old := self._saved.get(uuid)) is None or _changeable(old) != _changeable(new)
        ]
        ended = [[uuid] for uuid in self._saved.keys() - drones.keys()]
        if changed or ended:
            with _explained(self._path), self._db:
                self._db.executemany(f"REPLACE INTO drones VALUES ({', '.join('?' * 11)})", changed)
                self._db.executemany("DELETE FROM drones WHERE uuid = ?", ended)
        self._saved = drones

    def close(self) -> None:
        self._db.close()


def _to_row(drone: Drone) -> tuple[object, ...]:
    return (
        *(drone.uuid, *drone.kind, drone.queue, drone.cores, drone.created),
        *(drone.job or (None, None)),
        *(drone.joined, drone.untagged, " ".join(sorted(drone.overlay))),
    )


def _from_row(row: tuple[Any, ...], now: float) -> Drone:
    uuid, site, machine_type, queue, cores, created, cluster, proc, joined, untagged, overlay = row
    return _restored(
        uuid,
        Kind(site, machine_type),
        queue,
        cores,
        now,
        created=created,
        job=None if cluster is None else (cluster, proc),
        joined=joined,
        untagged=bool(untagged),
        overlay=frozenset(overlay.split()),
    )


def _tardis_drones(settings: FleetSettings, now: float) -> dict[str, Drone]:
    """Those in TARDIS's own registry. The first look at the site drops the ones that have ended."""
    path = settings.tardis_registry
    if path is None:
        return {}
    if not path.exists():  # TARDIS too starts without it
        logger.warning("%s", no_tardis_registry(path))
        return {}
    with _explained(path), closing(_copy_of(path)) as db:
        rows = db.execute(_TARDIS_DRONES).fetchall()
    drones = {}
    for uuid, site, machine_type, job_id in rows:
        cluster, _, proc = str(job_id).partition(".")
        if (
            machine := settings.types.get(Kind(site, machine_type))
        ) and f"{cluster}{proc}".isdecimal():
            job = int(cluster), int(proc or 0)
            drones[uuid] = _restored(
                uuid,
                machine.kind,
                machine.queue,
                machine.size.cores,
                now,
                created=0,
                job=job,
                untagged=True,
            )
    return drones


def no_tardis_registry(path: Path) -> str:
    return (
        f"{path} does not exist, so no drone of TARDIS is adopted; "
        "give db_file as an absolute path, or remove SqliteRegistry"
    )


def _restored(uuid: str, kind: Kind, queue: str, cores: float, now: float, **stored: Any) -> Drone:
    """Its pilot may have ended while nobody watched, which is no failure of the site."""
    phase = Phase.STARTING if stored["job"] else Phase.SUBMITTING
    return Drone(
        uuid=uuid,
        kind=kind,
        queue=queue,
        cores=cores,
        phase=phase,
        since=now,
        dismissed=True,
        reason="restored; waiting for its site's queue",
        **stored,
    )


def _copy_of(path: Path) -> sqlite3.Connection:
    """Even a read-only connection creates files beside a database in WAL mode."""
    copy = sqlite3.connect(":memory:")
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in "", "-wal", "-journal":
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", f"{scratch}/db{suffix}")
        with closing(sqlite3.connect(f"{scratch}/db")) as source:
            source.backup(copy)
    return copy


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ConfigError(f"cannot use the registry {path}: {error}") from None
