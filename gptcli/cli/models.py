"""The options that choose a model, and those that change it for one run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gptcli.errors import UsageError

if TYPE_CHECKING:
    from gptcli.checkpoint.loading import Model
    from gptcli.text.tokenizer import Tokenizer


def _complete(incomplete: str) -> list[str]:
    from gptcli.checkpoint.locate import local_names

    return [name for name in local_names() if name.startswith(incomplete)]


@dataclass
class Choice:
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            metavar="NAME",
            autocompletion=_complete,
            help="A folder, a Hugging Face id, or gpt2, distilgpt2, smollm2, minilm, demo. "
            "[default: the last one trained here]",
        ),
    ] = None

    def names(self) -> list[str]:
        from gptcli.checkpoint.locate import default_model

        return list(dict.fromkeys(self.model or [default_model()]))

    def name(self) -> str:
        if len(names := self.names()) > 1:
            raise UsageError("Only tokenize, inspect score and inspect training take several -m.")
        return names[0]


@dataclass
class Reading(Choice):
    bos: Annotated[bool, typer.Option("--bos", help="Add a start token.")] = False
    allow_special: Annotated[
        bool,
        typer.Option(
            "--allow-special", help="Read spellings such as <|endoftext|> as special tokens."
        ),
    ] = False

    def tokenizer(self, name: str) -> "Tokenizer":
        from gptcli.checkpoint.locate import locate
        from gptcli.checkpoint.vocabulary import read_tokenizer

        return self._configured(read_tokenizer(locate(name, weights=False)))

    def _configured(self, tokenizer: "Tokenizer") -> "Tokenizer":
        tokenizer.bos, tokenizer.allow_special = self.bos, self.allow_special
        return tokenizer


@dataclass
class Running(Reading):
    ablate: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADS", help="Zero these heads' outputs, as in 9.9,9.6."),
    ] = None
    steer: Annotated[
        str | None,
        typer.Option(metavar="SUM", help='Add a direction to the stream, as in "Love - Hate".'),
    ] = None
    steer_layer: Annotated[
        int | None,
        typer.Option(metavar="N", help="Add it before this layer. [default: the middle]"),
    ] = None
    steer_strength: Annotated[
        float | None, typer.Option(metavar="X", help="Multiply it by this. [default: 1]")
    ] = None
    rope_scale: Annotated[
        float | None, typer.Option(metavar="X", help="Stretch a RoPE model's context by this.")
    ] = None

    def load(self, name: str | None = None, *, resident: bool = False) -> "Model":
        """`resident` is for a model that will run many times."""
        from gptcli.analysis.edits import edited
        from gptcli.checkpoint.loading import load_model

        if self.steer is None and (self.steer_layer, self.steer_strength) != (None, None):
            raise UsageError("--steer-layer and --steer-strength need --steer.")
        model = load_model(name or self.name())
        self._configured(model.tokenizer)
        strength = 1.0 if self.steer_strength is None else self.steer_strength
        model = edited(
            model,
            ",".join(self.ablate or []),
            self.steer,
            self.steer_layer,
            strength,
            self.rope_scale,
        )
        return model.resident() if resident else model


Quantize = Annotated[
    Literal["int8"] | None, typer.Option(help="Round the weights to 8 bits: faster, and lossy.")
]
TopK = Annotated[int, typer.Option(metavar="K", help="Keep the K likeliest tokens; 0 is off.")]
TopP = Annotated[
    float, typer.Option(metavar="P", help="Keep the likeliest tokens until they hold P.")
]
MinP = Annotated[float, typer.Option(metavar="P", help="Drop tokens below P times the likeliest.")]
RepeatPenalty = Annotated[
    float, typer.Option(metavar="X", help="Above 1, discourage tokens already used.")
]
