"""Collects the figures of bench_micro."""
import json
import re
from collections.abc import Iterator
from statistics import median

from .figures import Figure, Scale
from .system import PROGRAMS, run


def steps(scale: Scale) -> Iterator[Figure]:
    output = run(PROGRAMS / "bench_micro", "--benchmark_format=json", "--benchmark_enable_random_interleaving=true",
                 f"--benchmark_min_time={scale.seconds / 10}", f"--benchmark_repetitions={2 * scale.repeats - 1}")
    results = [result for result in json.loads(output)["benchmarks"] if result["run_type"] == "iteration"]
    times: dict[str, list[float]] = {}
    for result in sorted(results, key=lambda result: (result["family_index"], result["per_family_instance_index"])):
        times.setdefault(result["label"], []).append(result["cpu_time"])
    for label, samples in times.items():
        row = re.sub(r"\d{4,}", lambda digits: f"{int(digits[0]):,}", label)
        yield Figure("micro", row, median(samples), "ns", samples=samples)
