"""The HTML pages, driven in a real browser."""

import base64
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from helpers import SHAPES, saved_model, small_text
from playwright.sync_api import expect, sync_playwright

import gptcli

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH"),
    pytest.mark.filterwarnings("ignore::gptcli.errors.Note"),
]
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PROJECTOR = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "color_scheme": "dark"}
TEXT = "il gatto mangia il topo e il cane dorme sul divano di casa"
MESSY = "il re 人生の意味 </script><img src=x onerror=alert(1)> WWWWWWWW \x1b שלום"
WORDS = ["re", "regina", "uomo", "donna", "gatto", "cane", "pizza", "pasta", "<img src=x>"]

# What is wrong with the words of the figure that is on the screen.
FAULTS = """() => {
  const faults = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  if (document.images.length) faults.push("a text became an element");
  for (const svg of document.querySelectorAll("svg.gpt-figure")) {
    if (!svg.clientWidth) continue;
    const frame = svg.getBoundingClientRect(), level = [];
    const zoom = frame.width / svg.viewBox.baseVal.width;
    for (const text of svg.querySelectorAll("text")) {
      const box = text.getBoundingClientRect(), words = text.textContent;
      if (parseFloat(getComputedStyle(text).fontSize) * zoom < 11) faults.push(`${words} is tiny`);
      if (box.left < frame.left - 2 || box.right > frame.right + 2) faults.push(`${words} is cut`);
      if (text.hasAttribute("transform")) continue;
      for (const [other, name] of level) {
        const across = Math.min(box.right, other.right) - Math.max(box.left, other.left);
        const down = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
        if (across > 1 && down > 5) faults.push(`${words} covers ${name}`);
      }
      level.push([box, words]);
    }
  }
  return faults;
}"""

# A PNG's first pixel, and how many colours it has.
PIXELS = """async png => {
  const image = Object.assign(new Image(), {src: `data:image/png;base64,${png}`});
  await image.decode();
  const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
  pen.drawImage(image, 0, 0);
  const {data} = pen.getImageData(0, 0, image.width, image.height);
  return [[...data.slice(0, 4)], new Set(new Uint32Array(data.buffer)).size];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture(scope="module")
def model():
    return gptcli.load("demo")


@pytest.fixture
def visit(browser):
    """Opens a file. Any error in a script, or request to a network, fails the test."""
    pages, mishaps = [], []

    def open_page(name, screen=PROJECTOR, state=""):
        pages.append(page := browser.new_page(**screen))
        page.on("pageerror", mishaps.append)
        page.on("dialog", mishaps.append)
        page.on("console", lambda message: mishaps.append(message.text))
        page.on("request", lambda x: x.url.startswith("http") and mishaps.append(x.url))
        page.goto(f"{Path(name).absolute().as_uri()}#{state}")
        return drawn(page)

    yield open_page
    for page in pages:
        page.close()
    assert not mishaps


def drawn(page):
    page.wait_for_function("() => !document.querySelector('main[aria-busy=true]')")
    return page


def numbers(page, selector):
    texts = drawn(page).locator(selector).all_text_contents()
    return [float(x.replace("−", "-").strip("<%")) if x[-1] in "%0123456789" else 0 for x in texts]


def shown_weights(page):
    """In percent, from the tips of the text's tokens."""
    tips = drawn(page).eval_on_selector_all("#text .token", "all => all.map(x => x.title)")
    return [0 if "masked" in tip else float(tip.split()[1][:-1]) for tip in tips]


def picture(page, selector):
    return drawn(page).eval_on_selector(selector, "canvas => canvas.toDataURL()")


def middle(page, selector):
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def touch(page, *moves):
    """Each move is a list of the fingers' places."""
    session = page.context.new_cdp_session(page)
    kinds = ["touchStart", *["touchMove"] * (len(moves) - 1), "touchEnd"]
    for kind, fingers in zip(kinds, [*moves, []], strict=True):
        points = [{"x": x, "y": y} for x, y in fingers]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def pinch(page, selector):
    x, y = middle(page, selector)
    touch(page, *([(x - gap, y), (x + gap, y)] for gap in (20, 40, 60, 80)))
    page.wait_for_function("() => location.hash.includes('zoom=')")


def test_attention_shows_the_numbers_of_the_json(gpt, visit):
    weights = 100 * np.array(gpt("attend", TEXT, "--json").json["attention"])
    assert gpt("attend", TEXT, "-o", "page.html").status == 0
    page = visit("page.html")
    assert page.evaluate("document.documentElement.scrollHeight") <= 720
    assert page.locator(".thumbnail").count() == 12
    page.locator("#text .token").nth(4).click()
    assert shown_weights(page) == pytest.approx(weights[:, :, 4].mean((0, 1)), abs=0.06)
    page.select_option("#layer", "1")
    assert shown_weights(page) == pytest.approx(weights[1, :, 4].mean(0), abs=0.06)
    page.get_by_title("Head 2.3").click()
    assert shown_weights(page) == pytest.approx(weights[2, 3, 4], abs=0.06)
    page.select_option("#direction", "to")
    assert shown_weights(page) == pytest.approx(weights[2, 3, :, 4], abs=0.06)

    x, y = middle(page, "#matrix")
    page.mouse.move(x, y + 60)
    expect(page.locator("#readout")).to_contain_text("%")
    words = page.inner_text("#readout").split()
    query, key = int(words[0]), int(words[3])
    assert float(words[-1][:-1]) == pytest.approx(weights[2, 3, query, key], abs=0.06)


