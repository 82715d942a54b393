"""Runs the examples in README.md and docs/.

A page's `pycon` blocks are one doctest. In its `console` blocks, each `$ inbounds ...` line is run, and must
print the lines shown under it, if there are any. `...` stands for any text, and spacing is free.
"""

import doctest
import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from inbounds.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# A command goes on after a backslash, and inside quotes.
COMMAND = re.compile(r"""^\$ ((?:\\\n|'[^']*'|"[^"]*"|.)*)\n((?:(?!\$ ).*\n)*)""", re.MULTILINE)
FAILURES = {2: "error", 3: "unknown"}  # a page may show these exit statuses, if it shows the word


def only(language, page):
    """The page with all but that language's blocks blanked, so that line numbers hold."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        is_fence = line.lstrip().startswith("```")
        lines.append(line if inside and not is_fence else "")
        inside = line.strip() == f"```{language}" if is_fence else inside
    return "\n".join(lines) + "\n"


def skip_without_releases_for(text):
    if re.search(r"examples.triton", text):
        pytest.importorskip("torch", "2.11")
        pytest.importorskip("triton", "3.6")
    if 'backend="inbounds"' in text:
        pytest.importorskip("torch", "2.9")


def pages_with(language):
    blocks = {page: only(language, page) for page in PAGES}
    return [
        pytest.param(page, id=page.name, marks=[pytest.mark.clang] * ("examples/cuda/" in text))
        for page, text in blocks.items()
        if text.strip()
    ]


@pytest.fixture(autouse=True)
def like_the_root(tmp_path, monkeypatch):
    """A folder that reads like the repository's root, and takes the files that examples write."""
    for name in ("examples", "docs", "benchmarks", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_COLOR", "1")


@pytest.mark.parametrize("page", pages_with("pycon"))
def test_python_examples(page):
    text = only("pycon", page)
    skip_without_releases_for(text)
    for framework in re.findall(r">>> (?:import|from) (jax|torch|triton)\b", text):
        pytest.importorskip(framework)
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, page.name, str(page), 0)
    report = []
    results = doctest.DocTestRunner(optionflags=FLAGS).run(examples, out=report.append)
    assert results.attempted and not results.failed, "".join(report)


@pytest.mark.parametrize("page", pages_with("console"))
def test_command_examples(page):
    text, faults = only("console", page), []
    skip_without_releases_for(text)
    for command, shown in COMMAND.findall(text):
        program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
        if program != "inbounds":
            continue
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            status = main(arguments)
        is_expected = status in (0, 1) or FAILURES[status] in shown.lower()
        agrees = not shown.strip() or doctest.OutputChecker().check_output(shown, printed.getvalue(), FLAGS)
        if not (is_expected and agrees):
            faults.append(f"$ {command}\nexits {status} and prints:\n{printed.getvalue()}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
