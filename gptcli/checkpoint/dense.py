"""A sentence model's Dense step: one more learned layer, on the pooled vector."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.tensors import WEIGHTS, open_tensors, refuse_pickle
from gptcli.engine.ops import linear, sigmoid, widened
from gptcli.errors import GptError
from gptcli.model.activations import gelu, relu, silu
lazy from gptcli.checkpoint.hub import add_files

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # by the name of PyTorch's class
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "ReLU": relu,
    "GELU": gelu,
    "SiLU": silu,
}


@dataclass(frozen=True, eq=False)
class Dense:
    weight: Array  # [out, in]
    bias: Array | None
    activation: str
    residual: Array | None  # [out, in]: carries the input past the layer

    def __call__(self, x: Array) -> Array:
        """[texts, in] → [texts, out]."""
        if x.shape[-1] != self.weight.shape[1]:
            raise GptError(
                f"This sentence model's Dense step takes {self.weight.shape[1]} numbers, "
                f"but the step before it gives {x.shape[-1]}."
            )
        with np.errstate(over="ignore"):
            y = _ACTIVATIONS[self.activation](linear(x, self.weight, self.bias))
        return y if self.residual is None else y + linear(x, self.residual, None)


def read_dense(folder: Folder, path: object) -> Dense:
    """`path` is the step's folder, as modules.json names it."""
    if not (isinstance(path, str) and re.fullmatch(r"\w[\w.-]*", path)):
        raise GptError(f"modules.json puts a Dense step in {path!r}, which is not a folder's name.")
    config, weights = f"{path}/config.json", f"{path}/{WEIGHTS}"
    if not (folder.has(config) and folder.has(weights)):
        add_files(folder, (config, weights))
    if not folder.has(weights):
        refuse_pickle(str(folder.path / path), [f.name for f in (folder.path / path).glob("*")])
    folder.checked(config)
    settings = folder.json(config)
    activation = str(settings.get("activation_function", "torch.nn.Tanh"))
    if not activation.startswith("torch.") or activation.split(".")[-1] not in _ACTIVATIONS:
        raise GptError(f"{config} names the activation {activation}, which is not supported.")
    for key in ("module_input_name", "module_output_name"):
        if settings.get(key) not in (None, "sentence_embedding"):
            raise GptError(f"{config} sets {key} to {settings[key]}, which is not supported.")

    shape = settings.get("out_features"), settings.get("in_features")
    has_residual = bool(settings.get("use_residual"))
    shapes: dict[str, tuple[object, ...]] = {"linear.weight": shape}
    if settings.get("bias", True):
        shapes["linear.bias"] = shape[:1]
    if has_residual and shape[0] != shape[1]:
        shapes["residual.weight"] = shape
    stored = open_tensors(folder.checked(weights))
    if {name: tensor.shape for name, tensor in stored.items()} != shapes:
        raise GptError(f"{folder.file(weights)} does not hold the tensors that {config} describes.")
    arrays = {name: np.array(widened(tensor.array())) for name, tensor in stored.items()}
    weight, residual = arrays["linear.weight"], arrays.get("residual.weight")
    if has_residual and residual is None:
        residual = np.eye(len(weight), dtype=np.float32)
    return Dense(weight, arrays.get("linear.bias"), activation.split(".")[-1], residual)
