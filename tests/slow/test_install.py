import subprocess
import sys
import venv
from pathlib import Path

from helpers import ROOT, corpus_file


def test_the_wheel_runs_outside_the_checkout_with_no_pytorch():
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT], check=True)
    venv.create("fresh", with_pip=True)
    subprocess.run(["fresh/bin/pip", "install", "-q", *Path().glob("*.whl")], check=True)
    assert not list(Path("fresh").rglob("site-packages/torch"))
    for arguments in (
        ["attend", "sono andato a pesca", "-o", "a.html"],
        ["train", corpus_file(), "--steps", "5"],
        ["generate", ""],
    ):
        subprocess.run(["fresh/bin/gpt", *arguments], check=True, stdin=subprocess.DEVNULL)
    assert "pesca" in Path("a.html").read_text(encoding="utf-8")
