"""The peer for fine-tuning: LoRA on SmolLM2 with peft, in a plain loop. Prints one JSON object.

Rank 16 on every matrix of the blocks, 8 conversations a step, and the loss on the answer alone.
"""

import argparse
import json
import math
import random
import statistics
import time
from pathlib import Path

import torch
from peers import SMOLLM2
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

RANK, BATCH, PASSES, LEARNING_RATE = 16, 8, 5, 1e-3
IGNORED = -100


def encoded(tokenizer: PreTrainedTokenizerFast, messages: list[dict]) -> tuple[Tensor, Tensor]:
    """Ids up to the token that ends the last answer, and the labels of that answer."""
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    ids = ids[: ids.index(tokenizer.eos_token_id, len(prompt)) + 1]
    return torch.tensor(ids), torch.tensor([IGNORED] * len(prompt) + ids[len(prompt) :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("precision", choices=["float32", "bfloat16"])
    parser.add_argument("--steps", type=int, help=f"[default: {PASSES} passes]")
    parser.add_argument("--output", help="a folder for the adapter")
    options = parser.parse_args()

    # AutoTokenizer would lose SmolLM2's rule for digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMOLLM2)
    lines = options.conversations.read_text(encoding="utf-8").splitlines()
    rows = [encoded(tokenizer, json.loads(line)["messages"]) for line in lines]
    steps, choice = options.steps or PASSES * len(rows) // BATCH, random.Random(0)
    passes = range(math.ceil(steps * BATCH / len(rows)))
    order = [row for _ in passes for row in choice.sample(rows, len(rows))]

    torch.manual_seed(0)
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=options.precision),
        LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
    ).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    durations = []
    for step in range(steps):
        started = time.perf_counter()
        ids, labels = zip(*order[step * BATCH : (step + 1) * BATCH], strict=True)
        # Padding comes last, where no real token sees it, so there is no need of a mask.
        ids, labels = pad_sequence(ids, True), pad_sequence(labels, True, IGNORED)
        with torch.autocast("cpu", torch.bfloat16, enabled=options.precision == "bfloat16"):
            loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        durations.append(time.perf_counter() - started)

    if options.output:
        model.save_pretrained(options.output)
    tokens = BATCH * statistics.fmean(len(ids) for ids, _ in rows)
    print(json.dumps({"step_seconds": statistics.median(durations), "step_tokens": tokens}))


if __name__ == "__main__":
    main()