def test_attention_survives_back_and_reload(model, visit):
    model.attend(TEXT).save("page.html")
    page = visit("page.html")
    mean = picture(page, "#matrix")
    page.get_by_title("Head 1.2").click()
    page.locator("#text .token").nth(3).click()
    page.select_option("#view", "lines")
    page.mouse.move(0, 0)
    chosen = picture(page, "#matrix")

    page.reload()
    assert picture(page, "#matrix") == chosen != mean
    page.goto("about:blank")
    page.go_back()
    assert picture(page, "#matrix") == chosen
    assert [page.input_value(f"#{name}") for name in ("layer", "head")] == ["1", "2"]
    for _ in range(3):
        page.go_back()
    expect(page.locator("#shown")).to_have_text("Mean of all heads")
    assert picture(page, "#matrix") == mean and page.input_value("#layer") == "all"
    assert picture(visit("page.html", state="layer=99&token=x&zoom=-1"), "#matrix") == mean


def test_keys_pin_a_token_and_positions_count_the_sink(model, visit):
    model.attend(TEXT, no_sink=True).save("page.html")
    page = visit("page.html")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#focus")).to_have_text("2 “\u2068␣mangia\u2069”, pinned")
    assert sorted(numbers(page, "#strongest td:first-child")) == [1, 2]  # none that is masked
    page.keyboard.press("Escape")
    expect(page.locator("#focus")).not_to_contain_text("pinned")


def test_attention_over_500_tokens_by_touch(visit):
    long = gptcli.load("demo", rope_scale=4)
    result = long.attend(long.encode(small_text(6000))[:500])
    result.save("page.html")
    assert len(result.tokens) == 500 and Path("page.html").stat().st_size < 2_000_000
    page = visit("page.html", PHONE, "layer=2&head=1")
    page.locator("#text .token").nth(499).tap()
    assert shown_weights(page) == pytest.approx(100 * result.attention[2, 1, 499], abs=0.06)

    whole = picture(page, "#matrix")
    pinch(page, "#matrix")
    zoomed = picture(page, "#matrix")
    x, y = middle(page, "#matrix")
    touch(page, [(x, y)], [(x + 20, y - 20)], [(x + 40, y - 40)])
    assert len({whole, zoomed, picture(page, "#matrix")}) == 3
    page.touchscreen.tap(x, y)
    expect(page.locator("#focus")).not_to_contain_text("499")
    assert not page.evaluate(FAULTS)


@pytest.mark.parametrize("shape", ["gpt2", "llama3", "pythia", "bert"])
def test_every_stage_opens_to_the_real_numbers(visit, shape):
    model = gptcli.load(saved_model("m", SHAPES[shape]))
    model.trace("il gatto mangia", layer=1).save("page.html")
    real, head = model.activations("il gatto mangia"), model.config.heads - 1
    page = visit("page.html", state=f"head={head}")
    page.locator("#text .token").nth(1).click()
    assert not drawn(page).evaluate(FAULTS)
    for card in page.locator(".across [data-stage]").all():
        card.dispatch_event("click")
        stage = card.get_attribute("data-stage")
        values = real.get(stage, real.get(f"blocks.1.{stage}"))
        if stage == "attn.pattern":
            shown, expected = numbers(page, "#numbers td:nth-child(4)"), 100 * values[head, 1]
        elif stage == "attn.attn_scores":
            shown, expected = numbers(page, "#numbers td:nth-child(3)")[:2], values[head, 1, :2]
        elif stage in ("ids", "logits", "probabilities"):
            continue
        else:  # the last head has the last keys and values, if it shares them
            shown = numbers(page, "#numbers .shaded")
            expected = values[1, -1] if values.ndim == 3 else values[1]
        assert shown == pytest.approx(expected, abs=0.06 if "pattern" in stage else 0.0051), stage


@pytest.mark.parametrize("screen", [PROJECTOR, PHONE], ids=["projector", "phone"])
def test_the_sliders_give_the_table_of_inspect_next(gpt, visit, screen):
    assert gpt("inspect", "trace", "sono andato a", "-o", "page.html").status == 0
    page = visit("page.html", screen)
    page.keyboard.press("ArrowLeft")
    for temperature, top_k, top_p in [
        (1, 0, 1),
        (2.5, 0, 0.6),
        (1.5, 3, 1),
        (3, 7, 0.8),
        (0, 0, 1),
    ]:
        for name, value in {"temperature": temperature, "top_k": top_k, "top_p": top_p}.items():
            page.fill(f"#{name}", str(value))
        flags = ["--temperature", temperature, "--top-k", top_k, "--top-p", top_p, "--top", 8]
        table = gpt("inspect", "next", "sono andato", *flags, "--json").json["candidates"]
        expected = [100 * row["probability"] for row in table]
        assert numbers(page, "#candidates td:nth-child(3)") == pytest.approx(expected, abs=0.11)
    logits = [row["logit"] for row in table]
    assert numbers(page, "#candidates td:nth-child(2)") == pytest.approx(logits, abs=0.006)

    page.locator("[data-stage='mlp.post']:visible").press("Enter")
    page.reload()
    expect(page.locator("#stage-title")).to_be_in_viewport()
    expect(page.locator("#stage-title")).to_have_text("MLP: activate")
    assert page.input_value("#temperature") == "0"
    page.go_back()
    expect(page.locator("#stage-title")).to_have_text("Attention weights")


