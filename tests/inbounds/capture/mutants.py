"""Seeded faults in the kernels of originals.py, and an oracle that shares nothing with the prover.

The oracle is Triton's interpreter with every access checked. Tensors are only ranges of addresses, so they
can be large enough for 32 bits to wrap. It needs TRITON_INTERPRET=1, so it is this file, run as a script.
"""

import ast
import copy
import importlib.util
import json
import random
import sys
from pathlib import Path

ORIGINALS = Path(__file__).with_name("originals.py")
WRAPPERS = ("scale", "row_sums", "transpose", "smooth", "column_sums", "reverse")
SHAPES = [(1, 1), (3, 5), (4, 128), (2, 513), (17, 16), (2**21 + 3, 1031)]
SPACING = 1 << 44  # bytes between tensors
ENDS = 2  # programs that run at each end of an axis of the grid


def changes(node):
    """Each faulty expression that may stand in for this one."""
    text = ast.unparse(node)
    match node:
        case ast.Call(ast.Attribute(value, "to")):
            yield value
        case ast.Call(ast.Attribute(_, "cdiv"), [count, size]):
            yield ast.BinOp(count, ast.FloorDiv(), size)
            yield ast.parse(f"{text} + 1", mode="eval").body
        case ast.Call(ast.Attribute(_, "minimum"), [first, _]):
            yield first
        case ast.Call(function, arguments, keywords) if "mask" in [each.arg for each in keywords]:
            yield ast.Call(
                function, arguments, [each for each in keywords if each.arg not in ("mask", "other")]
            )
        case ast.BinOp(left, ast.BitAnd(), right):
            yield from (left, right)
        case ast.Compare(left, [ast.Lt() | ast.LtE() as op], others):
            yield ast.Compare(left, [ast.LtE() if isinstance(op, ast.Lt) else ast.Lt()], others)
        case ast.Name(name, ast.Load()) if name in (
            "n",
            "m",
            "width",
            "rows",
            "stride",
            "row",
            "at",
            "start",
        ):
            yield from (ast.parse(f"{text} {sign} 1", mode="eval").body for sign in "+-")


def mutant(seed):
    """A module with one or two faults in one wrapper or its kernel, and that wrapper's name."""
    rng, tree = random.Random(seed), ast.parse(ORIGINALS.read_text(encoding="utf-8"))
    name = rng.choice(WRAPPERS)
    tree.body = [each for each in tree.body if getattr(each, "name", name) in (name, f"{name}_kernel")]
    for _ in range(rng.choice([1, 2, 2])):
        options = [(node, changed) for node in ast.walk(tree) for changed in changes(node)]
        kind = rng.choice(sorted({type(node).__name__ for node, _ in options}))
        old, new = rng.choice([pair for pair in options if type(pair[0]).__name__ == kind])
        new = copy.deepcopy(new)
        old.__class__, old.__dict__ = type(new), vars(new)
    return ast.unparse(tree), name


def load(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


class Stray(BaseException):
    """An access outside every tensor."""


def install_oracle():
    """Returns the class of the tensors to call a wrapper with."""
    import numpy as np
    import triton.language as tl
    from triton.runtime import interpreter

    builder, lengths = interpreter.interpreter_builder, []

    class Addresses:
        dtype = tl.float32

        def __init__(self, *shape):
            self.shape = shape[0] if isinstance(shape[0], tuple) else shape
            lengths.append(4 * self.numel())
            self.address = len(lengths) * SPACING

        new_empty = new_zeros = classmethod(lambda cls, *shape: cls(*shape))

        def numel(self):
            return int(np.prod(self.shape))

        def stride(self, axis):
            return int(np.prod(self.shape[axis + 1 :]))

        def data_ptr(self):
            return self.address

    def touch(pointers, mask):
        for address in pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)].tolist():
            number, offset = divmod(address, SPACING)
            if not (1 <= number <= len(lengths) and offset < lengths[number - 1]):
                raise Stray
        return interpreter.TensorHandle(np.zeros(pointers.data.shape, np.float32), tl.float32)

    builder.create_masked_load = lambda pointers, mask, *_: touch(pointers, mask)
    builder.create_masked_store = lambda pointers, value, mask, *_: touch(pointers, mask)
    builder.create_atomic_rmw = lambda op, pointers, value, mask, *_: touch(pointers, mask)

    patch_tensor = interpreter._patch_lang_tensor

    def with_any_numpy(tensor, scope):  # Triton 3.6 calls int() on an array, which NumPy 2.4 refuses
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = with_any_numpy
    executor, call = interpreter.GridExecutor, interpreter.GridExecutor.__call__

    def call_at_ends(self, *arguments, **keywords):
        grid = (*self.grid, 1, 1)[:3]
        ids = [sorted({*range(count)[:ENDS], *range(count)[-ENDS:]}) for count in grid]
        self.grid = tuple(map(len, ids))
        builder.set_grid_dim = lambda *_: setattr(builder, "grid_dim", grid)
        builder.set_grid_idx = lambda *at: setattr(builder, "grid_idx", tuple(map(list.__getitem__, ids, at)))
        call(self, *arguments, **keywords)

    executor.__call__ = call_at_ends
    executor._init_args_hst = lambda self, arguments, keywords: (arguments, keywords)
    executor._restore_args_dev = lambda *_: None
    return Addresses


def is_unsafe(wrapper, tensor):
    for shape in SHAPES:
        try:
            wrapper(tensor(*shape))
        except Stray:
            return True
        except AssertionError:
            continue
    return False


if __name__ == "__main__":
    tensor = install_oracle()
    cases = json.load(sys.stdin)
    print(json.dumps([is_unsafe(getattr(load(path), name), tensor) for path, name in cases]))
