"""a @ b, with the tiles of the result taken in groups of rows, so that neighbours share a cache."""

import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"BM": 128, "BN": 128, "BK": 32}), triton.Config({"BM": 64, "BN": 256, "BK": 64})],
    key=["m", "n", "k"],
)
@triton.jit
def matmul_kernel(
    a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr
):
    m, n, k = tl.cast(m, tl.int64), tl.cast(n, tl.int64), tl.cast(k, tl.int64)
    tile = tl.program_id(0)
    tiles_in_group = GROUP * tl.cdiv(n, BN)
    first = tile // tiles_in_group * GROUP
    height = min(tl.cdiv(m, BM) - first, GROUP)
    rows = (first + tile % tiles_in_group % height) * BM + tl.arange(0, BM)[:, None]
    columns = tile % tiles_in_group // height * BN + tl.arange(0, BN)[None, :]

    depth = tl.arange(0, BK)
    lefts = a + rows * k + depth[None, :]
    rights = b + depth[:, None] * n + columns
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        left = tl.load(lefts, (rows < m) & (start + depth[None, :] < k), other=0.0)
        right = tl.load(rights, (start + depth[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
        lefts += BK
        rights += BK * n
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a, b):
    a, b = a.contiguous(), b.contiguous()
    (m, k), n = a.shape, b.shape[1]
    assert b.shape[0] == k and m < 2**31 and n < 2**31
    c = a.new_empty(m, n)

    def grid(meta):
        return (triton.cdiv(m, meta["BM"]) * triton.cdiv(n, meta["BN"]),)

    matmul_kernel[grid](a, b, c, m, n, k, GROUP=8)
    return c
