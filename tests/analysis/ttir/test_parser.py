import pytest

from inbounds import ParseError
from inbounds.analysis.ttir.ir import Location, Type
from inbounds.analysis.ttir.parser import parse_ttir

TEXT = """\
#loc = loc("k.py":6:0)
"builtin.module"() ({
  "tt.func"() <{function_type = (!tt.ptr<f32>, i1) -> (), sym_name = "k", sym_visibility = "public"}> ({
  ^bb0(%x: !tt.ptr<f32> loc("x"(#loc)), %c: i1 loc(unknown), %d: !tt.tensordesc<16x8xbf16> loc(#loc)):
    %pair:2 = "scf.if"(%c) ({
      %0 = "arith.constant"() <{value = dense<-3> : tensor<4xi64>}> : () -> tensor<4xi64> loc(#loc2)
      "scf.yield"(%0, %x) : (tensor<4xi64>, !tt.ptr<f32>) -> () loc(#loc)
    }, {
    }) {unroll, order = array<i32: 1, 0>} : (i1) -> (tensor<4xi64>, tensor<4x!tt.ptr<f32>>) loc(#loc1)
    "tt.call"(%pair#0) <{callee = @"f__(1,)c: (a) -> b"}> : (tensor<4xi64>) -> () loc(#loc)
    "cf.cond_br"(%c)[^bb1, ^bb1] : (i1) -> () loc(#loc)
  ^bb1:  // 2 preds: ^bb0, ^bb0
    "tt.return"() : () -> () loc(#loc)
  }) {noinline = false} : () -> () loc(#loc)
}) : () -> () loc(#loc)
#loc1 = loc("k.py":7:4)
#loc2 = loc("name"(#loc1))
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_module_is_read(ending):
    first, second = parse_ttir(TEXT.replace("\n", ending)).entry.regions[0]
    branch, call, jump = first.operations
    assert first.arguments[2].type == Type("tensordesc", pointee=Type("bf16", (16, 8)))
    assert branch.results[1] == ("%pair#1", Type("ptr", (4,), Type("f32")))
    assert branch.integers("order") == (1, 0) and "unroll" in branch.attributes
    assert branch.regions[1] == ()
    constant = branch.regions[0][0].operations[0]
    assert (constant.integer("value"), constant.location) == (-3, Location("k.py", 7, 4))
    assert call.symbol("callee") == "f__(1,)c: (a) -> b"
    assert jump.successors == (second.label,) * 2


@pytest.mark.parametrize(
    "text",
    ["", TEXT[: TEXT.index("    }, {")], TEXT.replace("%pair:2", "%pair:3"), "module { tt.func @k() {} }"],
)
def test_malformed_text_is_refused(text):
    with pytest.raises(ParseError, match="generic form"):
        parse_ttir(text)
