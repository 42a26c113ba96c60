"""A headless Chromium that can load the files of one folder, and nothing else."""

import os
import shutil
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from zerorl.extend import ZerorlError, brief

ORIGIN = "http://pages.localhost"
"""No server listens there. Each request is answered from the folder before it leaves the browser."""
START_TIME = "2017-01-01T12:00:00Z"
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_NO_NETWORK = ("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server")


class Browser:
    """The page's clock stands still until `page.clock.run_for` moves it, so a slow model sees what a fast one does."""

    def __init__(self, folder: Path, width: int, height: int) -> None:
        if not find_spec("playwright"):
            raise ZerorlError("The browser needs Playwright. Run pip install 'zerorl[miniwob]'.")
        self.folder, self.size = folder.resolve(), {"width": width, "height": height}
        self.playwright: Any = None
        self.page: Any = None

    def open(self, path: str) -> Any:
        """Load a page anew. A browser that has died since the last one is replaced."""
        from playwright.sync_api import Error

        if self.page:
            with suppress(Error):
                self.page.goto(f"{ORIGIN}/{path}")
                return self.page
        self._launch()
        self.page.goto(f"{ORIGIN}/{path}")
        return self.page

    def close(self) -> None:
        if self.playwright:
            self.playwright.stop()
            self.playwright = self.page = None

    def _launch(self) -> None:
        from playwright.sync_api import Error, sync_playwright

        self.close()
        self.playwright = sync_playwright().start()
        program = os.environ.get("MINIWOB_CHROME_BINARY") or next(filter(None, map(shutil.which, _PROGRAMS)), None)
        try:
            chromium = self.playwright.chromium.launch(executable_path=program, args=list(_NO_NETWORK))
        except Error as error:
            raise ZerorlError(
                f"Chromium does not start: {brief(error)}. Install it with apt install chromium or with "
                "playwright install chromium, or name it in MINIWOB_CHROME_BINARY."
            ) from error
        self.page = chromium.new_page(viewport=self.size, timezone_id="UTC", locale="en-US", accept_downloads=False)
        self.page.context.route("**/*", self._answer)
        self.page.clock.install(time=0)
        self.page.clock.pause_at(START_TIME)

    def _answer(self, route: Any) -> None:
        url = route.request.url
        file = (self.folder / urlsplit(url).path.lstrip("/")).resolve()
        if url.startswith(f"{ORIGIN}/") and file.is_relative_to(self.folder) and file.is_file():
            route.fulfill(path=file, content_type="text/html; charset=utf-8" if file.suffix == ".html" else None)
        else:
            route.abort()
