"""Busy cores, containers, forks, threads, and work that goes on for long."""

import gc
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import TINY, corpus_file, small_text, weights_of
from threadpoolctl import threadpool_info, threadpool_limits

import gptcli
from gptcli import cgroups, cores
from gptcli.engine.cpu import products, threads
from gptcli.training import plan


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(("taken", "free"), [(0, 8), (0.3, 8), (0.67, 7), (5.2, 3), (8, 1)])
def test_cores_that_others_use_are_left_to_them(monkeypatch, taken, free):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setattr(cores, "own_cores", lambda: set(range(8)))
    monkeypatch.setattr(cores, "_free", 0)
    monkeypatch.setattr(cores, "_last_look", (cores.time.monotonic() - 100, 0))
    monkeypatch.setattr(cores, "_seconds_of_others", lambda: 100 * taken)
    assert cores.free_cores() == free


def test_another_programs_time_is_counted():
    before = cores._seconds_of_others()
    python("import time\nwhile time.process_time() < 0.3: pass")
    assert cores._seconds_of_others() - before > 0.15


@pytest.mark.parametrize("large", [False, True])
def test_the_load_changes_no_weight(gpt, monkeypatch, large):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    if large:
        monkeypatch.setattr(plan, "LARGE", 0)
    monkeypatch.setattr(products, "_WORTH_SHARING", 0)
    for free in (1, 2):
        monkeypatch.setattr(threads, "free_cores", lambda free=free: free)
        flags = [*TINY, "--steps", 9, "--batch", 64, "--dropout", 0.1]
        assert gpt("train", corpus_file(), *flags, "-o", free).status == 0
    assert weights_of("1") == weights_of("2")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {
                "a/cpu.max": "150000 100000",
                "a/b/cpu.max": "max 100000",
                "a/b/memory.max": "4096",
                "memory.max": "max",
            },
        ),
        (
            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
            {
                "cpu/cpu.cfs_quota_us": "75000",
                "cpu/cpu.cfs_period_us": "50000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits(tmp_path, monkeypatch, membership, files):
    for name, contents in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents + "\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    assert (cgroups.core_caps(), cgroups.memory_caps()) == ([1.5], [4096])


def test_threads_that_score_together_leave_blas_as_it_was():
    model = gptcli.load("demo")
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        scores = list(pool.map(model.score, [small_text(n) for n in (30_000, 50_000) * 3]))
        assert all(library in threadpool_info() for library in before)
    assert len({score.loss for score in scores}) == 2


def test_generating_again_and_again_keeps_no_memory():
    model, sizes = gptcli.load("demo"), []
    tracemalloc.start()
    for _ in range(3):
        for _ in range(10):
            model.generate("il gatto", max_tokens=12, ignore_eos=True, seed=0)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 30_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_generates_too():
    python("""
import multiprocessing, gptcli
from gptcli.engine.cpu import kernels
kernels.free_cores = lambda: 2
model = gptcli.load("demo", quantize="int8")
def write(_):
    return model.generate("il gatto", seed=0, max_tokens=9).text
first = write(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(write, range(2)).get(100) == [first] * 2
""")


def test_float16_on_an_old_processor_with_nowhere_to_cache():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.save("w.npy", every[np.isfinite(every)].reshape(-1, 31))
    python(
        """
import numpy as np
from numba.core import caching
caching.CacheImpl._locator_classes = []
from gptcli.engine.cpu.products import matmul, pack
w = np.load("w.npy")
assert np.array_equal(matmul(np.eye(31, dtype="f"), pack(w).T), w.T)
""",
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        OMP_NUM_THREADS="1",
    )
