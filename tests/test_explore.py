import asyncio
import re
import threading

import pytest
from helpers import SHAPES, saved_model

import gptcli
from gptcli.analysis import session
from gptcli.explore.app import Explorer

TEXT = "il gatto mangia il"


@pytest.fixture
def demo():
    return gptcli.load("demo")


def explore(model, script, text=TEXT, size=(80, 24)):
    async def run():
        app = Explorer(model, text, seed=0)
        async with app.run_test(size=size) as pilot:

            async def press(*keys):
                await pilot.press(*keys)
                await pilot.pause()
                await app.workers.wait_for_complete()
                await pilot.pause()

            await press()
            await script(app, press, pilot)

    asyncio.run(run())


def shown(app, name):
    return str(app.query_one(f"#{name}").content)


def table(app):
    return [(each.id, pytest.approx(each.probability, abs=1e-4)) for each in app.table.candidates]


def commands_table(gpt, app, text, *flags):
    rows = gpt("inspect", "next", text, "--top", len(app.table.candidates), "--json", *flags).json[
        "candidates"
    ]
    return [(row["id"], row["probability"]) for row in rows]


def test_controls_give_the_commands_results_without_running_the_model(demo, gpt, monkeypatch):
    async def script(app, press, pilot):
        assert commands_table(gpt, app, TEXT) == table(app)
        monkeypatch.setattr(session, "forward", None)
        await press(*"TTTTkkkkp", "L", "H", "H", "left")
        assert commands_table(
            gpt, app, TEXT, "--temperature", 3, "--top-k", 10, "--top-p", 0.99
        ) == table(app)
        row = gpt("attend", TEXT, "--head", "1.2", "--position", 3, "--json").json
        assert "Head 1.2" in shown(app, "map")
        assert f"{row['dot_products'][2]:.2f}" in shown(
            app, "sums"
        ) and f"{row['weights'][2]:.1%}" in shown(app, "sums")

    explore(demo, script)


def test_picking_sampling_and_undoing(demo, gpt):
    async def script(app, press, pilot):
        second = app.table.candidates[1].token
        await press("2")
        assert app.query_one("Input").value == TEXT + second
        assert commands_table(gpt, app, TEXT + second) == table(app)
        await press("space", "space", "space")
        assert len(app.snapshot.ids) == 8 and shown(app, "map").count("\n") == 10
        await press(*"uuuuu")
        assert app.query_one("Input").value == TEXT and commands_table(gpt, app, TEXT) == table(app)

    explore(demo, script)


def test_switching_a_head_off(demo, gpt):
    async def script(app, press, pilot):
        await press("L", "x")
        assert commands_table(gpt, app, TEXT, "--ablate", "1.0") == table(
            app
        ) and "1.0 off" in shown(app, "next")
        await press("x")
        assert commands_table(gpt, app, TEXT) == table(app)

    explore(demo, script)


def test_typing_and_the_mouse(demo, gpt):
    async def script(app, press, pilot):
        await press(*"la regina [q]", *["backspace"] * 4, "enter")
        assert commands_table(gpt, app, "la regina") == table(app)
        row = [text.split()[:1] for text in shown(app, "map").split("\n")].index(["1"])
        await pilot.click("#map", offset=(14, row))
        assert (app.controls.query, app.controls.key) == (1, 0)
        await pilot.click("#dials", offset=(10, 0))
        assert app.controls.layer == 1
        await pilot.click("#next", offset=(4, 1))
        await press()
        assert len(app.snapshot.ids) == 3
        app.query_one("Input").value = "la " * 500
        await press()
        assert "context" in shown(app, "tokens")

    explore(demo, script, text="")


def test_keys_answer_while_the_model_is_busy(demo, monkeypatch):
    released, real = threading.Event(), session.forward

    async def script(app, press, pilot):
        monkeypatch.setattr(session, "forward", lambda *a, **k: released.wait(30) and real(*a, **k))
        await pilot.press("space", "T")
        assert "1.2" in shown(app, "dials") and len(app.snapshot.ids) == 4
        released.set()
        await press()
        assert len(app.snapshot.ids) == 5

    explore(demo, script)


@pytest.mark.parametrize("size", [(40, 10), (80, 24), (200, 60)])
@pytest.mark.parametrize("shape", ["bert", "qwen2"])
def test_other_models_and_sizes(shape, size):
    async def script(app, press, pilot):
        await press("space", "1", "x", "up", "h", "l", "u")
        assert "Head 1.3" in shown(app, "map") or size[0] < 80
        assert app.snapshot.off == {(0, 0)}

    explore(gptcli.load(str(saved_model("m", SHAPES[shape]))), script, "人生 [red] " * 8, size)


def on_screen(app):
    """As the terminal shows it, after any cropping by the layout."""
    return [strip.text for strip in app.screen._compositor.render_strips()]


@pytest.mark.parametrize("count", [1, 4, 10, 13])
def test_a_prompt_like_the_tours_is_whole_at_80_by_24(demo, count):
    text = " ".join(["il", *["gatto"] * (count - 1)])

    async def script(app, press, pilot):
        left = [row[: app.query_one("#map").size.width] for row in on_screen(app)[5:]]
        rows = [row for row in left if row.strip()][:count]
        pattern = demo.attend(text, head="0.0").mean
        for at, (row, weights) in enumerate(zip(rows, pattern, strict=True)):
            numbers = [int(number) for number in re.findall(r"\d+", row)]
            assert numbers == [at, *(round(100 * float(weight)) for weight in weights[: at + 1])]

    explore(demo, script, text)


@pytest.mark.parametrize("size", [(80, 24), (100, 30), (140, 40)])
def test_a_short_text_leaves_no_row_empty(demo, size):
    async def script(app, press, pilot):
        assert all(row.strip() for row in on_screen(app))
        assert "Heads from" in shown(app, "heads")

    explore(demo, script, size=size)


def test_the_list_of_heads_follows_the_cell_and_can_be_clicked(demo):
    text = "ho mangiato una pesca"
    ranked = demo.find_heads(text, from_="pesca", to="mangiato").heads

    async def script(app, press, pilot):
        await press("left", "left")
        listed = re.findall(r"(\d)\.(\d) +(\d+)%", shown(app, "heads"))
        assert sorted(listed) == sorted(
            (str(h.layer), str(h.head), f"{100 * h.weight:.0f}") for h in ranked
        )
        await pilot.click("#heads", offset=(4, 2))
        assert (app.controls.layer, app.controls.head) == (ranked[0].layer, ranked[0].head)
        await press("up", "up", "right")
        assert "look ahead" in shown(app, "heads")

    explore(demo, script, text)


def test_a_question_mark_opens_help_except_in_the_prompt(demo):
    async def script(app, press, pilot):
        await press("?", "x", "T")
        assert on_screen(app)[0].startswith("Keys") and not app.controls.off
        await pilot.resize_terminal(100, 30)
        await press("q")
        assert app.is_running and on_screen(app)[2].startswith("Head 0.0")
        assert all(row.strip() for row in on_screen(app))
        await press("e", "?", "f1")
        assert on_screen(app)[0].startswith("Keys")
        await press("escape", "?")
        assert app.controls.text == TEXT + "??"

    explore(demo, script)
