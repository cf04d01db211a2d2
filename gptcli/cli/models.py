"""The options that choose a model, and those that change it for one run."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

import gptcli
from gptcli.cli.bars import progress_bar
from gptcli.errors import UsageError
lazy from gptcli import GPT, Vocabulary
lazy from gptcli.api.vocabulary import local_models


def _complete(incomplete: str) -> list[str]:
    return [name for name in local_models() if name.startswith(incomplete)]


Device = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="cpu, cuda, cuda:N, mps or torch-cpu. [default: $GPT_DEVICE, or cpu]"
    ),
]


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

    def names(self) -> list[str | None]:
        """None stands for the default model."""
        return list(dict.fromkeys(self.model)) if self.model else [None]

    def name(self) -> str | None:
        if len(names := self.names()) > 1:
            raise UsageError(
                "Only generate, tokenize, inspect score and inspect training take several -m."
            )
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
    chat: Annotated[
        bool, typer.Option("--chat", help="The text is a user's turn, inside the chat template.")
    ] = False

    def tokenizers(self) -> list[Vocabulary]:
        options = {"bos": self.bos, "allow_special": self.allow_special, "chat": self.chat}
        return [gptcli.load_tokenizer(name, **options) for name in self.names()]


@dataclass
class Running(Reading):
    ablate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PARTS", help="Zero these heads, MLPs or neurons, as in 9.9,8.*,mlp0,mlp3.1204."
        ),
    ] = None
    ablate_with: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Give them their mean over this file's texts instead."),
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
    precision: Annotated[
        Literal["float32", "bfloat16"],
        typer.Option(help="Of matrix products. bfloat16 is faster on some processors, and lossy."),
    ] = "float32"
    device: Device = None

    def load(self, name: str | None = None, quantize: Literal["int8"] | None = None) -> GPT:
        options = {key: value for key, value in vars(self).items() if key != "model"}
        with progress_bar("taking the means", None) if self.ablate_with else nullcontext():
            return gptcli.load(name or self.name(), quantize=quantize, **options)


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
