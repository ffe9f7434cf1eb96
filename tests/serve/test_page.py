"""The page's jobs in Chromium. Set CHS_TEST_SCREENSHOTS to a folder to keep what it showed."""

import base64
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import chs_jax
from tests.helpers import crowd, read_csv, save_crowd, write

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = '=<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=90_000)
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=options)


@pytest.fixture
def page(browser, address, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, errors, requested = browser.new_page(**getattr(request, "param", {})), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    page.on("request", lambda request: requested.append(request.url))
    page.goto(address)
    expect(page.locator("#limits")).to_contain_text("100 MB")
    yield page
    if folder := os.environ.get("CHS_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    page.close()
    assert not errors
    assert all(url.startswith((address, "data:", "blob:")) for url in requested)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def pick(page, *names):
    with page.expect_file_chooser() as chooser:
        button(page, "Choose photos").press("Enter")
    chooser.value.set_files(names)
    expect(page.locator("#status")).to_contain_text(f" of {page.locator('#photos li').count()}.")
    expect(page.locator("#progress")).to_be_hidden()


def save(page, kind):
    with page.expect_download() as download:
        button(page, f"Save {kind}").press("Enter")
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def on_screen(page, x, y):
    """Of a pixel in a picture of 256x192."""
    page.locator("#stage").scroll_into_view_if_needed()
    box = page.locator("#drawing").bounding_box()
    return box["x"] + x / 256 * box["width"], box["y"] + y / 192 * box["height"]


def drag(page, start_xy, end_xy):
    page.mouse.move(*on_screen(page, *start_xy))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end_xy), steps=5)
    page.mouse.up()


@pytest.mark.parametrize(
    "event",
    ["DragEvent('drop', {dataTransfer: data})", "ClipboardEvent('paste', {clipboardData: data})"],
    ids=["drop", "paste"],
)
def test_a_photo_is_dropped_or_pasted(page, counter, event):
    page.evaluate(
        f"""(encoded) => {{
            const data = new DataTransfer();
            data.items.add(new File([Uint8Array.from(atob(encoded), (own) => own.charCodeAt())], "a.png"));
            document.dispatchEvent(new {event});
        }}""",
        base64.b64encode(Path(save_crowd("a.png")).read_bytes()).decode(),
    )
    expect(page.locator("#count")).to_have_text(f"{counter.predict('a.png').count:,.0f} people")


def test_a_broken_file_is_explained_and_spares_the_others(page):
    pick(page, write(Path("broken.jpg"), "no"), save_crowd("a.png"))
    expect(page.get_by_role("alert")).to_contain_text("broken.jpg: not an image")
    expect(page.locator("#status")).to_contain_text("Counted 1 of 2")
    page.get_by_role("button", name="a.png").click()
    expect(page.locator("#picture")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_empty()
    page.route("**/page/view*", lambda route: route.abort())
    pick(page, "a.png")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_another_model_counts_again_and_shows_its_range_and_terms(page):
    pick(page, save_crowd("a.png", 160))
    page.get_by_label("Model").select_option("bundled")
    expect(page.locator("#range")).to_contain_text("likely")
    expect(page.locator("#terms")).to_contain_text("research use only")
    (row,) = read_csv(save(page, "table"))
    assert float(row["count"]) == pytest.approx(chs_jax.load(precision="float32").predict("a.png").count, abs=2e-3)


def test_zones_are_drawn_moved_named_and_saved_for_the_command(page, chs, untrained):
    pick(page, save_crowd(f"{MARKUP}.png"), save_crowd("b.png", 90))
    button(page, "Zoom in").click()
    button(page, "Fit").click()
    button(page, "Draw a zone").click()
    for corner_xy in [(20, 20), (120, 30), (60, 120), (20, 20)]:
        page.mouse.click(*on_screen(page, *corner_xy))
    drag(page, (60, 50), (90, 60))
    drag(page, (90, 130), (90, 170))
    page.get_by_label("Name of the zone").fill(MARKUP)
    page.get_by_label("Area in square metres").fill("20")
    regions = save(page, "zones")
    np.testing.assert_allclose(
        json.loads(regions.read_text())[MARKUP]["corners"], [(50, 30), (150, 40), (90, 170)], atol=1
    )

    flags = [f"--model={untrained}", "--precision=float32", f"--regions={regions}", "--csv=command.csv"]
    line = chs("predict", f"{MARKUP}.png", "b.png", "--json", *flags).lines[0]
    people = line["regions"][MARKUP]
    expect(page.locator("#zones output")).to_have_text(f"{people:.1f} people, {people / 20:.2f} per m²")
    expect(page.locator("#shapes text")).to_have_text(f"{MARKUP}: {people:.1f}")
    assert page.locator("img").count() == 1
    table = write(Path("page.csv"), save(page, "table").read_text(encoding="utf-8-sig"))
    for ours, commands in zip(read_csv(table), read_csv("command.csv"), strict=True):
        assert ours["path"] == commands["path"]
        for column in ("count", f"region:{MARKUP}", f"per_square_metre:{MARKUP}"):
            assert float(ours[column]) == pytest.approx(float(commands[column]), abs=2e-3)


def test_zones_from_the_keyboard_and_their_faults(page):
    pick(page, save_crowd("a.png"))
    button(page, "Add a rectangle").press("Enter")
    for key in ["Shift+ArrowLeft", "Tab", "Shift+ArrowUp"]:
        page.keyboard.press(key)
    assert json.loads(save(page, "zones").read_text()) == {"Zone 1": [[84, 63], [170, 64], [170, 128], [84, 128]]}
    button(page, "Add a rectangle").press("Enter")
    page.get_by_label("Name of the zone").last.fill("Zone 1")
    button(page, "Save zones").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("a name of its own")
    drag(page, (85, 64), (200, 100))
    expect(page.locator("#zones output").last).to_contain_text("crosses itself")
    page.keyboard.press("Delete")
    button(page, "Delete").press("Enter")
    expect(page.locator("#zones li, #shapes polygon")).to_have_count(0)


def test_the_saved_picture_is_upright_and_follows_the_opacity(page):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = crowd(size_wh=(512, 384))[0]
    picture.rotate(90, expand=True).save("a.tif", exif=exif)  # Chromium cannot show TIFF.
    pick(page, "a.tif")
    differences = []
    for opacity in ("100", "0"):
        page.get_by_role("slider").fill(opacity)
        saved = Image.open(save(page, "picture")).convert("RGB")
        differences.append(np.abs(np.asarray(saved, float)[:384] - picture).mean())
    assert saved.height > 384
    assert differences[0] > 15 > 5 > differences[1]
    button(page, "Add a rectangle").click()
    assert np.asarray(Image.open(save(page, "picture")).convert("RGB"))[256, 180:330].min() > 190


@pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)
def test_a_phone_zooms_and_draws_and_never_scrolls_sideways(page):
    pick(page, save_crowd("x" * 200 + ".png"))
    button(page, "Draw a zone").tap()
    for corner_xy in [(20, 20), (200, 30), (60, 170), (20, 20)]:
        page.touchscreen.tap(*on_screen(page, *corner_xy))
    expect(page.locator("#zones output")).to_contain_text("people")
    width = page.locator("#drawing").bounding_box()["width"]
    button(page, "Zoom in").tap()
    assert page.locator("#drawing").bounding_box()["width"] == pytest.approx(1.5 * width, abs=2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
