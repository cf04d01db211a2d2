"""What the user has chosen in `gpt explore`."""

from dataclasses import dataclass, field

# The values that each sampling control steps through.
STOPS: dict[str, tuple[float, ...]] = {
    "temperature": (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5, 2, 3, 5, 10),
    "top_k": (1, 2, 3, 5, 10, 20, 40, 100, 0),
    "top_p": (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1),
}


@dataclass
class Controls:
    text: str = ""
    ids: list[int] = field(default_factory=list)
    off: frozenset[tuple[int, int]] = frozenset()  # (layer, head)
    layer: int = 0
    head: int = 0
    query: int = 0  # the selected cell
    key: int = 0
    filters: dict[str, float] = field(
        default_factory=lambda: {"temperature": 1, "top_k": 0, "top_p": 1}
    )
