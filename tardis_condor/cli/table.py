"""Aligned columns. rich's tables take seconds for 10,000 rows."""

from collections.abc import Iterable, Sequence

import click

from tardis_condor.text import printable

_WIDEST = 48  # a longer cell pushes its own row out, not the whole column


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> list[str]:
    """`align` has a `<` or `>` for each column."""
    cells = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*cells, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=True))
    first, *others = (layout.format(*row).rstrip() for row in cells)
    return [click.style(first, bold=True), *others]
