import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.viewer.viewing import viewing

QUIET = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("the viewer's tests need Chromium on PATH, as from `apt install chromium`.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    with viewing(tmp_path_factory.mktemp("viewer")) as running:
        yield running


@pytest.fixture
def page(browser, viewer):
    """A script's error, a blocked resource or a request to another host fails the test."""
    trouble = []
    with browser.new_context(base_url=viewer.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("console", lambda said: "Security Policy" in said.text and trouble.append(said))
        page.on("request", lambda sent: viewer.url in sent.url or trouble.append(sent.url))
        yield page
    assert not trouble
