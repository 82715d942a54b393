"""No mutant that Triton's interpreter shows unsafe is proved, and nearly all of those are refuted."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

import inbounds
from tests.inbounds.capture import mutants
from tests.seeds import seeds

pytest.importorskip("torch", "2.11")
pytest.importorskip("triton", "3.6")


def interpreted(cases):
    command, environment = [sys.executable, mutants.__file__], os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, input=json.dumps(cases), env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdict(path, name):
    wrapper = getattr(mutants.load(path), name)
    return inbounds.prove_call(wrapper, inbounds.example("f32[m=20, n=30]"), timeout=600).verdict


def test_mutants(tmp_path):
    originals = [(str(mutants.ORIGINALS), name) for name in mutants.WRAPPERS]
    cases = []
    for place, (text, name) in enumerate(dict.fromkeys(map(mutants.mutant, seeds(20, 420)))):
        (path := tmp_path / f"mutant{place}.py").write_text(text)
        cases.append((str(path), name))
    shown = interpreted(originals + cases)
    assert not any(shown[: len(originals)])
    assert [each for each in originals if verdict(*each) != "proved"] == []

    unsafe = [case for case, is_unsafe in zip(cases, shown[len(originals) :], strict=True) if is_unsafe]
    verdicts = {case: verdict(*case) for case in unsafe}
    counts = Counter(map(str, verdicts.values()))
    print(f"{len(cases)} mutants, of which the interpreter shows {len(unsafe)} unsafe: {dict(counts)}")
    assert [case for case, found in verdicts.items() if found == "proved"] == []
    assert len(unsafe) >= len(cases) / 2
    assert counts["refuted"] >= 0.95 * len(unsafe)
