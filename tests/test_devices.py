"""What needs no PyTorch: naming a device, and planning for a GPU. tests/parity has the rest."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from helpers import TINY, corpus_file

from gptcli.engine import devices
from gptcli.engine.devices import Device, Speed
from gptcli.model.parameters import count_parameters
from gptcli.training import plan as planning
from gptcli.training.budget import Budget
from gptcli.training.hardware import Hardware
from gptcli.training.presets import PRESETS
from gptcli.training.settings import TrainingSettings

LARGE_GPU, SMALL_GPU = Speed(7e14, 2.5e12, 2.5e-6), Speed(4e12, 2.5e11, 2.5e-6)


def planned(speed, size, seconds, ranks=1):
    class Gpu(Device):
        is_gpu = True

        def speed(self, precision):
            return speed

    hardware = Hardware(Gpu(), "bfloat16", ranks)
    corpus = SimpleNamespace(size=size, lines=False, documents=1, has_short_documents=False)
    data = SimpleNamespace(tokens=size // 4, distinct_tokens=size // 4, lines=0)
    settings = TrainingSettings(time=seconds, preset="default", seed=0)
    budget = Budget(hardware, settings, corpus, None, time.monotonic(), None)
    settings = planning.choose_shape(settings, corpus, budget.work)
    context = planning.choose_context(settings, data, budget.work, None)
    settings = planning.filled(settings, context=context)
    config = planning.architecture(settings, PRESETS["default"], settings.vocab_size)
    plan = budget.plan(settings, PRESETS["default"], config, data)
    return plan, hardware.seconds_for(plan)


def test_the_plan_grows_with_the_gpu_the_time_and_the_text():
    cases = [(SMALL_GPU, 600, 1), (LARGE_GPU, 600, 1), (LARGE_GPU, 3600, 1), (LARGE_GPU, 9000, 8)]
    sizes = []
    for speed, seconds, ranks in cases:
        plan, expected = planned(speed, 10**11, seconds, ranks)
        sizes.append(count_parameters(plan.config))
        assert expected == pytest.approx(seconds, rel=0.2)
        assert plan.steps > 1000 and plan.batch % ranks == 0
        assert 2 < plan.steps * plan.tokens_a_step / sizes[-1] < 60  # tokens a parameter
    assert sizes == sorted(set(sizes)) and sizes[-1] > 124e6 and plan.length == 1024
    assert count_parameters(planned(LARGE_GPU, 10**6, 600)[0].config) < 5e6


def test_without_a_time_a_gpu_run_takes_about_a_minute():
    assert 30 < planned(LARGE_GPU, 10**10, None)[1] < 75
    assert planned(LARGE_GPU, 10**6, None)[1] < 15


def test_a_device_is_named_by_flag_or_by_variable(gpt, monkeypatch):
    gpt("generate", "-m", "demo", "--device", "gpu").refused(2, "--device", "cuda:N")
    monkeypatch.setenv("GPT_DEVICE", "tpu")
    gpt("attend", "-m", "demo", "il re").refused(2, "$GPT_DEVICE")
    assert gpt("attend", "-m", "demo", "il re", "--device", "cpu").status == 0
    monkeypatch.setattr(devices, "find_spec", lambda _: None)
    gpt("train", corpus_file(), "--device", "cuda").refused(1, "gpu extra")


def test_the_core_never_imports_pytorch():
    script = f"""
import sys
from gptcli.cli.app import run
sys.modules["torch"] = None
assert run(["train", {corpus_file()!r}, *{TINY}, "--steps", "3"]) == 0
assert run(["generate", "il", "-n", "3"]) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdin=subprocess.DEVNULL)
