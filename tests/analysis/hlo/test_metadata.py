"""An error in generated HLO names the line of the source that it was generated from."""

import pytest

import inbounds

TABLES = r"""HloModule m
FileNames
1 "lib.py"
2 "mod\303\250le \"a\".py"
FileLocations
1 {file_name_id=1 function_name_id=1 line=3}
2 {file_name_id=2 function_name_id=1 line=12 end_line=14}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}
"""


def message_of(text):
    with pytest.raises(inbounds.InboundsError) as caught:
        inbounds.compile(text, "reference")
    return str(caught.value).splitlines()[0]


@pytest.mark.parametrize("op", ["fft(x)", "add(x)"], ids=["unsupported", "ill-formed"])
@pytest.mark.parametrize(
    ("metadata", "ending"),
    [
        ("stack_frame_id=2", '(from modèle "a".py:12)'),
        ('op_name="source_line=1" source_file="a\\033[2J.py" source_line=7', "(from a [2J.py:7)"),
        ("stack_frame_id=9", None),
    ],
)
def test_the_line_in_the_metadata(op, metadata, ending):
    message = message_of(
        f"{TABLES}main {{ x = f32[4] parameter(0)\ny = f32[4] {op}, metadata={{{metadata}}} }}"
    )
    assert message.endswith(ending) if ending else "(from" not in message


@pytest.mark.parametrize("dialect", ["stablehlo", "hlo"])
def test_what_jax_writes(dialect):
    jax = pytest.importorskip("jax")

    def ranked(x):
        return jax.numpy.sort(x)

    message = message_of(jax.jit(ranked).lower(jax.numpy.ones(4)).as_text(dialect, debug_info=True))
    assert message.endswith(f"test_metadata.py:{ranked.__code__.co_firstlineno + 1})")
