"""softmax.py with a fault: the offset of a row is computed in 32 bits."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, out, stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * stride + columns, inside, other=-float("inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out + row * width + columns, weights / tl.sum(weights), inside)


def softmax(x):
    rows, width = x.shape
    assert rows < 2**31 and 0 < width <= 65536 and x.stride(1) == 1
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    softmax_kernel[(rows,)](x, out, x.stride(0), width, triton.next_power_of_2(width))
    return out
