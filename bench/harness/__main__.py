"""Measures the parts that are named, then writes the results, the page and the chart. Run it through bench/run."""
import argparse
import datetime
import fcntl
import sys
import time
from pathlib import Path

from . import cell, chart, page, results
from .figures import Failure, Figure
from .system import CORES, PROGRAMS, ROOT

RESULTS = ROOT / "bench" / "results.json"
PAGE = ROOT / "docs" / "performance.md"


def measure(part: str, index: int, quick: bool, lock: Path | None) -> list[Figure]:
    if lock is None:
        return cell.measure(part, index, quick)
    with open(lock, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return cell.measure(part, index, quick)


def measure_part(part: str, quick: bool, lock: Path | None) -> results.Part:
    start, figures = time.monotonic(), []
    for index in range(len(cell.PARTS[part])):
        for figure in measure(part, index, quick, lock):
            label = f"{figure.row}: {figure.column}" if figure.column else figure.row
            print(f"{label:<72} {figure.text():>18} {figure.target():>18}  {figure.verdict()}".rstrip(), flush=True)
            figures.append(figure)
    print(f"== {part} took {time.monotonic() - start:.0f} s", flush=True)
    return results.Part(datetime.date.today().isoformat(), results.describe_machine(), figures)


def render(parts: dict[str, results.Part]) -> None:
    PAGE.write_text(page.fill(PAGE.read_text(), parts))
    if "compare" in parts:
        costs = [figure for figure in parts["compare"].figures if figure.table == "cost"]
        PAGE.with_suffix(".svg").write_text(chart.draw(costs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--lock", type=Path)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    if not options.parts:
        render(results.load(RESULTS))
        return 0
    if len(CORES) < 2:
        raise Failure("the proxy and its load need a core each")

    path = PROGRAMS / "quick.json" if options.quick else RESULTS
    missed = 0
    for name in options.parts:
        part = measure_part(name, options.quick, options.lock)
        missed += sum(figure.missed() for figure in part.figures)
        results.save(path, results.load(path) | {name: part})
        if not options.quick:
            render(results.load(path))
    print(f"== targets missed: {missed}; the results are in {path.relative_to(ROOT)}")
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"hallpass: {failure}")
