"""attention.py with a fault: the store has no mask, so the last block of one head runs into the next."""

import torch
import triton
import triton.language as tl

QUERIES, KEYS = 128, 64  # in one block


@triton.jit
def attention_kernel(
    q, k, v, out, tokens, scale, WIDTH: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr
):
    head = tl.program_id(0).to(tl.int64) * tokens * WIDTH
    first = tl.program_id(1).to(tl.int64) * QUERIES
    rows = first + tl.arange(0, QUERIES)[:, None]
    features = tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + head + rows * WIDTH + features, rows < tokens, other=0.0)

    greatest = tl.full((QUERIES, 1), -float("inf"), tl.float32)
    total = tl.zeros((QUERIES, 1), tl.float32)
    mixed = tl.zeros((QUERIES, WIDTH), tl.float32)
    for start in range(0, min(first + QUERIES, tokens), KEYS):
        columns = start + tl.arange(0, KEYS)[:, None]
        keys = tl.load(k + head + columns * WIDTH + features, columns < tokens, other=0.0)
        values = tl.load(v + head + columns * WIDTH + features, columns < tokens, other=0.0)
        scores = tl.where(tl.trans(columns) <= rows, tl.dot(queries, tl.trans(keys)) * scale, -float("inf"))
        latest = tl.maximum(greatest, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - latest), tl.exp(greatest - latest)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        mixed = mixed * decay + tl.dot(weights.to(values.dtype), values)
        greatest = latest
    tl.store(out + head + rows * WIDTH + features, mixed / total)


def attention(q, k, v):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    batch, heads, tokens, width = q.shape
    assert k.shape == v.shape == q.shape and width in (16, 32, 64, 128)
    blocks = triton.cdiv(tokens, QUERIES)
    assert batch * heads < 2**31 and blocks < 2**16
    out = torch.empty_like(q)
    attention_kernel[(batch * heads, blocks)](q, k, v, out, tokens, width**-0.5, width, QUERIES, KEYS)
    return out
