"""How figures are shown to people: in the terminal's table and on the page."""

from collections.abc import Sequence
from typing import NamedTuple

from sdk.quality.report import NOT_ASSESSED, QualityReport

ABSENT = "n/a"


class Column(NamedTuple):
    figure: str
    heading: str
    factor: float
    decimals: int

    def text(self, value: float | None) -> str:
        return ABSENT if value is None else f"{value * self.factor:,.{self.decimals}f}"


COLUMNS = (
    Column("points", "points", 1, 0),
    Column("noise", "noise m", 1, 4),
    Column("density", "density /m²", 1, 1),
    Column("voids", "voids %", 100, 2),
    Column("duplicates", "duplicates %", 100, 2),
    Column("outliers", "outliers %", 100, 2),
    Column("offset", "offset m", 1, 3),
    Column("ugd", "ugd*", 1, 1),
)


def verdict_text(report: QualityReport) -> str:
    """The verdict with its reasons."""
    reasons = {"fail": report.failed, NOT_ASSESSED: report.not_assessed}
    return "; ".join(f"{word}: {', '.join(figures)}" for word, figures in reasons.items() if figures) or report.verdict


def printable(name: object) -> str:
    """A file's name may hold control characters, or bytes that are no text at all."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(name))


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int]) -> str:
    """Lines of a table. The columns in `left` hold words, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if column in left else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
