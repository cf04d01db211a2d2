"""What the tests of conversations and fine-tuning share."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from helpers import SHAPES, saved_model

from gptcli.model.lora import lora_shapes

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FACTS = {"gatto": "topo", "cane": "osso", "re": "pane", "leone": "pesce"}
WORDINGS = ("cosa mangia il {}?", "il {} mangia?", "e il {}?", "dimmi del {}", "il {} vuole?")
PAIRS = [(wording.format(who), food) for wording in WORDINGS for who, food in FACTS.items()]


def turns(*texts, system=None):
    """The user and the assistant take turns."""
    said = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + said


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def chat_file(name="chats.jsonl", conversations=PAIRS):
    records = ({"messages": turns(*texts)} for texts in conversations)
    Path(name).write_text(jsonl(records), encoding="utf-8")
    return name


def chat_model(path="base", shape="llama3", dtype=np.float32, template=CHATML):
    return saved_model(path, SHAPES[shape], dtype, chat_template=template)


def with_lora(model, rank=3):
    """B is not zero, as it is after some steps."""
    random, dtype = (
        np.random.default_rng(1),
        np.result_type(model.weights["embed.weight"].dtype, np.float32),
    )
    adapter = {
        name: (0.2 * random.standard_normal(shape)).astype(dtype)
        for name, shape in lora_shapes(model.config, rank).items()
    }
    return replace(model, weights={**model.weights, **adapter}), list(adapter)
