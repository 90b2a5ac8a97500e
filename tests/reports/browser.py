"""Headless Chromium without network access."""

import os
import shutil
from typing import NamedTuple

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait


class Viewport(NamedTuple):
    width: int
    height: int
    mobile: bool


LAPTOP, PHONE = Viewport(1366, 900, mobile=False), Viewport(390, 844, mobile=True)
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


class Browser:
    def __init__(self):
        chromium_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
        if not (chromium_path and driver_path):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and its driver")
        options = webdriver.ChromeOptions()
        options.binary_location = chromium_path
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in _FLAGS:
            options.add_argument(flag)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver_path))

    def open_page(self, path, viewport=LAPTOP):
        """Load the page, and scroll to each card until all are rendered."""
        self.driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", viewport._asdict() | {"deviceScaleFactor": 1}
        )
        self.driver.get(path.as_uri())
        script = (
            "pendingRenderers.keys().next().value?.scrollIntoView(); return !pendingRenderers.size"
        )
        wait = WebDriverWait(self.driver, timeout=120, poll_frequency=0.05)
        wait.until(lambda _: self.run_script(script))
        self.run_script("scrollTo(0, 0)")

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find_elements(self, selector):
        return self.driver.find_elements("css selector", selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run_script(script, selector)

    def list_requested_resources(self):
        return self.run_script("return performance.getEntriesByType('resource').map((e) => e.name)")

    def read_console_messages(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]
