"""Puts a document into the page. The script builds all that is shown, and sets users' text only as text."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from string import Template


def render(document: Mapping[str, object]) -> str:
    page, style, script = (
        Path(__file__).with_name(f"page.{ending}").read_text(encoding="utf-8")
        for ending in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(document).replace("<", "\\u003c")  # so that nothing in it can end its element
    return Template(page).substitute(style=style, script=script, digest=digest, data=data)
