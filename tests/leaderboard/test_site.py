import re
import shlex
import shutil

import pytest
from helpers import run_cli
from synthetic_results import (
    AWKWARD,
    elsewhere,
    make_result,
    make_runs,
    room_episodes,
    save_all,
    write_submission,
)

from fewdiv.leaderboard.site.pages import factor_accuracies, page_name


@pytest.fixture
def site(results, work):
    write_submission(work / "good", title="<script>alert(1)</script>", url='https://example.org/"onclick="x')
    runs = make_runs("good", [0.8, 0.9]) + make_runs("poor", [0.55, 0.6]) + make_runs(AWKWARD, [0.7])
    save_all(runs + make_runs("bound", [0.95, 0.99], ["room-scene"], supervised=True), results)
    assert run_cli("leaderboard", "--format", "html", "--view", "accuracy,compute,reported").code == 0
    return work / "site"


def test_pages_link_to_each_other_and_show_rendered_images_only(site):
    pages = {path.name: path.read_text(encoding="utf-8") for path in site.iterdir()}
    links = {link for html in pages.values() for link in re.findall(r'<a [^>]*href="([^"#][^"]*)"', html)}
    assert links - set(pages) == {"https://example.org/&#34;onclick=&#34;x"}
    assert set(pages) <= links
    assert {name for name, html in pages.items() if "<img" in html} == {
        "suite-room-object.html",
        "suite-room-object-single.html",
        "suite-room-object-and.html",
        "suite-room-scene.html",
    }
    assert (
        "--method good --suite room-scene --budget quick --shots 5 --seeds 0,1" in pages["method-good.html"]
    )


def test_a_rebuild_touches_only_its_own_pages(results, work):
    (path,) = save_all([make_result("gone")], results)
    build = "leaderboard", "--format", "html", "--view", "accuracy", "--out", "."
    run_cli(*build)
    assert (work / "method-gone.html").exists()
    path.unlink()
    (work / "mine.html").write_text("mine")
    run_cli(*build)
    assert not (work / "method-gone.html").exists() and (work / "mine.html").exists()
    (work / "index.html").write_text("mine")
    assert run_cli(*build).code == 2 and (work / "index.html").read_text() == "mine"


def test_a_result_on_partial_data_says_what_reproduces_it(results, work):
    save_all([make_result("a", **elsewhere("celeba-hair", "celeba", partial=True))], results)
    run_cli("leaderboard", "--format", "html", "--view", "accuracy")
    assert "celeba-part.txt" in (work / "site" / "method-a.html").read_text(encoding="utf-8")


def test_page_names_are_safe_and_distinct():
    names = {page_name("method", name) for name in ("a b", "a-b", "A-b", "../a", "é", "è")}
    assert len(names) == 6 and all(re.fullmatch(r"method-[a-z0-9_.-]+", name) for name in names)


def test_accuracy_by_factor():
    result, records = make_result("a"), room_episodes("room-object").records()
    chosen = result.episode_accuracies()[["shape=" in record["task"] for record in records]]
    assert factor_accuracies([result])["shape"] == (len(chosen), pytest.approx(chosen.mean()))


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(offline=True)


def test_in_a_browser(site, page):
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url)
    )

    def methods():
        return page.locator("tbody th a:visible").all_inner_texts()

    page.goto((site / "index.html").as_uri())
    assert methods() == ["good", "poor", AWKWARD, "bound"]
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Overall":
            break
    page.keyboard.press("Enter")
    assert methods() == ["good", AWKWARD, "poor", "bound"]
    page.keyboard.press("Space")
    assert methods() == ["poor", AWKWARD, "good", "bound"]
    page.get_by_label("Track").select_option("supervised")
    assert methods() == ["bound"]
    page.get_by_label("Track").select_option("")
    page.get_by_role("link", name=AWKWARD).click()
    assert page.inner_text("h1") == AWKWARD
    assert shlex.split(page.locator("pre").first.text_content())[3] == AWKWARD

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    page.set_viewport_size({"width": 360, "height": 700})
    for name in ("index", "reported", "method-good", "suite-room-scene", "compute"):
        page.goto((site / f"{name}.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    assert page.locator("figure svg").count() == 2
    assert not faults
