"""The site in Chromium, with some of the shipped results and a few of the user's own."""

import base64
import io
import shutil

import numpy as np
import pytest
from helpers import run_cli
from PIL import Image
from synthetic_results import AWKWARD, make_result, make_runs, save_all

from fewdiv.data import room, tabletop
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
METHODS = f"pixel-ridge,facet,dinov2,usl,mine,{AWKWARD}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    save_all([*make_runs("mine", [0.6, 0.6]), make_result(AWKWARD, 0.99)], folder / "runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("FEWDIV_HOME", str(folder / "home"))
        outcome = run_cli("leaderboard", "runs", "--format", "html", "--method", METHODS)
    assert outcome.code == 0, outcome.err
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(site, browser):
    """Opens a page in a new window. A script's error or a request to the network fails the test."""
    faults, pages = [], []

    def open_page(name="index.html", **options):
        page = browser.new_page(offline=True, **{"viewport": DESKTOP} | options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent.url))
        page.goto(f"{site.as_uri()}/{name}")
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


def titles(page):
    return page.locator("section:visible h2").all_inner_texts()


def methods(page):
    return page.locator("section tbody th a:visible").all_inner_texts()


def choose(page, **values):
    for name, value in values.items():
        page.locator(f"select[name={name}]").select_option(value)


def pictures(image):
    """The 64 px images of a strip."""
    png = base64.b64decode(image.get_attribute("src").partition(",")[2])
    strip = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    return np.stack([strip[:, left : left + 64] for left in range(0, strip.shape[1], 68)])


def test_the_first_screen(visit):
    page = visit()
    assert titles(page) == ["Challenge suites: 2-way 5-shot, quick budget"]
    assert "chance is 50%" in page.inner_text("#measured")
    for part in ("#measured", "#try", "#controls", ".terms", ".leaders", "tbody tr:nth-child(3)"):
        box = page.locator(f"{part}:visible").first.bounding_box()
        assert box["y"] + box["height"] <= 800 and box["x"] + box["width"] <= 1280, part
    assert methods(page)[0] in page.locator(".leaders:visible").inner_text()


def test_the_episode_can_be_tried(visit):
    labels = tabletop.tabletop_labels()
    episodes = suite_episodes(get_suite("tabletop-single"), labels, count=2)
    page = visit()
    for index in range(2):
        quiz = page.locator(".quiz:visible")
        query = episodes.query[index, :1]
        assert (
            pictures(quiz.locator(".question img")) == tabletop.render_rows(labels.values[query], query)
        ).all()
        assert not quiz.get_by_role("status").is_visible()
        right = "AB"[episodes.query_labels[index, 0]]
        for guess in "AB":
            quiz.get_by_role("button", name=guess, exact=True).click()
            verdict = "Right." if guess == right else "No."
            assert quiz.get_by_role("status").inner_text().startswith(f"{verdict} It is {right}.")
        quiz.get_by_role("button", name="Another").click()


def test_the_controls_follow_back_and_a_shared_link(visit):
    page = visit()
    first = titles(page), methods(page)
    choose(page, shots="10")
    assert titles(page) == ["Challenge suites: 2-way 10-shot, quick budget"]
    choose(page, suites="Face suites, partial data", shots="5", budget="paper")
    assert (titles(page), methods(page)) == (
        ["Face suites: 2-way 5-shot, paper budget, partial data"],
        ["Facet"],
    )
    # No built-in suite has results at that budget, so the control gives way.
    choose(page, suites="Built-in suites", track="supervised")
    last = ["Built-in suites: 2-way 5-shot, quick budget"], ["USL"]
    assert (titles(page), methods(page)) == last

    shared = visit(page.url.rpartition("/")[2])
    assert (titles(shared), methods(shared)) == last
    assert shared.input_value("select[name=track]") == "supervised"
    page.go_back()
    assert "mine" in methods(page) and page.input_value("select[name=track]") == ""
    for _ in range(5):
        page.go_back()
    assert (titles(page), methods(page)) == first
    assert titles(visit("index.html?suites=none&shots=7&track=x")) == first[0]


