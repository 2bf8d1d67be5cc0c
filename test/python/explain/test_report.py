"""`ferrule report`, in headless Chromium."""

import shutil

import numpy as np
import pytest

import ferrule
from ferrule.cli import main
from graphs import Graph

playwright = pytest.importorskip("playwright.sync_api")

HOSTILE = "</script><img src=x onerror='window.pwned=1'><!-- @SCRIPT@"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    g = Graph()
    x = g.qdq(g.input("x", (1, 3, 8, 8)), 0.03, 128, np.uint8)
    x = g.Conv(x, g.quantised_weights(8, 3, 3, 3), pads=[1] * 4, name=HOSTILE)
    x = g.Conv(g.qdq(x, 0.03, 128, np.uint8), g.weights(8, 8, 1, 1), name="__proto__")
    artifact = ferrule.compile(g.model(x), "c_static -profile-layers=1")
    file = tmp_path_factory.mktemp("report") / "report.html"
    assert main(["report", str(artifact.path), "-o", str(file)]) == 0

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on("console", problems.append)
        page.on("request", lambda r: r.url == file.as_uri() or problems.append(r.url))
        page.goto(file.as_uri())
        page.layers = artifact.manifest["layers"]
        yield page
        assert not problems


def show(page, tab):
    page.locator("nav button", has_text=tab).click()
    return page.locator(f"#view-{tab}")


def test_the_graph_has_each_layer_with_its_time(page):
    view = show(page, "Graph")
    assert view.locator("g.layer").count() == len(page.layers)
    assert view.locator("path.edge").count() == len(page.layers) - 1
    assert "measured time" in view.inner_text()


def test_hostile_names_are_text(page):
    show(page, "Graph").locator("tr", has_text="onerror").first.click()
    assert page.locator("#view-Graph h2").inner_text() == HOSTILE
    for tab in ("Passes", "Code", "Arena"):
        assert HOSTILE in show(page, tab).text_content()
    assert page.locator("img").count() == 0
    assert page.evaluate("window.pwned") is None


def test_a_layer_has_a_short_story_and_a_toggle_for_the_rest(page):
    view = show(page, "Graph")
    view.locator("tr", has_text="__proto__").first.click()
    verbs = view.locator(".history b")
    assert {"Relaid", "Tiled", "Placed", "Declined"} <= set(verbs.all_text_contents())
    short = verbs.count()
    assert short <= 10
    view.get_by_label("every change").check()
    assert {"import", "bufferize", "outline-scopes"} <= set(verbs.all_text_contents())
    view.locator("tr", has_text="onerror").first.click()
    assert "bufferize" in verbs.all_text_contents()
    view.get_by_label("every change").uncheck()
    assert "Quantised" in verbs.all_text_contents()


def test_a_click_in_one_pane_lights_the_others(page):
    view = show(page, "Code")
    view.locator(".source .line", has_text="__proto__").click()
    assert any("nn.conv" in line for line in view.locator(".ir .lit").all_text_contents())
    assert any("fr_tile_matmul_f32" in line for line in view.locator(".c .lit").all_text_contents())
    view.locator(".c .line", has_text="fr_tile_matmul_i8").first.dispatch_event("click")
    lit = view.locator(".source .lit").all_text_contents()
    assert f"Conv {HOSTILE}" in lit
    assert "Conv __proto__" not in lit


def test_the_ir_pane_has_the_loops_too(page):
    view = show(page, "Code")
    view.locator("select").select_option(label="loops and tiles")
    view.locator(".source .line", has_text="__proto__").click()
    assert any("loop.tile" in line for line in view.locator(".ir .lit").all_text_contents())


def test_the_c7x_has_its_l2(page, streamed_model, tmp_path):
    artifact = ferrule.compile(streamed_model, "c_static -mcpu=c7x -mmalib=1")
    assert main(["report", str(artifact.path), "-o", str(tmp_path / "c7x.html")]) == 0
    other = page.context.browser.new_page()
    other.goto((tmp_path / "c7x.html").as_uri())
    assert other.locator("#view-Graph h3", has_text="L2").count() == 1
    assert show(other, "Arena").locator(".pane", has_text="L2 offset").locator("g.buffer").count()


def test_a_pass_shows_its_diff(page):
    view = show(page, "Passes")
    view.locator(".step", has_text="tile-layers").click()
    assert any("nn.conv" in line for line in view.locator(".removed").all_text_contents())
    assert any("loop.tile" in line for line in view.locator(".added").all_text_contents())


def test_costs_list_what_was_not_fused(page):
    rows = "\n".join(show(page, "Costs").locator("tr.cost").all_text_contents())
    assert "quantize that is fused into no layer" in rows
    assert all(reason in rows for layer in page.layers for reason in layer["declined"])
