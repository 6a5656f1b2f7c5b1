import json
import shutil

import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import nodelore
from nodelore.cli import run as run_command
from nodelore.runs.report.rendering import write_comparison_report, write_report
from tests.projects import build_tables
from tests.runs.report.helpers import read_report_json, train_and_save

CHROMIUM = shutil.which("chromium")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = '</title></style><img src=x onerror=alert(1)> {{ 7*7 }} {% x %} "&amp;'
CLASSES = ["<b>birds</b>", '"{{ fish }}"', "=1+1 " + "w" * 200]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_page(browser):
    """Opens a file. On teardown, asserts that there was no other request and no console message."""
    tab, opened, events = browser.new_page(), [], []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def open_file(path):
        opened.append(path.as_uri())
        tab.goto(opened[-1])
        return tab

    yield open_file
    tab.close()
    assert events == opened


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Runs on a graph whose name, ids, texts and classes are all markup."""
    directory = tmp_path_factory.mktemp("pages")
    nodes, edges = (table.to_pydict() for table in build_tables())
    table = {
        "id": [f"<i>{id}" for id in nodes["id"]],
        "title": [f"{MARKUP} {title}" for title in nodes["title"]],
        "topic": [CLASSES[row % 3 if row % 7 else 0] for row in range(len(nodes["id"]))],
    }
    endpoints = pa.table({end: [f"<i>{id}" for id in edges[end]] for end in ("source", "target")})
    graph = {"<u>nature": nodelore.read(nodes=pa.table(table), edges=endpoints, label="topic", text="<s>{title}")}
    train_and_save(directory / "nodes", graph, layers=2)
    train_and_save(directory / "<em>cen", graph, model="cen-dgcnn", layers=2)
    train_and_save(directory / "links", graph, task="link", epochs=3)
    write_report([directory / "nodes", directory / "<em>cen", directory / "links"], directory / "report.html")
    return directory


@pytest.mark.parametrize("name", ["nodes", "links", "."])
def test_user_text_is_escaped(open_page, pages, name):
    tab = open_page(pages / name / "report.html")
    assert tab.locator("img, script, u, s, em, i:not(.meter i), b:not(.tile b, .verdict b)").count() == 0
    assert MARKUP in tab.locator("#mistakes").inner_text()
    assert MARKUP in tab.locator(".map title").first.text_content()
    assert CLASSES[0] in tab.locator(".map .legend").first.inner_text()
    assert "<s>{title}" in tab.locator("#provenance").inner_text()


@pytest.mark.parametrize("name", ["nodes", "links", "."])
@pytest.mark.parametrize("width", [390, 1280])
def test_page_fits_the_viewport_and_marks_fit_their_charts(open_page, pages, name, width):
    tab = open_page(pages / name / "report.html")
    tab.set_viewport_size({"width": width, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    charts = tab.locator("figure svg").evaluate_all(
        """charts => charts.map(chart => {
            const frame = chart.getBoundingClientRect();
            const marks = [...chart.querySelectorAll("polyline, circle, rect")].map(m => m.getBoundingClientRect());
            const within = m => m.left >= frame.left && m.right <= frame.right && m.top >= frame.top
                && m.bottom <= frame.bottom;
            return frame.width > 250 && marks.length > 0 && marks.every(within);
        })"""
    )
    assert len(charts) >= 5
    assert all(charts)


def test_page_shows_the_run_metrics(open_page, pages):
    tab = open_page(pages / "nodes" / "report.html")
    accuracy = json.loads((pages / "nodes" / "metrics.json").read_text())["test"]["mean"]
    assert tab.title() == f"GCNIII classifies the nodes of <u>nature with {accuracy:.1%} test accuracy."
    cells = tab.locator(".confusion th + td, .confusion td + td").all_inner_texts()
    counts = read_report_json(pages / "nodes")["graphs"]["<u>nature"]["confusion"]["counts"]
    assert [int(cell or 0) for cell in cells] == [count for row in counts for count in row]


def test_hovering_over_a_class_dims_the_others(open_page, pages):
    tab = open_page(pages / "nodes" / "report.html")
    tab.hover(".map .legend .c1")
    opacity = "circle => +getComputedStyle(circle).opacity"
    assert tab.locator(".map circle.c0").first.evaluate(opacity) < 0.2
    assert tab.locator(".map circle.c1").first.evaluate(opacity) > 0.7


def test_several_runs_are_laid_out_in_one_row(open_page, pages):
    boxes = [locator.bounding_box() for locator in open_page(pages / "report.html").locator(".map").all()]
    assert len({box["x"] for box in boxes}) == 3
    assert len({box["y"] for box in boxes}) == 1


def test_comparison_in_which_every_cell_failed(open_page, tmp_path):
    failed = [{"name": "model=<u>gat", "settings": {}, "error": MARKUP}]
    comparison = {"grid": {"model": ["<u>gat"]}, "level": 0.95, "groups": [], "failed": failed}
    tab = open_page(write_comparison_report(comparison, tmp_path / "report.html"))
    assert tab.title() == "No cell of this comparison finished."
    assert MARKUP in tab.locator("#failed").inner_text()


def test_comparison_page_matches_its_json(open_page, project):
    assert run_command(["compare", "run.yaml", "model.layers=1,2", "train.epochs=5", "output=compared"]) == 0
    original_html = (project / "compared" / "report.html").read_text(encoding="utf-8")
    assert write_report([project / "compared"])[0].read_text(encoding="utf-8") == original_html

    tab = open_page(project / "compared" / "report.html")
    [group] = json.loads((project / "compared" / "comparison.json").read_text())["groups"]
    assert tab.locator("h1").inner_text() == group["findings"][0]
    rows = tab.locator(".group tr").all_inner_texts()[1:]
    for row, cell in zip(rows, group["cells"], strict=True):
        assert all(part in row for part in (cell["name"], f"{100 * cell['metrics']['test']['mean']:.1f}"))
    noise = [cell for cell in group["cells"][1:] if cell["versus_best"]["accuracy"]["noise"]]
    assert (tab.locator(".interval").count(), tab.locator(".interval.other").count()) == (len(rows) - 1, len(noise))
