"""The PyTorch peer for training: a classic GPT on nanoGPT's CPU recipe. Prints one JSON object.

With no options this is the baseline B: 4 layers, 4 heads, width 128, context 64, batch 12,
characters, AdamW, 2,000 steps. B is 2,000 times the median step.
"""

import argparse
import json
import math
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.ln1, self.ln2 = nn.LayerNorm(width, bias=bias), nn.LayerNorm(width, bias=bias)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias), nn.Linear(width, width, bias)
        self.up, self.down = nn.Linear(width, 4 * width, bias), nn.Linear(4 * width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.ln1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        rate = self.dropout.p * self.training
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(functional.gelu(self.up(self.ln2(x)))))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, options: argparse.Namespace, dropout: float = 0) -> None:
        super().__init__()
        width, layers = options.width, options.layers
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(options.context, width)
        self.blocks = nn.Sequential(
            nn.Dropout(dropout),
            *(Block(width, options.heads, options.bias, dropout) for _ in range(layers)),
        )
        self.norm = nn.LayerNorm(width, bias=options.bias)
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                writes_to_stream = name.endswith(("out.weight", "down.weight"))
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers if writes_to_stream else 1))

    def forward(self, windows: Tensor) -> Tensor:
        ids, targets = windows[:, :-1], windows[:, 1:]
        x = self.blocks(self.tokens(ids) + self.positions.weight[: ids.shape[1]])
        logits = self.norm(x) @ self.tokens.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def learning_rate(step: int, steps: int) -> float:
    """A hundred steps of warm-up, then a cosine from 1e-3 to 1e-4."""
    if step < 100:
        return 1e-3 * (step + 1) / 101
    return 1e-4 + 4.5e-4 * (1 + math.cos(math.pi * (step - 100) / (steps - 100)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    sizes = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12, "steps": 2000}
    for name, default in (sizes | {"vocab-size": 0}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for switch in ("bias", "bfloat16", "compile"):
        parser.add_argument(f"--{switch}", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    text = torch.frombuffer(bytearray(options.corpus.read_bytes()), dtype=torch.uint8)
    alphabet, ids = text.unique(return_inverse=True)
    cut, span = len(ids) * 9 // 10, options.context + 1
    train, held_out = ids[:cut].unfold(0, span, 1), ids[cut:].unfold(0, span, options.context)

    model = Gpt(options.vocab_size or len(alphabet), options)
    run = torch.compile(model) if options.compile else model
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    durations = []
    for step in range(options.steps):
        started = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, options.steps)
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
            loss = run(train[torch.randint(len(train), (options.batch,))])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        durations.append(time.perf_counter() - started)

    median = statistics.median(durations)
    report = {"B": 2000 * median, "tokens_per_second": options.batch * options.context / median}
    if options.steps == sizes["steps"]:
        with torch.no_grad():
            nats = sum(model(rows).item() * len(rows) for rows in held_out.split(64))
        report["bits_per_byte"] = nats / len(held_out) / math.log(2)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