def test_the_map_moves_zooms_and_resets(model, visit):
    (result := model.map(WORDS)).save("page.html")
    page = visit("page.html", PHONE)
    assert page.locator("#clusters button").count() == len(set(result.clusters))
    seen = [picture(page, "#map")]
    x, y = middle(page, "#map")
    for act in (
        lambda: page.locator("#clusters button").first.tap(),
        lambda: touch(page, [(x, y)], [(x + 20, y)], [(x + 40, y)]),
        lambda: pinch(page, "#map"),
        lambda: page.keyboard.press("ArrowUp"),
        lambda: page.select_option("#view", "deep"),
        lambda: touch(page, [(x, y)], [(x + 20, y)], [(x + 40, y)]),
    ):
        act()
        is_new = (now := picture(page, "#map")) not in seen
        assert is_new, f"step {len(seen)} changed nothing"
        seen.append(now)
    page.select_option("#view", "flat")
    page.tap("#reset")
    assert picture(page, "#map") == seen[0]


@pytest.mark.parametrize("screen", [PROJECTOR, PHONE], ids=["projector", "phone"])
def test_no_words_overlap_or_leave_the_page(model, visit, screen):
    results = [
        *(call(MESSY) for call in (model.tokenize, model.merges, model.score, model.lens)),
        *(call(MESSY) for call in (model.attend, model.explain, model.trace, model.learn)),
        model.next(MESSY, temperature=[0.5, 2], top_k=3),
        model.generate(MESSY, max_tokens=3, probs=3, seed=0),
        model.why(MESSY, "."),
        model.patch(MESSY + " e a", MESSY + " e e", "."),
        model.find_heads(MESSY, to="re"),
        model.compare([MESSY, "il re", "la regina e il re"], word="re"),
        model.token_vectors(MESSY),
        model.search(MESSY, [MESSY, TEXT]),
        model.near("人生"),
        model.map([*WORDS, "人生の意味"]),
        *(call() for call in (model.summary, model.cost, model.positions, model.heads)),
        gptcli.compare_tokenizers(MESSY, [model, saved_model("m")]),
        gptcli.history("demo"),
        gptcli.drift([*WORDS, "人生の意味"], "demo"),
    ]
    results[0].save("first.html")
    page, faults = visit("first.html", screen), {}
    for result in results:
        for kind in ("html", "svg") if screen is PROJECTOR else ("html",):
            result.save(path := Path(f"{type(result).__name__}.{kind}").absolute())
            page.goto(path.as_uri())
            faults[path.name] = drawn(page).evaluate(FAULTS)
    assert not {name: found for name, found in faults.items() if found}


def test_a_page_saves_itself_as_a_picture_on_paper(model, visit):
    model.attend(MESSY).save("page.html")
    page = visit("page.html", PROJECTOR | {"color_scheme": "dark"})
    with page.expect_download() as saving:
        page.click("#save-png")
    saving.value.save_as("saved.png")
    assert struct.unpack(">I", Path("saved.png").read_bytes()[16:20]) == (2560,)
    corner, colours = page.evaluate(
        PIXELS, base64.b64encode(Path("saved.png").read_bytes()).decode()
    )
    assert corner == [0x14, 0x16, 0x1B, 255] and colours > 200

    (result := model.lens(TEXT)).save("page.html")
    result.save("lens.svg")
    with (page := visit("page.html")).expect_download() as saving:
        page.click("#save-svg")
    assert saving.value.path().read_text("utf-8") == Path("lens.svg").read_text("utf-8")


def test_several_results_share_a_notebook(model, visit):
    results = [model.attend(TEXT), model.attend(MESSY), model.trace(TEXT), model.lens(TEXT)]
    cells = (next(iter(result._repr_mimebundle_().values())) for result in results)
    Path("notebook.html").write_text(f"<meta charset=utf-8>{''.join(cells)}", encoding="utf-8")
    page = visit("notebook.html")
    first, second, _ = page.main_frame.child_frames
    steps = page.evaluate("history.length")
    first.get_by_title("Head 1.2").click()
    expect(first.locator("#shown")).to_have_text("Head 1.2")
    expect(second.locator("#shown")).to_have_text("Mean of all heads")
    assert page.evaluate("[history.length, document.images.length]") == [steps, 0]
    for frame in page.main_frame.child_frames:
        drawn(frame).wait_for_function("() => document.documentElement.scrollHeight <= innerHeight")
