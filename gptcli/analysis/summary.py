"""What is this model? Answered from its config and its tensors' headers."""

from dataclasses import dataclass

from gptcli.analysis.cost import parameters_by_part
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import open_weights
from gptcli.checkpoint.tensors import FLOAT_TYPES
from gptcli.model.cache import cache_bytes
from gptcli.model.config import Config
from gptcli.model.parameters import count_parameters, weight_shapes
from gptcli.result import Result


@dataclass(frozen=True)
class Weight:
    name: str
    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class Summary(Result):
    name: str
    folder: str
    architecture: str
    config: Config
    parameters: int
    parts: dict[str, int]
    tensors: list[Weight]
    weight_bytes: int
    kv_cache_bytes: int  # for a full context, as gpt keeps it


def summarize(name: str, folder: Folder) -> Summary:
    stored = open_weights(folder)
    config, sources = stored.config, stored.sources
    tensors = [
        Weight(weight, list(shape), FLOAT_TYPES[sources[weight][0].dtype])
        for weight, shape in weight_shapes(config).items()
    ]
    return Summary(
        name,
        str(folder.path),
        folder.json("config.json")["model_type"],
        config,
        count_parameters(config),
        parameters_by_part(config),
        tensors,
        sum(tensor.size for parts in sources.values() for tensor in parts),
        cache_bytes(config, config.context) if config.causal else 0,
    )
