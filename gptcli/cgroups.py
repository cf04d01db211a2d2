"""What a container allows, as Linux's control groups of either version state it."""

from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_caps() -> list[int]:
    """In bytes."""
    return [cap for cap, *_ in _values("memory", ["memory.max"], ["memory.limit_in_bytes"])]


def core_caps() -> list[float]:
    quotas = _values("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [quota / period for quota, period in quotas]


def _values(controller: str, newer: list[str], older: list[str]) -> list[list[int]]:
    """The numbers in these files, for this process's group and each above it that sets a cap."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_ROOT / controller, older) if controllers else (_ROOT, newer)
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # "max" is no cap
                numbers = [int(x) for n in names for x in (root / folder / n).read_text().split()]
                found += [numbers] if numbers[0] > 0 else []
    return found
