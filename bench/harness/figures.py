"""What a measurement gives, and how much work it does."""
from dataclasses import dataclass


class Failure(Exception):
    """A measurement went wrong, so it has no figure."""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


@dataclass(frozen=True)
class Figure:
    """One cell of a table. Figures without a column make a table of rows with their targets."""

    table: str
    row: str
    value: float
    unit: str
    column: str = ""
    at_most: float | None = None
    at_least: float | None = None
    samples: list[float] | None = None

    def with_unit(self, text: str) -> str:
        return text + self.unit if self.unit == "×" else f"{text} {self.unit}"

    def text(self) -> str:
        return self.with_unit(number(self.value))

    def target(self) -> str:
        if self.at_most is not None:
            return self.with_unit(f"≤ {self.at_most:,g}")
        return "" if self.at_least is None else self.with_unit(f"≥ {self.at_least:,g}")

    def missed(self) -> bool:
        return ((self.at_most is not None and self.value > self.at_most) or
                (self.at_least is not None and self.value < self.at_least))

    def verdict(self) -> str:
        return "missed" if self.missed() else "met" if self.target() else ""


@dataclass(frozen=True)
class Scale:
    seconds: float  # of work for each proxy in one repeat
    repeats: int
    grants: int
    records: int
    body_gib: int


FULL = Scale(seconds=1.0, repeats=3, grants=100_000, records=10_000_000, body_gib=10)
QUICK = Scale(seconds=0.1, repeats=1, grants=3_000, records=200_000, body_gib=1)
