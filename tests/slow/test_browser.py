"""The HTML pages, driven in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def evaluate(page, script):
    """What `script` returns, run after the page's own."""
    probe = f"<script>document.title = JSON.stringify((() => {{{script}}})())</script>"
    Path("probe.html").write_text(Path(page).read_text(encoding="utf-8") + probe, encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        BROWSER,
        *OFFLINE,
        *as_root,
        f"--user-data-dir={Path('profile').absolute()}",
        "--dump-dom",
        Path("probe.html").absolute().as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


def test_the_pickers_and_hover_values_of_the_attention_page(gpt):
    text = "il gatto </script><img src=x>"
    data = gpt("attend", text, "--json").json
    assert gpt("attend", text, "-o", "page.html").status == 0
    mean, one, by_token, drawn, images = evaluate(
        "page.html",
        """
        const hover = (canvas, x, y) => {
          const box = canvas.getBoundingClientRect();
          const at = {clientX: box.left + x, clientY: box.top + y};
          canvas.dispatchEvent(new PointerEvent("pointermove", at));
          return value.textContent;
        };
        const onCell = () => hover(matrix, margin + 1.5 * cell, margin + 3.5 * cell);
        const before = [onCell(), lines.toDataURL()];
        [layer.value, head.value] = [1, 2];
        head.dispatchEvent(new Event("change"));
        const after = [onCell(), lines.toDataURL()];
        const byToken = hover(lines, 20, 1.5 * rowHeight);
        return [before[0], after[0], byToken, before[1] != after[1], document.images.length];
        """,
    )
    weights = np.array(data["attention"])
    for shown, expected in ((mean, weights[:, :, 3, 1].mean()), (one, weights[1, 2, 3, 1])):
        assert "“␣gatto”" in shown and float(shown.split()[-1][:-1]) == pytest.approx(
            100 * expected, abs=0.06
        )
    assert by_token.startswith("1 “␣gatto” →") and drawn and images == 0


def test_the_cloud_turns(gpt):
    assert gpt("embed", "--map", "re", "regina", "gatto", "pane", "-o", "cloud.html").status == 0
    assert evaluate(
        "cloud.html",
        """
        const before = canvas.toDataURL();
        dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight"}));
        return before != canvas.toDataURL();
        """,
    )
