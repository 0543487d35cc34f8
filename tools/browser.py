"""Get a Chromium for the explorer's tests, unless the machine has one that starts.

Playwright's installer comes first, since it needs no root. Then comes the system's package manager.
The headless shell is preferred, since it takes a third less time than the whole browser.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator

from playwright.sync_api import Browser, Error, Playwright, sync_playwright

CHROMIUM_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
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


def find_chromium() -> str | None:
    """QKOV_CHROMIUM if that is set, or else the system's. None stands for Playwright's own."""
    if chosen := os.environ.get("QKOV_CHROMIUM"):
        return shutil.which(chosen) or chosen
    return next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)


def launch(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS.split())


def chromium_starts() -> bool:
    """One that was downloaded may lack the system's libraries."""
    with sync_playwright() as playwright:
        try:
            launch(playwright).close()
        except Error as error:
            print(f"Chromium does not start: {error.message.splitlines()[0]}", file=sys.stderr)
            return False
        return True


def installers() -> Iterator[list[Command]]:
    """The commands of each way to get Chromium, in the order in which they are tried."""
    download = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
    yield [download]
    if shutil.which("apt-get"):
        yield [[*download, "--with-deps"]]  # which calls sudo itself
    for manager, steps in PACKAGE_MANAGERS.items():
        if shutil.which(manager):
            sudo = ["sudo"] if os.geteuid() and shutil.which("sudo") else []
            yield [[*sudo, manager, *step.split()] for step in steps]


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
