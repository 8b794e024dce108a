"""Fills the marked places of docs/performance.md."""
import re
from collections.abc import Iterable

from .figures import Figure
from .results import Part

PLACE = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(head: list[str], rule: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (head, rule, *rows))


def grid(figures: list[Figure]) -> str:
    cells = {(figure.row, figure.column): figure.text() for figure in figures}
    columns = list(dict.fromkeys(figure.column for figure in figures))
    return markdown(["", *columns], ["---"] + ["--:"] * len(columns),
                    ([row, *(cells.get((row, column), "") for column in columns)]
                     for row in dict.fromkeys(figure.row for figure in figures)))


def table(figures: list[Figure]) -> str:
    if not figures:
        return "Not measured.\n"
    if figures[0].column:
        return grid(figures)
    if not any(figure.target() for figure in figures):
        return markdown(["", "Measured"], ["---", "--:"], ([figure.row, figure.text()] for figure in figures))
    return markdown(["", "Measured", "Target", ""], ["---", "--:", "--:", "---"],
                    ([figure.row, figure.text(), figure.target(), figure.verdict().replace("missed", "**missed**")]
                     for figure in figures))


def losses(figures: list[Figure]) -> str:
    lines = [f"- Target missed: {figure.row}.\n" for figure in figures if figure.missed()] or [
        "- No target is missed.\n"]
    ours = {(figure.table, figure.row): figure.value for figure in figures if figure.column == "hallpass"}
    wins: dict[str, list[str]] = {}
    for figure in figures:
        if figure.column and figure.value < ours[figure.table, figure.row]:
            what = "costs less" if figure.table == "cost" else "adds less latency"
            wins.setdefault(f"{figure.column} {what}", []).append(figure.row[0].lower() + figure.row[1:])
    return "".join(lines + [f"- {winner}: {'; '.join(rows)}.\n" for winner, rows in wins.items()])


def machines(parts: dict[str, Part]) -> str:
    runs: dict[tuple[str, str], list[str]] = {}
    for name, part in parts.items():
        runs.setdefault((part.date, part.machine), []).append(f"`{name}`")
    return markdown(["Parts", "Date", "Machine and versions"], ["---"] * 3,
                    ([", ".join(names), *where] for where, names in runs.items()))


def fill(page: str, parts: dict[str, Part]) -> str:
    figures = [figure for part in parts.values() for figure in part.figures]

    def content(place: str) -> str:
        if place == "machines":
            return machines(parts)
        return losses(figures) if place == "losses" else table([each for each in figures if each.table == place])

    return PLACE.sub(lambda place: f"{place[1]}\n{content(place[2])}\n{place[3]}", page)
