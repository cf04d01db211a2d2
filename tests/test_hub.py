"""Downloads, against a stand-in for the hub on this machine."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from chats import chat_file
from helpers import SHAPES, process, saved_model


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        files = {file.name: file.read_bytes() for file in self.served().iterdir()}
        if "/gated/" in self.path:
            return self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        if "/missing/" in self.path:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        if self.path.startswith("/api/"):
            listing = {"id": "someone/tiny", "siblings": [{"rfilename": name} for name in files]}
            return self.answer(200, json.dumps(listing).encode(), {})
        if (data := files.get(self.path.split("/")[-1])) is None:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        if self.server.failing and self.path.endswith(".safetensors"):
            return self.answer(403, b"", {})
        return self.answer(
            200, data, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(data).hexdigest()}
        )

    do_HEAD = do_GET

    def served(self):
        return self.server.adapter if "/tuned/" in self.path else self.server.folder

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.requests, server.failing = saved_model("served").absolute(), [], False
    (server.folder / "pytorch_model.bin").write_text("never fetched")
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    for name in [
        name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(Path("cache").absolute()))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    yield server
    server.shutdown()
    server.server_close()


def error_of(*arguments):
    done = process(*arguments, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    assert process("tokenize", "il gatto", "-m", "someone/tiny").returncode == 0
    assert not any(path.endswith(".safetensors") for path in hub.requests)
    hub.failing = True
    assert "403" in error_of("attend", "il gatto", "-m", "someone/tiny")
    hub.failing = False
    first = process("attend", "il gatto", "-m", "someone/tiny")
    assert first.returncode == 0 and not any(path.endswith(".bin") for path in hub.requests)
    hub.requests.clear()
    assert process("attend", "il gatto", "-m", "someone/tiny").stdout == first.stdout
    assert hub.requests == []


def test_a_chat_template_that_another_program_left_out_is_fetched(hub):
    (hub.folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert process("attend", "il gatto", "-m", "someone/tiny").returncode == 0
    next(Path("cache").rglob("chat_template.jinja")).unlink()
    assert process("generate", "--chat", "ciao", "-n", 1, "-m", "someone/tiny").returncode == 0


@pytest.mark.parametrize("shape", ["bert", "qwen3"])
def test_pooling_files_that_another_program_left_out_are_fetched(hub, monkeypatch, shape):
    hub.folder = saved_model("sentences", SHAPES[shape])
    (hub.folder / "modules.json").write_text('[{"type": "Dense"}]')
    assert process("attend", "il gatto", "-m", "someone/tiny").returncode == 0
    next(Path("cache").rglob("modules.json")).unlink()
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        assert "how it pools" in error_of("embed", "il gatto", "-m", "someone/tiny")
    assert "Dense" in error_of("embed", "il gatto", "-m", "someone/tiny")


@pytest.mark.parametrize("beside", [[], ["config.json", "model.safetensors"]])
def test_an_adapter_brings_its_base_model(hub, beside):
    """Some people upload the merged model too, and the adapter must not be added to that."""
    flags = ["--from", "someone/tiny", "--lora", 2, "--steps", 5, "--lr", 0.02, "-o", "m"]
    assert process("train", chat_file(), *flags).returncode == 0
    hub.adapter = Path("m/adapter").absolute()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (hub.adapter / name).unlink()
    for name in beside:
        shutil.copy(Path("m", name), hub.adapter)
    shutil.rmtree("cache")

    def loss(model):
        done = process("inspect", "score", "il gatto mangia", "-m", model, "--json")
        return json.loads(done.stdout)["loss"]

    first = loss("someone/tuned")
    assert first == pytest.approx(loss("m"), abs=1e-5)
    hub.requests.clear()
    assert loss("someone/tuned") == first and hub.requests == []


def test_failures_are_told_apart(hub):
    assert "is gated" in error_of("inspect", "-m", "someone/gated")
    assert "Check the spelling" in error_of("inspect", "-m", "someone/missing")
    (hub.folder / "model.safetensors").unlink()
    assert "pickled" in error_of("inspect", "-m", "someone/tiny")
    hub.shutdown()
    hub.server_close()
    assert "offline" in error_of("inspect", "-m", "someone/tiny")
