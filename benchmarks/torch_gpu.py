"""The PyTorch peers on a GPU, in bfloat16 with fused AdamW. Each prints one JSON object."""

import math
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from measure import serve
from torch import Tensor, nn
from torch_training import Gpt, learning_rate


def stepper(model: Gpt, mode: str) -> Callable[[Tensor, float], Tensor]:
    torch.set_float32_matmul_precision("high")
    run = torch.compile(model) if mode == "compiled" else model
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def step(rows: Tensor, rate: float) -> Tensor:
        for group in optimizer.param_groups:
            group["lr"] = rate
        with torch.autocast("cuda", torch.bfloat16):
            loss = run(rows)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def to_quality(corpus: str, target: str, mode: str) -> dict[str, float]:
    """nanoGPT's recipe for Shakespeare on a GPU. It stops at the target, or when past its best."""
    torch.manual_seed(1337)
    text = torch.frombuffer(bytearray(Path(corpus).read_bytes()), dtype=torch.uint8)
    alphabet, ids = text.cuda().unique(return_inverse=True)
    cut = len(ids) * 9 // 10
    train, held_out = ids[:cut].unfold(0, 257, 1), ids[cut:].unfold(0, 257, 256)
    shape = Namespace(layers=6, heads=6, width=384, context=256, bias=False)
    step = stepper(model := Gpt(len(alphabet), shape, dropout=0.2).cuda(), mode)
    best = {"bits_per_byte": math.inf, "steps": 0}
    for done in range(1, 5001):
        step(train[torch.randint(len(train), (64,), device="cuda")], learning_rate(done - 1, 5000))
        if done % 50 == 0:
            with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
                bits = model.eval()(held_out).item() / math.log(2)
            model.train()
            if bits < best["bits_per_byte"]:
                best = {"bits_per_byte": bits, "steps": done, "clock": time.time()}
            if bits <= float(target) or done > best["steps"] + 500:
                break
    return best


def steps(batch: str) -> dict[str, float]:
    """GPT-2's shape, compiled. The host is never made to wait inside a stretch of ten steps."""
    shape = Namespace(layers=12, heads=12, width=768, context=1024, bias=True)
    step = stepper(Gpt(50_304, shape).cuda(), "compiled")
    rows, durations = torch.randint(50_304, (int(batch), 1025), device="cuda"), []
    for _ in range(6):
        started = time.perf_counter()
        [step(rows, 1e-4) for _ in range(10)][-1].item()
        durations.append((time.perf_counter() - started) / 10)
    return {"tokens_per_second": int(batch) * 1024 / statistics.median(durations)}


if __name__ == "__main__":
    serve({"to_quality": to_quality, "steps": steps})
