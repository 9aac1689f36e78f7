import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from policy_logs import contexts, corners, draw, flat, make_log, planes

import iswerm
from iswerm import Log, LogError

MARKUP = "<img src=x onerror=alert(1)>"
ACTIONS = ["</text><script>alert(2)</script>", "_$5 or $\\frac{ & {{7*7}}", "抹茶ラテ"]


def hostile_log():
    X = contexts(1200)
    action, reward, _ = draw(corners(X))
    table = {MARKUP: X[:, 0], "b": X[:, 1], "action": np.array(ACTIONS)[action]}
    return Log.from_frame(table | {"<b>y</b>": reward}, reward="<b>y</b>", propensity=1 / 3)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_it_without_errors_or_requests_and_markup_stays_text(tmp_path):
    from playwright.sync_api import sync_playwright

    iswerm.learn(hostile_log(), "tree").report(path := tmp_path / "report.html", MARKUP)
    requests, faults = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(path.as_uri())
        assert page.inner_text("h1").startswith("The learned policy is better than the logger")
        assert page.locator("script, img, b").count() == 0
        assert all(text in page.inner_text("body") for text in (MARKUP, *ACTIONS, "<b>y</b>"))
        drawn = " ".join(page.locator("svg[aria-label='Plot: tree'] text").all_text_contents())
        assert MARKUP in drawn and ACTIONS[1] in drawn
        assert page.locator("svg").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert (requests, faults) == ([path.as_uri()], [])


def test_other_policies_get_an_imitation_that_is_called_one(tmp_path):
    result = iswerm.learn(make_log(planes, 900), "linear", level=0.9)
    result.report(path := tmp_path / "report.html")
    page = path.read_text(encoding="utf-8")
    assert "An imitation, not the policy itself" in page and "The features that matter" in page
    assert "The first 675 rows trained the policy; the last 225 judged it." in page
    assert "iswerm.learn(log, policy=&#39;linear&#39;, level=0.9)" in page
    for kind in ("values", "path", "tree", "importance", "shares", "exploration", "weights"):
        assert isinstance(result.plot(kind), Figure) and f"Plot: {kind}" in page
    with pytest.raises(LogError, match="It has: values, path"):
        result.plot("pie")


def test_the_bars_are_the_intervals():
    result = iswerm.compare(make_log(planes, 900), ["always:1", "always:2"])
    lines = result.plot().axes[0].lines
    spans = {tuple(line.get_xdata()) for line in lines if line.get_linewidth() == 2}
    assert spans == {(estimate.lower, estimate.upper) for estimate in result.estimates}


def many_actions():
    return Log.from_arrays(None, *draw(np.tile(np.linspace(0, 1, 80), (2000, 1))))


def sorted_rows():
    return Log.from_arrays(None, np.arange(400) // 200, np.arange(400) % 3, 0.5)


def two_rows():
    return Log.from_arrays(None, ["a", "b"], cost=[1.5, 2], propensity=0.5, actions=list("abc"))


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: iswerm.learn(many_actions()), "always:79"),
        (lambda: iswerm.learn(make_log(flat, 500), "tree", holdout=0), "none checked it"),
        (lambda: iswerm.learn(sorted_rows(), holdout=0), "With no holdout"),
        (lambda: iswerm.learn(two_rows()), "chosen for low cost"),
        (lambda: iswerm.compare(many_actions(), "each", path=True), "Of 80 policies"),
        (lambda: iswerm.evaluate(two_rows(), "always:c", path=True), "no data"),
        (lambda: iswerm.compare(two_rows(), "each", baseline="logger"), "Note on always:c: No row"),
        (lambda: iswerm.compare(many_actions(), "each", baseline="logger"), "Of 80 policies"),
        (
            lambda: iswerm.evaluate(make_log(flat, 500), "uniform", by=0, anytime=True),
            "all at once",
        ),
        (lambda: iswerm.diagnose(two_rows()), "never taken: c"),
    ],
)
def test_every_kind_of_result_has_a_page(make, text, tmp_path):
    result = make()
    result.report(path := tmp_path / "report.html")
    assert text in path.read_text(encoding="utf-8")
    assert result.headline()[:20] in result._repr_html_()


def test_a_tree_draws_its_rules():
    tree = iswerm.PolicyTree().fit({"age": [20, 60]}, [[1, 0], [0, 1]])
    texts = [text.get_text() for text in tree.plot(["tea", "coffee"]).axes[0].texts]
    assert {"age <= 40?", "choose tea\n1 row, 50.0%"} <= set(texts)
