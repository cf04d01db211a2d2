"""The calls that find what causes a prediction, for one prompt or as a mean over many."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from gptcli.api.arguments import Count, Index, checked
from gptcli.api.inputs import Text, Texts, one_or_many
from gptcli.api.loaded import Loaded
from gptcli.errors import UsageError
lazy from gptcli.analysis.attribution import Attribution, attribute, attribute_pairs
lazy from gptcli.analysis.circuit import Circuit, find_circuit
lazy from gptcli.analysis.masked_attribution import attribute_masked
lazy from gptcli.analysis.pairs import Pairs, Prompt
lazy from gptcli.analysis.patching import Patching, patch
lazy from gptcli.api.pair_files import prompts_of, source_name

Target = str | Index  # a token's spelling, or its id
PairSource = str | os.PathLike[str] | Iterable[Any] | None  # a file of records, or dicts
Progress = Callable[[float], object] | None  # gets the share of the work that is done
MOST_STEPS = 100


class Causes(Loaded):
    @one_or_many
    def why(
        self,
        text: Texts = "",
        target: Target | None = None,
        versus: Target | None = None,
        *,
        pairs: PairSource = None,
        method: Literal["occlusion", "integrated-gradients"] = "occlusion",
        measure: Count = 10,
        seed: Index = 0,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> list[Attribution]:
        """`method` is for the input tokens. Occlusion measures at least `measure` of them."""
        if pairs is not None:
            if method != "occlusion":
                raise UsageError("--method is for the tokens of one text, so not for --pairs.")
            many = self._pairs([text], target, versus, pairs, encoding, progress)
            return [attribute_pairs(self._ready(2), many)]
        model = self._ready(len(texts := self._strings(text)))
        named = _required(target)
        explain = attribute_masked if self.config.mlm_head else attribute
        return [explain(model, one, named, versus, method, measure, seed) for one in texts]

    @checked
    def patch(
        self,
        clean: Text = "",
        corrupt: Text = "",
        target: Target | None = None,
        versus: Target | None = None,
        *,
        pairs: PairSource = None,
        by: Literal["position", "head", "q", "k", "v", "mlp"] | None = None,
        to: str | Sequence[str] | None = None,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> Patching:
        """With `to`, only the direct way into those inputs. `by` is then head, else position."""
        inputs = to if to is None or isinstance(to, str) else ",".join(to) or None
        many = self._pairs([clean, corrupt], target, versus, pairs, encoding, progress)
        return patch(self._ready(2), many, by or ("position" if inputs is None else "head"), inputs)

    @checked
    def circuit(
        self,
        clean: Text = "",
        corrupt: Text = "",
        target: Target | None = None,
        versus: Target | None = None,
        *,
        pairs: PairSource = None,
        edges: Index | Sequence[Index] = (),
        steps: Count = 5,
        encoding: str | None = None,
        progress: Progress = None,
    ) -> Circuit:
        """The strongest `edges`. Of several numbers, each is tested and the largest is kept."""
        if steps > MOST_STEPS:
            raise UsageError(f"--steps can be at most {MOST_STEPS}.")
        many = self._pairs([clean, corrupt], target, versus, pairs, encoding, progress)
        sizes = edges if isinstance(edges, Sequence) else [edges]
        return find_circuit(self._ready(2), many, sizes, steps)

    def _pairs(
        self,
        texts: Sequence[Any],
        target: Target | None,
        versus: Target | None,
        pairs: PairSource,
        encoding: str | None,
        progress: Progress,
    ) -> Pairs:
        if pairs is None:
            if not all(texts):
                raise UsageError("This needs a clean text and a corrupt one, or --pairs.")
            clean, corrupt = self._strings(texts)
            prompt = Prompt(clean, corrupt, _required(target), versus)
            return Pairs(self._checkpoint, lambda: [prompt], progress=progress)
        if any(text != "" for text in texts) or (target, versus) != (None, None):
            raise UsageError("--pairs takes the place of the texts, --target and --versus.")
        prompts = prompts_of(
            pairs, encoding, lambda text: self._strings([text])[0], corrupt=len(texts) > 1
        )
        return Pairs(self._checkpoint, prompts, source_name(pairs), progress)


def _required(target: Target | None) -> Target:
    if target is None:
        raise UsageError("Name the next token with --target, or give --pairs.")
    return target
