"""A table, independent of format. Builders create one, and each format has one renderer."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

DASH = "\N{EN DASH}"


@dataclass
class TableCell:
    """One cell: a number, or else `text`.

    Attributes:
        sd: The sample standard deviation, where `value` is a mean of several runs.
        digits: The number of decimals.
        is_signed: Whether a positive value has a plus sign.
        sources: The runs behind it, relative to the directory of records.
        metric_path: Its keys in metrics.json, if it appears there.
    """

    text: str = DASH
    value: float | None = None
    sd: float | None = None
    digits: int = 2
    is_signed: bool = False
    mark: Literal["best", "second"] | None = None
    sources: tuple[str, ...] = ()
    metric_path: tuple[str, ...] = ()

    @classmethod
    def from_samples(cls, samples: Iterable[float | None], sources: tuple[str, ...]) -> TableCell:
        """Return the mean and sd of the `samples` that are not None, or a dash."""
        values = [sample for sample in samples if sample is not None]
        if not values:
            return cls(sources=sources)
        sd = statistics.stdev(values) if len(values) > 1 else None
        return cls(value=statistics.fmean(values), sd=sd, sources=sources)

    @property
    def rounded_value(self) -> float | None:
        return None if self.value is None else round(self.value, self.digits) + 0.0  # no -0.00

    @property
    def plain_text(self) -> str:
        """The value without the sd, or else `text`."""
        if (value := self.rounded_value) is None:
            return self.text
        return f"{value:{'+' if self.is_signed and value else ''},.{self.digits}f}"

    @property
    def typeset_text(self) -> str:
        """`plain_text`, with a true minus sign."""
        return self.text if self.value is None else self.plain_text.replace("-", "\N{MINUS SIGN}")

    @property
    def sd_text(self) -> str:
        return "" if self.sd is None else f"{self.sd:.{self.digits}f}"


def mark_best(cells: Iterable[TableCell], lowest_first: bool = False) -> None:
    """Mark the best and the second of `cells`. Equal printed values share a mark."""
    scored = [(cell, cell.rounded_value) for cell in cells if cell.rounded_value is not None]
    if len(scored) < 2:
        return
    best, *others = sorted({value for _, value in scored}, reverse=not lowest_first)
    for cell, value in scored:
        cell.mark = "best" if value == best else "second" if value == others[0] else None


@dataclass(frozen=True)
class Column:
    """Adjacent columns with the same `group` share a heading."""

    title: str
    group: str = ""
    is_text: bool = False

    @property
    def name(self) -> str:
        return f"{self.group}: {self.title}" if self.group else self.title


Row = list[TableCell]


@dataclass(frozen=True)
class Section:
    """Rows between two rules. Where a table has several scenes, `title` names theirs."""

    rows: list[Row]
    title: str = ""


@dataclass(frozen=True)
class Caption:
    """The text above a table or below a figure, and its footnotes."""

    text: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """The first `header_column_count` columns name the row."""

    columns: Sequence[Column]
    sections: Sequence[Section]
    caption: Caption
    header_column_count: int = 1

    @property
    def rows(self) -> Iterator[tuple[Section, Row]]:
        return ((section, row) for section in self.sections for row in section.rows)

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """Each group's heading and column count; empty if no column has a group."""
        groups = [(name, len(list(run))) for name, run in groupby(c.group for c in self.columns)]
        return groups if any(name for name, _ in groups) else []

    @property
    def longest_sd_texts(self) -> list[str]:
        """One for each column; empty for a column without any."""
        columns = zip(*(row for _, row in self.rows), strict=True)
        return [max((cell.sd_text for cell in column), key=len) for column in columns]

    def select_columns(self, indices: Sequence[int]) -> Table:
        """Return the table with the columns at `indices` only."""
        sections = [
            Section([[row[index] for index in indices] for row in section.rows], section.title)
            for section in self.sections
        ]
        return replace(self, columns=[self.columns[index] for index in indices], sections=sections)
