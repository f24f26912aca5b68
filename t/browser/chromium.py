"""Headless Chromium, which can reach nothing but loopback. Every name under .test leads there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from servers import PATIENCE_SECONDS, Gateway


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "chromium is not on PATH: name it in CHROMIUM"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    options = [
        "--disable-gpu",
        "--no-proxy-server",
        "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


def sign_in(page: Page, gateway: Gateway, place: str = "/throttle/") -> None:
    page.goto(gateway.origin + place)
    page.get_by_label("Token").fill(gateway.token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
