"""The page of `twoiner score --html`."""

import json
import shutil

import pytest
from harness import parse_markup, run_command

HOSTILE = "</li><script>document.title='run'</script>"
GOLD = [
    "[Ann|PER] saw [Oslo|LOC]",
    "[Bo|PER] and [Acme|ORG]",
    "to [New York|LOC]",
    f'{HOSTILE} [<b>|"><i>]',
]
PREDICTED = ["[Ann|PER] saw [Oslo|LOC]", "[Bo|LOC] and Acme", "to New [York|LOC]", f"{HOSTILE} <b>"]


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    for name, texts in (("gold", GOLD), ("predicted", PREDICTED)):
        (directory / name).write_text(
            "\n".join(json.dumps(parse_markup(text).to_record()) for text in texts)
        )
    run_command("twoiner", "score", "gold", "predicted", "--html", "page.html", cwd=directory)
    return directory / "page.html"


def test_page_escapes_text_and_loads_nothing(page_path):
    html = page_path.read_text()
    assert html.count("<script>") == 1
    assert not any(part in html for part in ("<b>", "<i>", "src=", "href=", "url("))


def test_page_filters_in_a_browser(page_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(page_path.as_uri())

        def shown(label, kind):
            page.select_option("#type", label)
            page.select_option("#kind", kind)
            return [n for n, item in enumerate(page.locator("li").all()) if item.is_visible()]

        assert (
            page.title() == "twoiner scores" and HOSTILE in page.locator("li").last.text_content()
        )
        assert page.locator("#confusion tr", has_text="PER").last.locator(
            "td"
        ).all_inner_texts() == ["", "1", "", "1", ""]
        assert shown("", "") == [0, 1, 2, 3]
        assert shown("", "error") == [1, 2, 3]
        assert shown("", "spurious") == [2]
        assert shown("PER", "mistyped") == shown("ORG", "missed") == [1]
        assert shown("LOC", "right") == [0]
        assert shown('"><i>', "") == [3]
