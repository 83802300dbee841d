"""The one place where normals get their sides, for `normals`, `mesh` and `view`."""

import numpy as np

from runtime.compute.arrays import Bools, Float32s, Floats, Points
from runtime.compute.jit import kernel
from runtime.compute.threads import for_spans
from runtime.geometry.directions import unit
from runtime.geometry.sides import GUESS
from runtime.geometry.sides.agreement import propagated
from runtime.geometry.sides.stated import is_believed
from sdk.io.arrays import is_nonzero
from sdk.io.frames import Frame
from sdk.normals.evidence import Finding, moved
from sdk.normals.orient import Orientation, face_up
from sdk.tiles import Block, Chunk

_BEAM_WEIGHT = 4  # of a cosine, against the vote of the geometry
_SURE_COSINE = 0.2  # a surface that a known scanner saw more squarely than this is beyond doubt


class Orienter:
    """Turns the normals of one cloud in place: first by its blocks, then by its chunks, which know the scanners.

    Each normal has a confidence in its side, from 0 to 1.
    """

    def __init__(self, orientation: Orientation, finding: Finding | None, frame: Frame) -> None:
        self._orientation = orientation
        self._finding = finding or Finding(frame)
        self._frame = frame
        self._used = dict.fromkeys(["given", "scanners", "beams", "geometry"], False)
        self._has_false_position = False
        self._normal_count = 0
        self._guess_count = 0

    def turn_block(self, block: Block, normals: Float32s) -> Float32s:
        """Returns the confidences. Normals that are zero stay so."""
        face_up(normals)
        if not self._orientation.needs_evidence:
            return normals[:, 2].copy()
        has_normal = is_nonzero(normals)
        if has_normal.all():
            votes = self._votes(block, block.points, normals)
        else:
            rows = np.flatnonzero(has_normal)
            votes = np.zeros(len(normals), np.float32)
            votes[has_normal] = self._votes(block, block.points.take(rows, 0), normals.take(rows, 0))
        _follow(votes, normals)
        return votes

    def turn_chunk(
        self,
        chunk: Chunk,
        normals: Float32s,
        confidences: Float32s,
        scanners: Points | None,
        given: Floats | None = None,
    ) -> None:
        """`scanners` are as `Orientation.scanners` gives them. The caller is to keep the sides of `given` normals."""
        is_open = is_nonzero(normals)
        self._normal_count += int(np.count_nonzero(is_open))
        is_guess = is_open.copy()
        if given is not None:
            is_given = is_open & is_nonzero(given)
            confidences[is_given] = 1
            self._used["given"] |= bool(is_given.any())
            is_open &= ~is_given
        if scanners is not None:
            is_open &= ~self._face_scanners(scanners, chunk.points, is_open, normals, confidences)
        if is_open.any():
            self._used["geometry"] = True
            self._follow_beams(chunk, is_open, normals, confidences)
        self._guess_count += int(np.count_nonzero(is_guess & (confidences < GUESS)))

    @property
    def evidence(self) -> tuple[str, ...]:
        """What has had a say so far, the weightiest first."""
        if not self._orientation.needs_evidence:
            names = ["given"] if self._used["given"] else []
            return (*names, self._orientation.method)
        names = [name for name in ("given", "scanners", "beams") if self._used[name]]
        if self._used["geometry"]:
            names += self._finding.sides.evidence or ["up"]
        return tuple(names)

    @property
    def stations(self) -> tuple[tuple[float, ...], ...]:
        """Those that were found from the points, in the file's coordinates."""
        stations = self._finding.frame.to_file(self._finding.sides.stations.round(3))
        return tuple(map(tuple, stations.tolist())) if self._used["geometry"] else ()

    @property
    def guessed_share(self) -> float:
        return self._guess_count / max(self._normal_count, 1)

    @property
    def notes(self) -> list[str]:
        if not self._has_false_position:
            return []
        return ["The file states a scanner position from which its points cannot have been seen; it was not used."]

    def _votes(self, block: Block, own_points: Points, normals: Float32s) -> Float32s:
        frame = self._finding.frame
        points = moved(block.points, self._frame, frame)
        queries = moved(own_points, self._frame, frame)
        votes = self._finding.sides.votes(points, block.is_neighbour, queries, self._in_findings_axes(normals))
        if self._orientation.method == "propagate" and len(queries):
            # A part of which nothing is known is to face up.
            votes = propagated(own_points, normals, votes + np.float32(0.01 * GUESS) * normals[:, 2])
        return votes

    def _face_scanners(
        self, scanners: Points, points: Points, is_open: Bools, normals: Float32s, confidences: Float32s
    ) -> Bools:
        """Returns which of the open normals have a scanner to face."""
        false = moved(self._finding.false_positions, self._finding.frame, self._frame)
        has_scanner = is_open & is_believed(scanners, false)
        self._has_false_position |= bool((is_open & np.isfinite(scanners[:, 0]) & ~has_scanner).any())
        self._used["scanners"] |= bool(has_scanner.any())
        with np.errstate(invalid="ignore", over="ignore"):  # of points with no position
            cosines = np.einsum("qa,qa->q", normals, unit(scanners - points))
        np.copyto(confidences, cosines / _SURE_COSINE, "same_kind", where=has_scanner)
        _follow(confidences, normals)
        return has_scanner

    def _follow_beams(self, chunk: Chunk, is_open: Bools, normals: Float32s, confidences: Float32s) -> None:
        track = self._finding.track
        times = chunk.get("gps_time") if track else None
        if track is None or times is None:
            return
        points = moved(chunk.points, self._frame, self._finding.frame)
        cosines = track.cosines(times, points, self._in_findings_axes(normals))
        self._used["beams"] |= bool(cosines.any())
        np.add(confidences, _BEAM_WEIGHT * cosines, out=confidences, where=is_open)
        _follow(confidences, normals)

    def _in_findings_axes(self, normals: Float32s) -> Float32s:
        frame = self._finding.frame
        if frame.axes == self._frame.axes:
            return normals
        return np.ascontiguousarray(frame.normals_from_file(self._frame.normals_to_file(normals)))


def _follow(votes: Float32s, normals: Float32s) -> None:
    """Turn the normals whose votes are negative, and make each vote a confidence."""
    for_spans(lambda span: _turn(votes[span], normals[span]), len(votes), 1 << 18)


@kernel
def _turn(votes: Float32s, normals: Float32s) -> None:
    for i in range(len(votes)):
        sign = np.float32(-1 if votes[i] < 0 else 1)
        votes[i] = min(abs(votes[i]), np.float32(1))
        for axis in range(3):
            normals[i, axis] = sign * normals[i, axis] + np.float32(0)  # no negative zeros
