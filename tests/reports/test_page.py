"""The HTML page, in a real browser."""

from itertools import product

import numpy as np
import pytest
from selenium.webdriver.support.select import Select

from tests.reports.browser import LAPTOP, PHONE, Browser

MARKUP = '</script><img src=x onerror="alert(1)"><b>$x$%{y}'
SHORT_MARKUP = MARKUP[9:30]  # short enough for a tick label


@pytest.fixture(scope="module")
def browser():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def open_report(browser, run_report, tmp_path):
    def open_page(viewport=LAPTOP):
        run_report()
        browser.open_page(tmp_path / "report.html", viewport)

    yield open_page
    assert browser.list_requested_resources() == []
    assert browser.read_console_messages() == []


def get_traces(browser, chart_title, view=None):
    card = browser.find_elements(".chart")[browser.get_texts(".chart h3").index(chart_title)]
    if view:
        Select(card.find_element("tag name", "select")).select_by_visible_text(view)
    return browser.run_script("return arguments[0].querySelector('.plot').data", card)


def test_sweep_page_plots_metrics_sorts_numerically_and_fits_phone(
    make_run, open_report, browser, demo_run
):
    for heads, head_size, seed in product((1, 2), (32, 128), (0, 1)):
        options = {"model.heads": heads, "model.head_size": head_size, "seed": seed}
        outcomes = np.full(20, head_size / 200 + seed / 10)
        make_run(options, val_mrr=heads / 4 + head_size / 512, outcomes=outcomes)
    open_report()
    assert browser.get_texts(".chart h3") == [
        *("Heat map", "Gaps", "Training"),
        *("Metric by run time", "Metric by option", "Metric by relation"),
    ]
    assert get_traces(browser, "Heat map")[0]["z"] == [[0.3125, 0.5], [0.5625, 0.75]]
    (heat_map,) = get_traces(browser, "Heat map", "test/mrr: heads by head_size")
    assert np.allclose(heat_map["z"], [[0.21, 0.69]] * 2)
    expected_losses = [epoch["train/loss"] for epoch in demo_run.results["history"]]
    plotted_losses = get_traces(browser, "Training", "train/loss")[0]["y"]
    assert plotted_losses == pytest.approx(expected_losses, rel=1e-4)
    relation_metrics = demo_run.results["per_relation"].values()
    expected_mrrs = [metrics["test/mrr"] for metrics in relation_metrics if "test/mrr" in metrics]
    plotted_mrrs = get_traces(browser, "Metric by relation")[0]["x"]
    assert sorted(plotted_mrrs) == pytest.approx(sorted(expected_mrrs), abs=1e-4)
    assert len(browser.find_elements("tr.best")) == 1

    column_index = browser.get_texts("th").index("head_size")
    for expected in (["128", "128", "32", "32"], ["32", "32", "128", "128"]):
        browser.find_elements("th")[column_index].click()
        assert browser.get_texts(f"td:nth-child({column_index + 1})") == expected

    open_report(PHONE)
    assert browser.run_script("return document.documentElement.scrollWidth") == PHONE.width


def test_page_escapes_markup_and_filters_rules(make_run, open_report, browser):
    rules = [
        {"rule": "aunt(X, Y) <= sister(X, A), mother(A, Y)", "weight": 0.9, "support": 9},
        {"rule": "uncle(X, Y) <= brother(X, A), mother(A, Y)", "weight": 0.8, "support": None},
        {"rule": MARKUP, "weight": 0.7, "support": 80},
    ]
    changes = {
        "rules": {"count": 5, "best": rules},
        "per_relation": {SHORT_MARKUP: {"test/mrr": 1}},
    }
    for name in (MARKUP, "other"):
        make_run({"model.name": name, "data.name": MARKUP}, changes=changes)
    open_report()
    assert not browser.find_elements("img, b")
    assert browser.driver.title == f"2 runs on {MARKUP}"
    assert browser.get_texts(".comparison td:nth-child(2)") == [MARKUP, "other"]
    assert MARKUP in browser.get_texts(".legendtext")
    assert SHORT_MARKUP in browser.get_texts(".ytick")

    assert browser.get_texts(".rules td:first-child") == [rule["rule"] for rule in rules]
    browser.find_elements(".rules th")[2].click()
    assert browser.get_texts(".rules td:nth-child(3)") == ["80", "9", ""]
    browser.find_elements(".rules input")[0].send_keys("MOTHER uncle(")
    assert browser.get_texts(".rules td:nth-child(2)") == ["0.800"]
    assert browser.get_texts("[role=status]") == ["1 of 3 rules, the best of 5 in the run."]


def test_page_plots_metrics_by_data_option(make_run, open_report, browser):
    for (model, offset), fraction in product({"a": 0, "b": 0.25}.items(), (0.5, 0, 0.25)):
        metrics = {"test/map": fraction + offset, "test/wmap": fraction / 2 + offset}
        changes = {"metrics": metrics, "provenance.data_hashes.train": str(fraction), "history": []}
        make_run({"model.name": model, "data.fraction": fraction}, changes=changes)
    open_report()
    traces = get_traces(browser, "demo: metric by data option", "test/map by data.fraction")
    assert [(trace["name"], trace["x"], trace["y"]) for trace in traces] == [
        ("a", [0, 0.25, 0.5], [0, 0.25, 0.5]),
        ("b", [0, 0.25, 0.5], [0.25, 0.5, 0.75]),
    ]
    assert len(browser.find_elements(".comparison")) == 3
    assert not browser.find_elements("tr.best")
