"""The jobs that are timed inside a process, through the Python API."""

import asyncio
import json
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from measure import median_seconds, serve

import gptcli
from gptcli.engine.cpu.products import matmul, pack


def limits() -> dict[str, float]:
    """What this machine can do at best: GFLOP/s in float32, and GB/s read from memory."""
    square, tall = np.ones((2048, 2048), np.float32), np.ones((2**17, 1024), np.float32)
    packed = pack(tall)
    reading = min(
        median_seconds(lambda: matmul(tall[:1], packed.T), 9),
        median_seconds(lambda: tall @ tall[0], 9),
    )
    return {
        "gflops": 2 * 2048**3 / 1e9 / median_seconds(lambda: square @ square, 9),
        "bandwidth": tall.nbytes / 1e9 / reading,
    }


def steps(corpus: str, settings: str) -> dict[str, float]:
    """The median step, which is how the peers are timed too."""
    ends = []
    gptcli.train(
        corpus,
        "steps",
        overwrite=True,
        progress=lambda _: ends.append(time.perf_counter()),
        **json.loads(settings),
    )
    return {"step_seconds": statistics.median(np.diff(ends))}


def speeds(kind: str) -> dict[str, float]:
    model = gptcli.load("smollm2", quantize="int8" if kind == "int8" else None)
    short = _prompt(model, 8)
    decoding = [
        model.generate(short, max_tokens=129, temperature=0, ignore_eos=True) for _ in range(5)
    ]
    samples = median_seconds(
        lambda: model.generate_many([short], samples=8, max_tokens=32, ignore_eos=True)
    )
    return {
        "decode": statistics.median(sample.tokens_per_second for sample in decoding),
        "prefill": _prefill_rate(model),
        "samples": 8 * 32 / samples,
    }


def prefill(precision: str) -> dict[str, float]:
    return {"prefill": _prefill_rate(gptcli.load("smollm2", precision=precision))}


def _prefill_rate(model: gptcli.GPT) -> float:
    prompt = _prompt(model, 512)
    return 512 / median_seconds(lambda: model.generate(prompt, max_tokens=1))


def _prompt(model: gptcli.GPT, tokens: int) -> str:
    return model.decode(model.encode(Path("prompt.txt").read_text(encoding="utf-8"))[:tokens])


def embed_lines(path: str, precision: str) -> float:
    model = gptcli.load("minilm", precision=precision)
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    model.embed(lines[:32])
    started = time.perf_counter()
    model.embed(lines)
    return len(lines) / (time.perf_counter() - started)


def patch_heads(clean: str, corrupt: str) -> float:
    model = gptcli.load("gpt2")
    return median_seconds(lambda: model.patch(clean, corrupt, " Mary", " John", by="head"), 1)


def explore(text: str) -> dict[str, float]:
    """Seconds from an action until its panels are drawn again."""
    from gptcli.explore.app import Explorer

    async def run() -> dict[str, float]:
        app = Explorer(gptcli.load("gpt2"), text, seed=0)
        async with app.run_test(size=(80, 24)) as pilot:
            await pilot.pause()
            await app.workers.wait_for_complete()

            async def seconds(action: str) -> float:
                started, painted = time.perf_counter(), asyncio.Event()
                await app.run_action(action)
                await app.workers.wait_for_complete()
                app.call_after_refresh(painted.set)
                await painted.wait()
                return time.perf_counter() - started

            actions = {
                "temperature": "turn('temperature', 1)",
                "head": "turn('head', 1)",
                "token": "sample",
            }
            return {
                name: statistics.median([await seconds(a) for _ in range(7)])
                for name, a in actions.items()
            }

    return asyncio.run(run())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve(globals())
