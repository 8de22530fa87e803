import os
import shutil
from contextlib import contextmanager
from itertools import combinations, product

import pytest
from playwright.sync_api import sync_playwright

import farm

pytestmark = pytest.mark.slow

MARKUP = "</script><b>&amp;%{x}$a"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def opened():
    """A page once it is drawn. It may log nothing and fetch nothing."""
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")

    @contextmanager
    def opened(path):
        page, complaints, fetched = browser.new_page(offline=True), [], []
        page.on("console", lambda message: message.type == "error" and complaints.append(message))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        yield page
        assert (complaints, fetched) == ([], [path.as_uri()])
        page.close()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield opened


def hover(page, mark, across=0.5, down=0.5):
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    return mark.locator("xpath=ancestor::figure").locator(".hovertext").text_content()


@pytest.fixture
def run(record):
    times = {("[8,64]", "ij"): 40, ("[8,128]", "ij"): 20, ("[16,64]", "ij"): 10}
    times |= {("[16,64]", "ji"): 30, ("[16,128]", "ji"): 15}
    usual = {"kernel": MARKUP, "aiv_vec_ratio": 0.25, "aiv_mte2_ratio": 0.75}
    rows = [usual | {"tile": t, "loop_order": o, "runtime_us": us} for (t, o), us in times.items()]
    record([*rows, usual | {"status": "failed", "runtime_us": 1, "reason": MARKUP}], job=MARKUP)


def test_the_report_draws_every_chart_and_hover_shows_a_trial(run, opened, workspace, command):
    command("report", "-o", "page")
    with opened(workspace / "page.html") as page:
        assert MARKUP in page.title() and MARKUP in page.inner_text("h1")
        failures, winners, _ = page.locator("table").all_inner_texts()
        assert "trial005" in failures and MARKUP in failures and "trial002" in winners
        roofline, *maps = page.locator("figure:not(.chart)").all()
        assert [figure.locator(".heatmap-label").all_text_contents() for figure in maps] == [
            ["4.00×", "2.00×", "1.00×", "1.50×"],
            ["1.00×", "1.50×"],
            ["75%", "25%"],
        ]
        assert "trial002" in hover(page, roofline.locator(".scatterlayer .point"))
        label = hover(page, maps[0].locator(".hm image"), across=0.75, down=0.25)
        assert "trial001" in label and "tile [8,128]" in label and "20.00 us simulated" in label
        assert MARKUP in label


def test_the_roofline_page_is_log_log_with_named_roofs(run, opened, workspace):
    farm.roofline(output="roofs")
    with opened(workspace / "roofs.html") as page:
        assert (
            page.evaluate("[figure0.layout.xaxis.type, figure0.layout.yaxis.type]") == ["log"] * 2
        )
        names = [text.split(",")[0] for text in page.locator(".annotation").all_text_contents()]
        assert names == ["vector 32-bit", "HBM", "L2", "add 64x64"]
        assert MARKUP in hover(page, page.locator(".scatterlayer .point"))


def test_no_name_covers_another_or_a_point_in_a_wide_window_or_a_narrow_one(record, opened):
    crowd = [{"problem_id": str(n), "shape": [n, 64], "runtime_us": 10 + n / 9} for n in range(12)]
    record(crowd)
    boxes = "parts => parts.map(part => part.getBoundingClientRect().toJSON())"
    with opened(farm.write_report(output="page")) as page:
        for width, least in ((1200, 12), (400, 6)):
            page.set_viewport_size({"width": width, "height": 800})
            figure_px = page.evaluate("figure0.clientWidth")
            page.wait_for_selector(f'#figure0[data-named-at="{figure_px}"]')
            names, marks = (
                page.locator(f"#figure0 {part}").evaluate_all(boxes)
                for part in (".annotation-text", ".scatterlayer .point")
            )
            assert len(names) >= least + 3  # the roofs have names too
            for a, b in [*combinations(names, 2), *product(names, marks)]:
                is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
                assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_run_with_nothing_usable_still_has_a_report(record):
    record([{"status": "invalid", "runtime_us": None, "rule": "ub_capacity", "reason": "too big"}])
    text = farm.write_report(output="page.html").read_text(encoding="utf-8")
    assert "<td>ub_capacity</td>" in text and "No trial is usable." in text


def test_a_page_does_not_grow_with_the_tiles(record):
    sizes = []
    for side in (16, 64):
        record([{"tile": f"[{i + 1},{j + 1}]"} for i in range(side) for j in range(side)])
        sizes.append(farm.write_report(output="page").stat().st_size)
    assert sizes[1] - sizes[0] < 5000


def test_the_toolbar_covers_no_cell(run, opened):
    with opened(farm.write_report(output="page")) as page:
        _, *maps = page.locator("figure:not(.chart)").all()
        assert len(maps) == 3
        for figure in maps:
            toolbar, cells = (
                figure.locator(part).bounding_box() for part in (".modebar", ".hm image")
            )
            assert toolbar["y"] + toolbar["height"] <= cells["y"]
