"""How the stages of a model's forward pass are joined: model/transformer.py as a diagram.

Lane 0 is the residual stream. Attention and the MLP hang from it, in lanes 1 to 3.
"""

from collections.abc import Callable
from dataclasses import replace

from gptcli.model.config import Config
from gptcli.views.architecture import activation_name
from gptcli.views.svg.diagram import Node, Region, Wire
from gptcli.views.svg.theme import TINTS, WASH


class Wiring:
    """Stages have the names that they have inside a layer."""

    def __init__(self, config: Config, layer: int | None = None) -> None:
        """Of one layer, or with the stages that any layer has."""
        layers = range(config.layers) if layer is None else [layer]
        self._rotates = any(map(config.rope_of, layers))
        self.nodes: list[Node] = []
        self.wires: list[Wire] = []
        self.regions: list[Region] = []
        self._config, self._step = config, 0

        embedded = self._embedding()
        first = self._step + 1
        self._add("resid_pre", "stream in", 0)
        self.wires.append(Wire(embedded, "resid_pre", main=True, dashed=config.layers > 1))
        self._add("resid_post", "stream out", 0, self._block())
        steps = range(first, self._step + 1)
        self.regions.append(Region("Residual stream", WASH, steps, range(1), (first + 3, 0)))
        self._output()

    def _add(self, name: str, label: str, lane: int, *sources: str, beside: bool = False) -> str:
        """In the next step, or `beside` the last stage."""
        self._step += not beside
        lanes = {node.name: node.lane for node in self.nodes}
        self.nodes.append(Node(name, self._step, lane, label))
        self.wires += [Wire(each, name, main=lane == lanes[each] == 0) for each in sources]
        return name

    def _embedding(self) -> str:
        self._add("ids", "tokens", 1, beside=True)
        x = self._add("embed", "embed", 0, "ids", beside=True)
        if self._config.positions in ("learned", "sinusoidal"):
            self._add("pos_embed", "position", 1, "ids")
            x = self._add("+position", "", 0, x, "pos_embed", beside=True)
        if self._config.embed_norm:
            x = self._add("ln_embed.normalized", "norm", 0, x)
        self.regions.append(Region("Input", TINTS[2], range(self._step + 1), range(3), (0, 2)))
        return x

    def _block(self) -> str:
        x, config = "resid_pre", self._config
        if config.post_norm:
            x = self._add("+attention", "", 0, x, self._attention(x), beside=True)
            x = self._add("ln1.normalized", "norm", 0, x)
            x = self._add("+mlp", "", 0, x, self._mlp(x), beside=True)
            return self._add("ln2.normalized", "norm", 0, x)
        if config.output_norm:
            x = self._add(
                "+attention", "", 0, x, self._normed("ln1", self._attention, x), beside=True
            )
            x = self._add("resid_mid", "stream", 0, x)
            return self._add("+mlp", "", 0, x, self._normed("ln2", self._mlp, x), beside=True)
        gathered = self._attention(self._add("ln1.normalized", "norm", 2, x, beside=True))
        if config.parallel:
            made = self._mlp(self._add("ln2.normalized", "norm", 2, x))
            total = self._add("+branches", "", 2, made)
            self.wires.append(Wire(gathered, total))
            return self._add("+mlp", "", 0, x, total, beside=True)
        x = self._add("+attention", "", 0, x, gathered, beside=True)
        x = self._add("resid_mid", "stream", 0, x)
        made = self._mlp(self._add("ln2.normalized", "norm", 2, x, beside=True))
        return self._add("+mlp", "", 0, x, made, beside=True)

    def _normed(self, norm: str, branch: Callable[[str], str], x: str) -> str:
        if self._config.input_norm:
            x = self._add(f"{norm}.normalized", "norm", 2, x, beside=True)
        made, region = branch(x), self.regions.pop()
        normed = self._add(f"{norm}_post.normalized", "norm", 2, made)
        first = region.steps.start + (not self._config.input_norm)
        self.regions.append(replace(region, steps=range(first, self._step + 1)))
        return normed

    def _attention(self, x: str) -> str:
        first = self._step
        q = self._add("attn.q", "query", 1, x)
        k = self._add("attn.k", "key", 2, x, beside=True)
        v = self._add("attn.v", "value", 3, x, beside=True)
        if self._rotates:
            q = self._add("attn.rot_q", "rotate", 1, q)
            k = self._add("attn.rot_k", "rotate", 2, k, beside=True)
        scores = self._add("attn.attn_scores", "q·k", 2, q, k)
        z = self._add("attn.z", "mix", 2, self._add("attn.pattern", "softmax", 2, scores), v)
        out = self._add("attn_out", "project", 3 if self._config.parallel else 2, z)
        steps = range(first, self._step + 1)
        self.regions.append(Region("Attention", TINTS[0], steps, range(1, 4), (self._step - 2, 1)))
        return out

    def _mlp(self, x: str) -> str:
        first, config = self._step, self._config
        widened = [self._add("mlp.pre", "widen", 2, x)]
        if config.gated:
            widened.append(self._add("mlp.pre_linear", "widen", 1, x, beside=True))
        activated = self._add("mlp.post", activation_name(config).split()[0], 2, *widened)
        out = self._add("mlp_out", "narrow", 2, activated)
        steps, lanes = range(first, self._step + 1), range(1, 3 if config.parallel else 4)
        self.regions.append(Region("MLP", TINTS[3], steps, lanes, (self._step - 1, 1)))
        return out

    def _output(self) -> None:
        config, x = self._config, "resid_post"
        if config.final_norm:
            self._add("ln_final.normalized", "norm", 0)
            self.wires.append(Wire(x, x := "ln_final.normalized", True, dashed=config.layers > 1))
        if config.predicts:
            logits = self._add("logits", "logits", 1, x, beside=config.final_norm)
            self._add("probabilities", "softmax", 2, logits, beside=True)
            last = self._step
            self.regions.append(
                Region("Output", TINTS[1], range(last, last + 1), range(4), (last, 3))
            )
