"""The page, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from inbounds.analysis.proofs.plans import prove_plan
from inbounds.explain import document, page
from tests import hlo

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")
# It opens the page in a frame, points at one element of the first grid, and writes down what it sees.
VISITOR = """<iframe src="page.html" onload="
  const page = contentDocument, cells = page.querySelectorAll('.cell.touched');
  cells[%d].dispatchEvent(new Event('mouseenter'));
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText, caption: page.querySelector('output').value, scripts: page.scripts.length,
    images: page.images.length, outside: page.querySelectorAll('.outside').length,
    colours: new Set([...cells].map(cell => cell.style.backgroundColor)).size,
  })"></iframe><pre></pre>"""


def visit(cell):
    Path("visitor.html").write_text(VISITOR % cell, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-background-networking",
        "--allow-file-access-from-files",
        "--user-data-dir=profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it does not start as root otherwise
    done = subprocess.run(
        [BROWSER, *flags, "--dump-dom", "visitor.html"], capture_output=True, text=True, timeout=120
    )
    return json.loads(html.unescape(re.findall("<pre>(.*)</pre>", done.stdout)[0]))


def test_a_program(command):
    assert command("explain", "examples/bias_relu.hlo", "-o", "page.html").status == 0
    seen = visit(5)
    assert re.match(r"element \[0, 5\]: block = 0, thread = 0, lane = 5 \(warp 0\)", seen["caption"])
    assert seen["colours"] > 2 and all(
        each in seen["text"] for each in ("proved", "it is a result", "__global__")
    )


def test_a_map_is_shown_at_its_witness(command):
    text = "(b, t) -> (b * 64 + t / 2 * 2 + t mod 2), domain: b in [0, n ceildiv 64 - 1], t in [0, 63]"
    assert command("explain", "--map", text, "--shape", "n", "-o", "page.html").status == 0
    seen = visit(40)
    assert seen["caption"] == "element [40], outside the shape: n = 1, b = 0, t = 40 (warp 1)"
    assert seen["outside"] == 63 and all(
        each in seen["text"] for each in ("witness: n = 1", "-> (b * 64 + t),")
    )


def test_names_stay_text(command):
    name = "</script><img src=x><script>$data <!--"
    plan = hlo.planned(hlo.entry("x = f32[4] parameter(0)", "y = negate(x)"))
    plan = replace(plan, name=name, fusions=(replace(plan.fusions[0], roots=(name,)),))
    Path("page.html").write_text(page.render(document.of_program(plan, prove_plan(plan))), encoding="utf-8")
    seen = visit(0)
    assert (seen["text"].count(name), seen["scripts"], seen["images"]) == (2, 2, 0)
