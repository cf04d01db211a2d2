"""A transformer as a graph. The stream is the sum of what the nodes before have written, so there
is an edge from each node to each later input that reads the stream."""

import re
from typing import NamedTuple

import numpy as np

from gptcli.arrays import Mask
from gptcli.errors import UsageError, check_index
from gptcli.model.config import Config

QKV = ("q", "k", "v")
_INPUT = re.compile(r"(\d{1,9})\.(\d{1,9}|\*)(?:\.([qkv]))?|mlp(\d{1,9})|logits")


class Input(NamedTuple):
    layer: int  # for the logits, one past the last
    kind: str  # "q", "k", "v", "mlp" or "logits"
    head: int = 0

    @property
    def name(self) -> str:
        if self.kind in QKV:
            return f"{self.layer}.{self.head}.{self.kind}"
        return f"mlp{self.layer}" if self.kind == "mlp" else self.kind


class Graph:
    """Nodes and inputs are numbered in the order of the forward pass."""

    def __init__(self, config: Config) -> None:
        self.config, self.logits = config, Input(config.layers, "logits")
        self.nodes, self.inputs = ["embed"], list[Input]()
        for layer in range(config.layers):
            self.nodes += [*(f"{layer}.{head}" for head in range(config.heads)), f"mlp{layer}"]
            self.inputs += [Input(layer, kind, h) for kind in QKV for h in range(config.heads)]
            self.inputs.append(Input(layer, "mlp"))
        self.inputs.append(self.logits)
        self.number = {each: number for number, each in enumerate(self.inputs)}

    def heads(self, layer: int) -> slice:
        """Among the nodes. The layer's MLP is the next."""
        first = 1 + layer * (self.config.heads + 1)
        return slice(first, first + self.config.heads)

    def upstream(self, reader: Input) -> int:
        """How many of the first nodes have an edge into it."""
        heads = self.heads(reader.layer)
        return int(heads.stop if self._follows_heads(reader) else heads.start)

    def edges(self) -> Mask:
        """[node, input]: whether there is one."""
        return np.arange(len(self.nodes))[:, None] < np.array(list(map(self.upstream, self.inputs)))

    def stream_name(self, reader: Input) -> str:
        """The activation that a head or an MLP reads."""
        return f"blocks.{reader.layer}.resid_{'mid' if self._follows_heads(reader) else 'pre'}"

    def _follows_heads(self, reader: Input) -> bool:
        return reader.kind == "mlp" and not self.config.parallel

    def parse_inputs(self, text: str) -> list[Input]:
        """ "9.9.q,mlp10,logits". A head alone is its three inputs, and 9.*.q is a layer's."""
        config, found = self.config, set[Input]()
        for name in names_in(text):
            if not (match := _INPUT.fullmatch(name.lower())):
                raise UsageError(
                    f"{name!r} is not an input. Write LAYER.HEAD.q, .k or .v, as in 9.9.q; "
                    "an MLP, as in mlp3; or logits."
                )
            layer, head, kind, mlp = match.groups()
            if layer:
                at, kinds = check_index("layer", int(layer), config.layers), kind or QKV
                found |= {Input(at, k, h) for k in kinds for h in heads_named(config, head)}
            elif mlp:
                found.add(Input(check_index("layer", int(mlp), config.layers), "mlp"))
            else:
                found.add(self.logits)
        return sorted(found, key=self.number.__getitem__)


def names_in(text: str) -> list[str]:
    """With commas or spaces between them. `inspect why` writes an MLP as "mlp 3"."""
    return re.split(r"[,\s]+", re.sub(r"(?i)mlp +(?=\d)", "mlp", text).strip(", "))


def heads_named(config: Config, head: str) -> list[int]:
    if head == "*":
        return list(range(config.heads))
    return [check_index("head", int(head), config.heads)]
