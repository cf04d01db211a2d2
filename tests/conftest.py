import io
import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings
from threadpoolctl import threadpool_limits

from gptcli.checkpoint.loading import load_model
from gptcli.cli import app

settings.register_profile(
    "quick",
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    database=None,
    max_examples=40,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def objects(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def refused(self, status, *words):
        """One line that names the cause, and nothing on stdout."""
        (error,) = [line for line in self.err.split("\n") if line.startswith("Error: ")]
        assert (self.status, self.out) == (status, ""), error
        for word in words:
            assert word in error


@pytest.fixture(scope="session", autouse=True)
def steady_last_digits():
    """BLAS gets as many threads as are free, and their number moves a sum's rounding."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    """Each test has an empty directory, and none of the developer's settings."""
    monkeypatch.chdir(tmp_path)
    for name in ("GPT_MODEL", "GPT_DEVICE", "FORCE_COLOR", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def gpt(monkeypatch):
    """Run the command line in this process. `columns` asks for the terminal drawing."""

    def run(*arguments, stdin=b"", columns=None):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        streams = [io.TextIOWrapper(io.BytesIO(b), encoding="utf-8") for b in (data, b"", b"")]
        with monkeypatch.context() as patch:
            for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
                patch.setattr(sys, name, stream)
            if columns:
                patch.setenv("FORCE_COLOR", "1")
                patch.setenv("COLUMNS", str(columns))
            status = app.run([str(argument) for argument in arguments])
        out, err = (stream.detach().getvalue().decode() for stream in streams[1:])
        return Result(status, out, err)

    return run


@pytest.fixture(scope="session")
def demo():
    return load_model("demo").resident()
