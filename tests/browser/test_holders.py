"""The plots of a watch, and the bars of the largest holders."""

from cyclecheck import Report
from tests.browser.test_pages import browser, page, visit  # noqa: F401
from tests.support import run_code

PROGRAM = """
    import cyclecheck
    PAGES, USERS = [], []
    with cyclecheck.watch(every=3600, output="watch.json") as watcher:
        for _ in range(8):
            PAGES.append(b"x" * 2_000_000)
            USERS.append(b"x" * 500_000)
            watcher.report()
    cyclecheck.largest_holders(min_bytes=3_000_000).save("holders.json")
"""


def test_plots_and_bars(page, tmp_path):  # noqa: F811
    run_code(PROGRAM, cwd=tmp_path)
    for name, lines in (("watch.json", 4), ("holders.json", 0)):
        visit(page, Report.load(tmp_path / name), tmp_path)
        assert page.locator("#bars a").all_inner_texts() == ["__main__.PAGES", "__main__.USERS"]
        long, short = (bar.bounding_box()["width"] for bar in page.locator("#bars rect").all())
        assert (long > 300, round(long / short)) == (True, 4)
        assert page.locator(".plot polyline:visible").count() == lines
        assert page.locator(".plot .resident").count() == lines // 2