def test_without_scripts_every_table_is_there(visit):
    page = visit(java_script_enabled=False)
    assert titles(page)[0].startswith("Challenge suites: 2-way 5-shot")
    assert len(titles(page)) == page.locator("section").count() > 5
    assert not page.locator("#controls").is_visible()
    page.locator(".quiz:visible summary").click()
    assert page.locator(".quiz:visible").get_by_role("status").is_visible()


@pytest.mark.parametrize("format", ["CSV", "LaTeX"])
def test_a_download_is_what_the_command_writes(visit, site, work, format):
    page = visit("index.html?suites=Built-in+suites&shots=5")
    with page.expect_download() as download:
        page.locator("section:visible").get_by_role("link", name=format).click()
    filters = (
        "--method",
        METHODS,
        "--suite",
        "builtin",
        "--shots",
        5,
        "--budget",
        "quick",
        "--view",
        "accuracy",
    )
    run_cli("leaderboard", site.parent / "runs", *filters, "--format", format.lower(), "--out", "table")
    assert download.value.path().read_bytes() == (work / "table").read_bytes()
    assert download.value.suggested_filename.startswith("built-in-suites-2-way-5-shot-quick-budget.")


@pytest.mark.parametrize("suite", ["room-object", "room-scene", "room-object-single", "room-object-and"])
def test_each_strip_is_captioned_with_the_labels_of_its_images(visit, suite):
    labels = room.room_labels()
    episodes = suite_episodes(get_suite(suite), labels, count=3)
    examples = visit(f"suite-{suite}.html").locator(".example").all()
    for example, rows in zip(examples, episodes.support, strict=True):
        # Each picture is known by its pixels, and not by its place on the page.
        values_of = {
            image.tobytes(): values
            for image, values in zip(room.render(labels.values[rows]), labels.values[rows], strict=True)
        }
        for strip in example.locator(".strip").all():
            caption = strip.locator("figcaption").inner_text().partition(": ")[2]
            options = [set(option.split(", ")) for option in caption.split("; or ")]
            for image in pictures(strip.locator("img")):
                levels = zip(labels.factors, values_of[image.tobytes()], strict=True)
                truth = {f"{factor.name} = {factor.levels[level]}" for factor, level in levels}
                assert any(option <= truth for option in options)


def test_own_rows_are_marked_and_columns_sort_by_keyboard(visit):
    page = visit("index.html?suites=Built-in+suites&shots=5&track=label-free")
    assert methods(page) == ["Facet", "Pixel ridge", "mine", AWKWARD]
    assert page.locator("th:has(mark) a:visible").all_inner_texts() == ["mine", AWKWARD]
    page.locator("section:visible").get_by_role("button", name="Sort by Room object").focus()
    page.keyboard.press("Enter")
    assert methods(page) == [AWKWARD, "Facet", "Pixel ridge", "mine"]
    page.keyboard.press("Space")
    assert methods(page) == ["mine", "Pixel ridge", "Facet", AWKWARD]
    page.get_by_role("link", name=AWKWARD).click()
    assert page.inner_text("h1") == AWKWARD


def test_a_plot_names_its_points_and_follows_the_controls(visit):
    page = visit("compute.html?suite=room-object&shots=5")

    def words():
        return set(page.locator("svg [data-track] text:visible").all_text_contents())

    assert words() == {*methods(page), "Label-free", "With external data", "Supervised bounds"}
    choose(page, track="external-data")
    assert words() == {"DINOv2", "With external data"}


def test_phones_and_the_dark(visit):
    assert not visit().locator(".hint:visible").count()
    for name in ("index", "compute", "method-dinov2", "suite-room-scene", "contents", "take-part"):
        page = visit(f"{name}.html", viewport=PHONE)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], name
    page = visit(viewport=PHONE)
    page.locator(".hint:visible").wait_for()
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
