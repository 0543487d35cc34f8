"""One explanation's page, with the explorer's styles and scripts, as a single file."""

import re

from qkov.circuits.architecture import Architecture
from qkov.report.explorer.overview import bare_overview
from qkov.report.explorer.site import STATIC
from qkov.report.explorer.values import JsObject, script

STYLE = re.compile(r'<link rel="stylesheet" href="(.+?)">')
SCRIPT = re.compile(r' *<script defer src="(.+?)"></script>\n')


def single_page(arch: Architecture, labels: list[str], page: JsObject) -> str:
    """`page` is a prompt's, with the `model`'s title, its `change` and the `notes` on the input."""
    index = (STATIC / "index.html").read_text("utf-8")
    *libraries, app = [(STATIC / name).read_text("utf-8") for name in SCRIPT.findall(index)]
    overview = bare_overview(arch, labels) | {"model": page["model"]}
    pieces = {"overview": overview, "live": None, "single": page}
    data = [script(name, piece).decode() for name, piece in pieces.items()]
    scripts = "".join(f"<script>\n{code}</script>\n" for code in (*libraries, *data, app))
    styled = STYLE.sub(
        lambda link: f"<style>{(STATIC / link[1]).read_text('utf-8')}</style>", index
    )
    return SCRIPT.sub("", styled).replace("</body>", f"{scripts}</body>")
