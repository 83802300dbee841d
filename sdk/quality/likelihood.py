"""UGD over a whole tile, with patches in every cell, so that local damage shows where it is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdk.quality.census import Points
from sdk.quality.coverage import Coverage
from sdk.quality.surfaces import by_cell
from sdk.ugd import Ugd, summarise

_PATCHES = 640  # as many as the paper's ten draws
_POINTS_FOR_A_PATCH = 256  # closer patches would only see the same points again


class UgdSurvey:
    def __init__(self, ugd: Ugd, coverage: Coverage, gap: float) -> None:
        self._ugd, self._coverage, self._gap = ugd, coverage, gap
        self._waiting = coverage.drawn_lots(_PATCHES, _POINTS_FOR_A_PATCH)
        self._patches = np.empty((3, 0))  # cell, log-likelihood, weight

    def add(self, block: Points, lots: NDArray[np.float64]) -> None:
        rows = np.flatnonzero(block.is_own & (lots <= self._waiting.max(initial=-1)))
        rows = rows[np.isin(lots[rows], self._waiting)]
        found, firsts = np.unique(lots[rows], return_index=True)
        if len(places := block.xyz[rows[firsts]]):
            scores = self._ugd.score_places(block.xyz, places, self._gap)
            self._patches = np.hstack([self._patches, [self._coverage.cells_of(places), *scores]])
            self._waiting = np.setdiff1d(self._waiting, found)

    def figures(self) -> dict[str, Any]:
        if (score := summarise(*self._patches[1:])) is None:
            return {}
        return {"ugd": score.value, "ugd_interval": (score.low, score.high) if np.isfinite(score.high) else None}

    def cell_figures(self, count: int) -> dict[str, NDArray[np.float64]]:
        values = np.full(count, np.nan)
        for cell, patches in by_cell(self._patches):
            if score := summarise(*patches):
                values[cell] = score.value
        return {"ugd": values}
