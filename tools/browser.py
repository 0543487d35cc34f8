"""Get a Chromium for the explorer's tests, unless the machine has one that starts.

Playwright's installer comes first, since it needs no root. Then comes the system's package manager.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator

from playwright.sync_api import Error, sync_playwright

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
PACKAGE_MANAGERS = {
    "apt-get": ["update -qq", "install -y -qq chromium"],
    "dnf": ["install -y chromium"],
    "pacman": ["-S --noconfirm chromium"],
    "zypper": ["--non-interactive install chromium"],
}
NO_CHROMIUM = (
    "The explorer's tests need Chromium, which `make browser` gets. If it cannot, install it "
    "(`sudo apt-get install chromium`), or set QKOV_CHROMIUM to the path of a Chromium or Chrome."
)

Command = list[str]


def find_chromium(*downloaded: str) -> str | None:
    """QKOV_CHROMIUM if that is set. Or else the system's, and then one that was `downloaded`."""
    chosen = os.environ.get("QKOV_CHROMIUM")
    names = [chosen] if chosen else [*CHROMIUM_NAMES, *downloaded]
    return next(filter(None, map(shutil.which, names)), None)


def chromium_starts() -> bool:
    """One that was downloaded may lack the system's libraries."""
    with sync_playwright() as playwright:
        path = find_chromium(playwright.chromium.executable_path)
        if path is None:
            return False
        try:
            playwright.chromium.launch(executable_path=path, args=FLAGS.split()).close()
        except Error as error:
            print(f"{path} does not start: {error.message}", file=sys.stderr)
            return False
        return True


def installers() -> Iterator[list[Command]]:
    """The commands of each way to get Chromium, in the order in which they are tried."""
    playwright = [sys.executable, "-m", "playwright"]
    yield [[*playwright, "install", "--no-shell", "chromium"]]
    if shutil.which("apt-get") and find_download():
        yield [[*playwright, "install-deps", "chromium"]]  # which calls sudo itself
    for manager, steps in PACKAGE_MANAGERS.items():
        if shutil.which(manager):
            sudo = ["sudo"] if os.geteuid() and shutil.which("sudo") else []
            yield [[*sudo, manager, *step.split()] for step in steps]


def find_download() -> str | None:
    with sync_playwright() as playwright:
        return shutil.which(playwright.chromium.executable_path)


def main() -> None:
    if chromium_starts():
        return
    if chosen := os.environ.get("QKOV_CHROMIUM"):
        sys.exit(f"QKOV_CHROMIUM is {chosen}, which is no browser that starts. Mend or unset it.")
    for commands in installers():
        for command in commands:
            print(f"Getting Chromium for the tests: {shlex.join(command)}", flush=True)
            subprocess.run(command, check=False)
        if chromium_starts():
            return
    sys.exit(NO_CHROMIUM)


if __name__ == "__main__":
    main()
