"""What ten times the input costs, for each kind of file that people bring."""
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from .figures import Figure, Scale
from .log import timed

TENFOLD = 12


def rules(count: int) -> Iterator[str]:
    forms = itertools.cycle(["h{0}.test", "*.w{0}.test", "p.test:{1}", "198.18.{2}.{3}:{1}"])
    return (form.format(n, 1 + n // 4, n // 256 % 256, n % 256) for n, form in zip(range(count), forms))


def allowlist(count: int) -> list[object]:
    Path(f"allow-{count}.txt").write_text("".join(f"{rule}\n" for rule in rules(count)))
    return ["check", "--allow-file", f"allow-{count}.txt", "h0.test:443"]


def configuration(count: int) -> list[object]:
    ceiling = "".join(f'    - "{rule}"\n' for rule in rules(count // 2))
    profiles = "".join(f"  p{n}: {{allow: [h0.test], ttl: 1m}}\n" for n in range(count // 2))
    Path(f"config-{count}.yaml").write_text(f"policy:\n  ceiling:\n{ceiling}profiles:\n{profiles}")
    return ["config", "check", "--config", f"config-{count}.yaml"]


def tenfold(scale: Scale) -> Iterator[Figure]:
    kinds: dict[str, Callable[[int], list[object]]] = {
        "an allowlist of {:,} rules": allowlist, "a configuration of {:,} rules and profiles": configuration}
    count = scale.grants // 2
    for title, write in kinds.items():
        small, large = write(count // 10), write(count)
        # In turns, so that both sizes see the same machine.
        pairs = [(timed(*small), timed(*large)) for _ in range(3 * scale.repeats)]
        time = median(big[0] / little[0] for little, big in pairs)
        memory = median(big[1] / little[1] for little, big in pairs)
        for what, ratio in (("Time", time), ("Peak memory", memory)):
            yield Figure("growth", f"{what} for {title.format(count)}, against a tenth", ratio, "×", at_most=TENFOLD)
