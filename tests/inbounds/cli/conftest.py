import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from inbounds.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    error: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `inbounds` in an empty folder that has the examples."""
    (tmp_path / "examples").symlink_to(Path(__file__).parents[3] / "examples")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Outcome(main(list(map(str, arguments))), *capsys.readouterr())

    return run
