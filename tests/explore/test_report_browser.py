"""The report in headless Chromium, from file:// and without a network."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support.corpora import FORMULA, MARKUP, ODD_NAME, PARK, STREET, video_tables, write_filmed
from support.outputs import write_output

import vidgraph
from vidgraph.explore.report import media

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser(needs):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(program, "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails on a script error, a dialog, or a request that leaves the disk."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, offline=True) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        yield page
    assert not faults


@pytest.fixture(scope="module")
def sample_url(sample, tmp_path_factory):
    return sample.report(tmp_path_factory.mktemp("report")).as_uri()


def test_the_corpus_page_counts_filters_and_lists_failures(page, sample_url):
    page.goto(sample_url)
    expect(page.locator("#totals dd")).to_have_text(["4", "16 s", "11", "10", "2"])
    expect(page.locator("#failure-list .status")).to_have_text(["failed", "partial"])
    rows, cards = page.locator("#triplets .triplet"), page.locator(".card h3")
    expect(rows.last).to_have_text("car larger person")
    for text, triplets, videos in [
        ("Person  RIDE *", ["person ride bicycle"], ["a/clip.mp4"]),
        ("dog * person", ["dog walk with person", "dog chase person"], ["b/clip.mp4"]),
        ("sit_on cha", ["person sit on chair"], ["b/clip.mp4"]),
        ("café", [], ["Café.MOV"]),
        ("zebra", [], []),
    ]:
        page.fill("#filter", text)
        expect(rows).to_have_text(triplets)
        expect(cards).to_have_text(videos)
    page.fill("#filter", "car")
    page.click(".chip.comparative")
    expect(rows).to_have_text(["car move behind person"])
    rows.click()
    cards.click()
    expect(page.locator("#lanes .triplet")).to_have_text(["car #2 move behind person #0"])
    expect(page.locator("#clock")).to_have_text("0:02.0 / 0:04.0")
    page.click("#back")
    expect(page.locator("#filter")).to_have_value("car move behind person")


def test_names_and_labels_stay_text(page, sample_url):
    page.goto(sample_url)
    expect(page.locator("#failure-list .cause").first).to_have_text(f"Empty. {MARKUP}")
    expect(page.locator("img")).to_have_count(0)
    page.get_by_text(ODD_NAME).click()
    expect(page.locator("h1")).to_have_text(ODD_NAME)
    expect(page).to_have_title(f"{ODD_NAME} · vidgraph")
    lane = f"{MARKUP} #0 watch {FORMULA.replace('_', ' ')} #1"
    expect(page.locator("#lanes .triplet").first).to_have_text(lane)
    expect(page.locator("img")).to_have_count(0)


def test_without_pixels_the_page_still_plays(page, sample_url):
    page.goto(sample_url)
    page.get_by_text("a/clip.mp4").click()
    expect(page.locator("#note")).to_contain_text("The video is missing.")
    expect(page.locator("#graph .predicate text")).to_have_text(["left", "ride"])
    expect(page.locator("#overlay .box")).to_have_count(3)
    page.locator("#scrubber").fill("2")
    expect(page.locator("#overlay [data-track='3']")).to_have_count(0)  # out of view for a while
    page.locator("#scrubber").fill("3.5")
    page.click("#play")
    expect(page.locator("#clock")).to_have_text("0:04.0 / 0:04.0")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
    expect(page.locator(".lane.active b")).to_have_text(["move behind", "larger"])
    page.locator("#threshold").fill("96")
    expect(page.locator("#lanes b")).to_have_text(["larger"])


def test_a_video_that_starts_without_relations_opens_at_its_best_one(page, tmp_path):
    relations = [(0, "watch", 1, 1, 2, 0.5), (0, "chase", 1, 3, 4, 0.9)]
    out = write_output(tmp_path / "out", [video_tables("v", "/v.mp4", PARK, relations)])
    page.goto(vidgraph.open(out).report(tmp_path / "report").as_uri())
    page.click(".card")
    expect(page.locator("#clock")).to_have_text("0:03.0 / 0:04.0")
    expect(page.locator("#graph .predicate text")).to_have_text(["chase"])


def white_block(page):
    """Where the browser really shows the filmed block, in pixels of the stage."""
    page.click("#boxes")
    picture = np.asarray(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("L"))
    page.click("#boxes")
    rows, columns = np.nonzero(picture > 128)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def drawn_box(page, track_id):
    box = page.locator(f"#overlay [data-track='{track_id}']")
    x, y, width, height = (float(box.get_attribute(key)) for key in ("x", "y", "width", "height"))
    return [x, y, x + width, y + height]


def wait_for_frame(page):
    expect(page.locator("#video")).to_be_visible()
    expect(page.locator("#video")).to_have_js_property("seeking", False)
    expect(page.locator("#video")).to_have_js_property("readyState", 4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (320, 480), "rotated": True},
        {"name": "#1 100%.mov", "size": (320, 480), "rotated": True, "codec": "mpeg4"},
    ],
    ids=["plain", "rotated", "rotated, and unplayable as it is"],
)
def test_a_moved_report_seeks_and_draws_boxes_on_the_picture(page, tmp_path, options):
    out, source = write_filmed(tmp_path, **options)
    vidgraph.open(out).report(tmp_path / "report")
    moved = (tmp_path / "report").rename(tmp_path / "shared #2")
    source.unlink()
    shutil.rmtree(out)
    page.goto((moved / "index.html").as_uri())
    page.click(".card")
    page.locator(".lane", has_text="move behind").locator(".span").click()
    expect(page.locator("#clock")).to_have_text("0:02.0 / 0:04.0")
    expect(page.locator("#graph .predicate.picked text")).to_have_text("move behind")
    wait_for_frame(page)
    scale = page.locator("#stage").bounding_box()["width"] / 320
    assert drawn_box(page, 0) == pytest.approx(scale * STREET[0].box_at(2), abs=1)
    assert drawn_box(page, 0) == pytest.approx(white_block(page), abs=2)

    page.keyboard.press(".")  # a frame between two analysed ones
    wait_for_frame(page)
    assert drawn_box(page, 0) == pytest.approx(scale * STREET[0].box_at(2.1), abs=1)
    assert drawn_box(page, 0) == pytest.approx(white_block(page), abs=2)


def test_a_video_past_the_budget_plays_from_where_it_lies(page, tmp_path, monkeypatch):
    monkeypatch.setattr(media, "MAX_VIDEOS", 0)
    out, source = write_filmed(tmp_path, "#1 100%.mp4")
    page.goto(vidgraph.open(out).report(tmp_path / "report").as_uri())
    page.click(".card")
    page.wait_for_selector(".span")
    page.locator("#scrubber").fill("3.5")
    wait_for_frame(page)
    page.click("#play")
    expect(page.locator("#clock")).to_have_text("0:04.0 / 0:04.0")
    source.unlink()
    page.reload()
    expect(page.locator("#note")).to_contain_text("not included in the report")


def test_a_long_list_is_shown_a_page_at_a_time(page, tmp_path):
    videos = [video_tables(f"v{i}", f"/{i:03}.json", PARK[:1], duration_s=0.2) for i in range(60)]
    page.goto(vidgraph.open(write_output(tmp_path / "out", videos)).report(tmp_path / "r").as_uri())
    expect(page.locator(".card")).to_have_count(48)
    page.click("#videos .more")
    expect(page.locator(".card")).to_have_count(60)
    page.fill("#filter", "059")
    expect(page.locator("#video-count")).to_have_text("1 of 60")
