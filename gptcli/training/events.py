"""What a run reports as it goes."""

from dataclasses import dataclass, field
from pathlib import Path

from gptcli.model.config import Config
from gptcli.result import Result
from gptcli.training.record import Metric, Report


@dataclass(frozen=True)
class Planned:
    model: str
    config: Config
    parameters: int
    tokens: int  # in the training text
    context: int
    steps: int  # an estimate, if there is a `time`
    time: float | None
    conversations: int  # to train on; 0 for plain text
    lora: int | None  # the rank; 0 tunes every weight; None for a new model
    trained_parameters: int
    precision: str
    device: str
    ranks: int


@dataclass(frozen=True)
class Progress:
    fraction: float
    step: int
    loss: float
    tokens_per_second: float


@dataclass(frozen=True)
class Trained(Report, Result):
    metrics: list[Metric] = field(default_factory=list, repr=False)
    fine_tuned: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Saved:
    """Interrupted, and ready to resume."""

    folder: Path
    step: int
    read_stdin: bool = False


Event = Planned | Progress | Trained | Saved
