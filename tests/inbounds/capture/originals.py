"""Safe kernels for the mutants to start from. Each wrapper `f` launches `f_kernel`."""

import triton
import triton.language as tl


@triton.jit
def scale_kernel(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 2 * tl.load(x + offsets, mask=offsets < n), mask=offsets < n)


def scale(x):
    out = x.new_empty(x.shape)
    scale_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), 256)


@triton.jit
def row_sums_kernel(x, out, stride, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    pointers = x + row * stride + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        total += tl.load(pointers, mask=start + tl.arange(0, BLOCK) < width, other=0.0)
        pointers += BLOCK
    tl.store(out + row, tl.sum(total))


def row_sums(x):
    rows, width = x.shape
    assert rows < 2**30 and width < 2**20
    row_sums_kernel[(rows,)](x, x.new_empty(rows), x.stride(0), width, 512)


@triton.jit
def transpose_kernel(x, out, m, n, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(
        x + rows[:, None] * n + columns[None, :], mask=(rows[:, None] < m) & (columns[None, :] < n)
    )
    inside = (columns[:, None] < n) & (rows[None, :] < m)
    tl.store(out + columns[:, None] * m + rows[None, :], tl.trans(tile), mask=inside)


def transpose(x):
    m, n = x.shape
    assert m < 2**30 and n < 2**19
    transpose_kernel[(triton.cdiv(m, 16), triton.cdiv(n, 16))](x, x.new_empty(n, m), m, n, 16)


@triton.jit
def smooth_kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at - 1, mask=(0 < at) & (at < n), other=0.0)  # noqa: SIM300
    right = tl.load(x + tl.minimum(at + 1, n - 1))
    tl.store(out + at, left + right, mask=at < n)


def smooth(x):
    smooth_kernel[(triton.cdiv(x.numel(), 128),)](x, x.new_empty(x.numel()), x.numel(), 128)


@triton.jit
def column_sums_kernel(x, out, rows, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * 2
    if rows <= row:
        return
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    last = tl.minimum(row + 2, rows)
    while row < last:
        tl.atomic_add(
            out + columns, tl.load(x + row * width + columns, mask=columns < width), mask=columns < width
        )
        row += 1


def column_sums(x):
    rows, width = x.shape
    assert rows < 2**30 and width < 2**20
    column_sums_kernel[(rows, triton.cdiv(width, 64))](x, x.new_zeros(width), rows, width, 64)


@triton.jit
def reverse_kernel(x, out, n, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * BLOCK
    for step in range(0, BLOCK, 32):
        at = start + step + tl.arange(0, 32)
        tl.store(out + (n - 1 - at), tl.load(x + at, mask=at < n), mask=at < n)


def reverse(x):
    reverse_kernel[(triton.cdiv(x.numel(), 128),)](x, x.new_empty(x.numel()), x.numel(), 128)
