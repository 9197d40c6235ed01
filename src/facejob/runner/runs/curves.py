"""A run's curves, for a reader that may ask again and again."""

import tempfile
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from facejob.base.errors import CorruptError, FacejobError
from facejob.metrics import merging
from facejob.metrics.curves import Curve, Reading
from facejob.metrics.files import SKETCHED_FROM, Format, MetricFile, formats_of, read
from facejob.metrics.sketching import sketch_of
from facejob.records.manifest import tree_digest
from facejob.records.sketches import Sketch, Sketches
from facejob.records.spec import Spec
from facejob.runner.runs.artifacts import Stored
from facejob.runner.runs.metrics import metric_file
from facejob.store.layout import SKETCHES, Records
from facejob.store.protocol import Store


class RunCurves:
    """It fetches only what is new, and of a finished run only the sketches that its host stored."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._lock, self._digest = spec, threading.Lock(), ""
        self._files: dict[str, tuple[Stored, Format]] = {}
        self._readings: dict[str, tuple[str, Reading]] = {}
        """By path, with the file's SHA-256."""
        self._spools: dict[str, _Spool] = {}
        self._whole: dict[str, Curve] | None = None
        self._sketches: dict[str, Sketch] | None = None

    @property
    def points_held(self) -> int:
        return sum(len(curve.ys) for curves in (self._whole, self._sketches) for curve in (curves or {}).values())

    def sketches(self, files: Sequence[Stored]) -> dict[str, Sketch]:
        """`files` are the run's current ones."""
        with self._lock:
            self._take(files)
            if self._sketches is None:
                self._sketches = self._stored() or {name: sketch_of(c) for name, c in self._read_whole().items()}
            return self._sketches

    def between(self, files: Sequence[Stored], x_label: str, low: float, high: float) -> dict[str, Sketch]:
        """Those against `x_label` are narrowed, with a point beyond each end so that the line reaches the frame."""
        sketches = dict(self.sketches(files))
        with self._lock:
            for name, sketch in sketches.items():
                if sketch.x_label == x_label and sketch.means and (curve := self._read_whole().get(name)):
                    part = slice(max(0, bisect_left(curve.xs, low) - 1), bisect_right(curve.xs, max(low, high)) + 1)
                    sketches[name] = sketch_of(Curve(x_label, curve.xs[part], curve.ys[part]))
        return sketches

    def _take(self, files: Sequence[Stored]) -> None:
        by_name = {stored.entry.name: stored for stored in files}
        self._files = {name: (by_name[name], kind) for name, kind in formats_of(by_name, self._spec).items()}
        digest = tree_digest((name, by_name[name].entry.sha256) for name in self._files)
        if digest != self._digest:
            self._digest, self._whole, self._sketches = digest, None, None
            self._readings = {name: known for name, known in self._readings.items() if name in self._files}

    def _stored(self) -> dict[str, Sketch] | None:
        files = [stored for stored, _ in self._files.values()]
        if sum(stored.entry.size for stored in files) >= SKETCHED_FROM:
            records = files[0].records
            if data := records.store.find(records.prefix + SKETCHES):
                with suppress(FacejobError):
                    found = Sketches.parse(data, SKETCHES)
                    return found.curves if found.of_files == self._digest else None
        return None

    def _read_whole(self) -> dict[str, Curve]:
        if self._whole is None:
            found = [(metric_file(self._spooled(stored)), kind) for stored, kind in self._files.values()]
            try:
                self._whole = merging.curves(found, self._read)
            except CorruptError:
                self._spools.clear()  # Bytes can also be damaged on their way here.
                raise
        return self._whole

    def _read(self, file: MetricFile, kind: Format) -> Reading:
        sha256, known = self._files[file.name][0].entry.sha256, self._readings.get(file.name)
        if not known or known[0] != sha256:
            known = self._readings[file.name] = sha256, read(file, kind)
        return known[1]

    def _spooled(self, stored: Stored) -> Stored:
        if not stored.entry.segments:
            return stored
        store = stored.records.store
        if store.url not in self._spools:
            self._spools[store.url] = _Spool(store)
        return stored._replace(records=Records(cast(Store, self._spools[store.url]), stored.records.prefix))


class _Spool:
    """Keeps what was fetched of growing files on the disk. A segment never changes, so it need not come again."""

    def __init__(self, store: Store) -> None:
        self.url, self._store, self._lock = store.url, store, threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[tuple[str, int, int], tuple[int, int]] = {}

    def get(self, key: str, start: int, length: int) -> bytes:
        if place := self._places.get((key, start, length)):
            with self._lock:
                self._file.seek(place[0])
                return self._file.read(place[1])
        data = self._store.get(key, start, length)
        with self._lock, suppress(OSError):  # On a full disk it is fetched again.
            self._places[key, start, length] = self._file.seek(0, 2), self._file.write(data)
        return data
