"""Seeded mutants of CUDA kernels, and what the host's checked mode says of each at some sizes.

One text serves both compilers. For clang its macros are plain pointers and arrays. For the host they are
objects that tell checked mode of every access.
"""

import random
import re
import subprocess
from typing import NamedTuple

from inbounds.emitters.cuda import library
from inbounds.runtime import native


class Original(NamedTuple):
    """`arrays` has each one's type, direction and extent, and perhaps a limit on its values."""

    launch: str
    arrays: dict[str, tuple]
    requirement: str
    runs: list[dict[str, int]]
    body: str


def grid(**choices):
    runs = [{}]
    for name, values in choices.items():
        runs = [run | {name: value} for run in runs for value in values]
    return runs


ORIGINALS = {
    "guarded": Original(
        "cdiv(n, 64), 64",
        {"x": ("float", "in", "n"), "y": ("float", "out", "n")},
        "n <= 100000",
        grid(n=[1, 2, 63, 64, 65, 200]),
        """int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        float left = i > 0 ? x[i - 1] : 0.f;
        float right = i + 1 < n ? x[i + 1] : 0.f;
        y[n - 1 - i] = left + right;""",
    ),
    "strided": Original(
        "min(cdiv(rows * cols, 32), 3), 32",
        {
            "x": ("float", "in", "rows * cols"),
            "b": ("float", "in", "cols"),
            "y": ("float", "out", "rows * cols"),
        },
        "rows * cols <= 1000000",
        grid(rows=[1, 3, 40], cols=[1, 5, 33]),
        """for (int i = blockIdx.x * 32 + threadIdx.x; i < rows * cols; i += gridDim.x * 32) {
          int row = i / cols;
          int col = i % cols;
          y[col * rows + row] = x[i] + b[col];
        }""",
    ),
    "tree": Original(
        "cdiv(n, 128), 64",
        {"x": ("float", "in", "n"), "sums": ("float", "out", "cdiv(n, 128)")},
        "n <= 100000",
        grid(n=[1, 64, 65, 128, 300]),
        """SHARED(float, part, 64);
        int t = threadIdx.x;
        int i = blockIdx.x * 128 + t;
        float sum = i < n ? x[i] : 0.f;
        if (i + 64 < n) sum += x[i + 64];
        part[t] = sum;
        SYNC;
        for (int s = blockDim.x / 2; s > 0; s >>= 1) {
          if (t < s) part[t] = part[t] + part[t + s];
          SYNC;
        }
        if (t == 0) sums[blockIdx.x] = part[0];""",
    ),
    "tiled": Original(
        "cdiv(rows, 8) * cdiv(cols, 8), 64",
        {"x": ("float", "in", "rows * cols"), "y": ("float", "out", "rows * cols")},
        "rows <= 1000 && cols <= 1000",
        grid(rows=[1, 8, 19], cols=[1, 9, 24]),
        """SHARED(float, tile, 72);
        int across = (cols + 7) / 8;
        int top = blockIdx.x / across * 8;
        int left = blockIdx.x % across * 8;
        int u = threadIdx.x / 8;
        int v = threadIdx.x & 7;
        if (top + u < rows && left + v < cols) tile[u * 9 + v] = x[(top + u) * cols + left + v];
        SYNC;
        if (left + u < cols && top + v < rows) y[(left + u) * rows + top + v] = tile[v * 9 + u];""",
    ),
    "gather": Original(
        "n, 32",
        {
            "table": ("float", "in", "rows * width"),
            "ids": ("int", "in", "n", "rows"),
            "y": ("float", "out", "n * width"),
        },
        "n <= 1000 && rows <= 1000 && width <= 1000",
        grid(n=[1, 7], rows=[1, 4], width=[1, 32, 70]),
        """int id = ids[blockIdx.x];
        auto from = table + id * width;
        auto to = y + blockIdx.x * width;
        for (int c = threadIdx.x; c < width; c += 32) to[c] = from[c];""",
    ),
    "histogram": Original(
        "2, 64",
        {"keys": ("int", "in", "n"), "counts": ("int", "inout", "16")},
        "n <= 100000",
        grid(n=[1, 100, 300]),
        """SHARED(int, bins, 16);
        if (threadIdx.x < 16) bins[threadIdx.x] = 0;
        SYNC;
        for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += 128) ADD(bins, keys[i] >> 4 & 15, 1);
        SYNC;
        if (threadIdx.x < 16) ADD(counts, threadIdx.x, bins[threadIdx.x]);""",
    ),
    "scan": Original(
        "rows, 64",
        {"x": ("float", "in", "rows * 64"), "y": ("float", "out", "rows * 64")},
        "rows <= 1000",
        grid(rows=[1, 3]),
        """SHARED(float, cells, 128);
        int t = threadIdx.x;
        int side = 0;
        cells[t] = x[blockIdx.x * 64 + t];
        SYNC;
        for (int d = 1; d < 64; d *= 2) {
          float sum = cells[side * 64 + t];
          if (t >= d) sum += cells[side * 64 + t - d];
          side = 1 - side;
          cells[side * 64 + t] = sum;
          SYNC;
        }
        y[blockIdx.x * 64 + t] = cells[side * 64 + t];""",
    ),
    "warps": Original(
        "cdiv(rows, 2), 64",
        {"x": ("int", "in", "rows * cols"), "y": ("int", "out", "rows")},
        "rows <= 1000 && cols <= 1000",
        grid(rows=[1, 2, 5], cols=[1, 32, 45]),
        """int row = blockIdx.x * 2 + threadIdx.x / 32;
        int lane = threadIdx.x % 32;
        if (row >= rows) return;
        unsigned bits = 0;
        for (int c = lane; c < cols; c += 32) bits |= x[row * cols + c];
        for (int d = 16; d > 0; d /= 2) bits |= SHUFFLE(bits, d);
        if (lane == 0) y[row] = bits;""",
    ),
    "chunks": Original(
        "cdiv(n, 128), 32",
        {"x": ("float", "in", "n"), "y": ("float", "out", "n")},
        "n <= 100000",
        grid(n=[1, 3, 4, 127, 128, 261]),
        """int first = (blockIdx.x * 32 + threadIdx.x) * 4;
        auto from = x + first;
        for (int k = 0; k < 4; ++k) {
          if (first + k >= n) break;
          y[first + k] = from[0];
          from = from + 1;
        }""",
    ),
    "staged": Original(
        "rows, 32",
        {"x": ("float", "in", "rows * cols"), "y": ("float", "out", "rows * 32")},
        "rows <= 1000 && cols <= 1000",
        grid(rows=[1, 2], cols=[1, 32, 33, 100]),
        """SHARED(float, stage, 32);
        int t = threadIdx.x;
        float sum = 0.f;
        for (int start = 0; start < cols; start += 32) {
          stage[t] = start + t < cols ? x[blockIdx.x * cols + start + t] : 0.f;
          SYNC;
          sum += stage[t ^ 1] + stage[31 - t];
          SYNC;
        }
        y[blockIdx.x * 32 + t] = sum;""",
    ),
}

_OPERATORS = {
    "<": ["<=", ">"], ">": [">="], ">=": [">"], "==": ["!=", ">="], "+": ["-", "*"], "-": ["+"], "*": ["+"],
    "/": ["%", "*"], "%": ["/"], "&&": ["||"], "&": ["|"], "^": ["+"], ">>": ["<<"], "SYNC": [""],
    "return": [""], "break": ["continue", ""],
    "threadIdx.x": ["blockIdx.x"], "blockIdx.x": ["threadIdx.x", "0"],
    "blockDim.x": ["gridDim.x"], "gridDim.x": ["1"],
}  # fmt: skip
_TOKEN = re.compile(r"\w+\.\w+|\w+|>>=|[-+*/|<>=!]=|&&|>>|\+\+|\S")


class Mutant(NamedTuple):
    name: str
    original: Original
    body: str


def mutations(original):
    """Every body that differs in one token. A size may turn into another."""
    body, sizes = original.body, list(original.runs[0])
    for token in _TOKEN.finditer(body):
        text, line = token[0], body[body.rfind("\n", 0, token.start()) + 1 :].partition("\n")[0]
        others = _OPERATORS.get(text, [])
        if text.isdigit():
            others = {str(each) for each in (int(text) + 1, max(0, int(text) - 1), int(text) * 2)} - {text}
        elif text in sizes:
            others = [each for each in sizes if each != text]
        if ("auto" in line or "from = " in line) and body[token.start() - 2].isalpha() and text == "+":
            others = ["-"]  # a pointer is not multiplied
        if "float" in line or "sum" in line or "part[t] +" in line or "] + b" in line:
            others = [each for each in others if each not in ("%", "|")]
        yield from (body[: token.start()] + other + body[token.end() :] for other in sorted(others))


def mutants(count, seed):
    """The originals, and then `count` different mutants."""
    pool = [(name, each, body) for name, each in ORIGINALS.items() for body in dict.fromkeys(mutations(each))]
    chosen = random.Random(seed).sample(pool, count)
    unchanged = [Mutant(name, each, each.body) for name, each in ORIGINALS.items()]
    return unchanged + [Mutant(f"{name}_{k}", each, body) for k, (name, each, body) in enumerate(chosen)]


_FOR_CLANG = """
#define SHARED(type, name, count) __shared__ type name[count]
#define SYNC __syncthreads()
#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffff, value, distance)
#define ADD(array, index, value) atomicAdd(&array[index], value)
"""


def cuda_source(all_mutants):
    pieces = [_FOR_CLANG]
    for name, original, body in all_mutants:
        extents = [
            f"{array}: {direction}[{extent}]" + "".join(f" values(0, {each} - 1)" for each in limit)
            for array, (_, direction, extent, *limit) in original.arrays.items()
        ]
        parameters = [f"{type}* {array}" for array, (type, *_) in original.arrays.items()]
        parameters += [f"int {size}" for size in original.runs[0]]
        pieces.append(
            f"// inbounds: <<<{original.launch}>>>; {'; '.join(extents)}; require {original.requirement}"
        )
        pieces.append(f'extern "C" __global__ void {name}({", ".join(parameters)}) {{\n{body}\n}}')
    return "\n".join(pieces)


_FOR_HOST = r"""
extern "C" { int fork(); int waitpid(int, int*, int); unsigned alarm(unsigned); }
static struct { unsigned x; } blockDim, gridDim;
static long long steps;
constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

template <class T> struct Element {
  int slot; long long index; int line;
  T& at(host::Use use) const {
    host::check(slot, index, 1, use, line);
    if (use != host::READ && !host::regions[slot].written) FAULT("a write to an input");
    return ((T*)host::regions[slot].start)[index];
  }
  operator T() const { return at(host::READ); }
  void operator=(T value) const { at(host::WRITE) = value; }
  void operator=(const Element& other) const { *this = T(other); }
};
template <class T> struct Pointer {
  int slot; long long start;
  Element<T> operator[](long long index) const { return {slot, start + index, 1}; }
  Pointer operator+(long long distance) const { return {slot, start + distance}; }
  Pointer operator-(long long distance) const { return {slot, start - distance}; }
};
template <class T> Pointer<T> array(int slot, const char* name, long long count, bool written, int limit) {
  T* data = (T*)host::zeros(count, sizeof(T));
  for (long long k = 0; k < count; ++k) data[k] = limit ? (k % 2 ? 0 : limit - 1) : int(host::Order::draw());
  host::regions[slot] = {name, (char*)data, count, sizeof(T), host::GLOBAL, written};
  return {slot, 0};
}
static void require_filled(int slot) {
  const host::Region& region = host::regions[slot];
  for (long long k = 0; k < region.elements; ++k) {
    const host::History* writes = region.histories[host::WRITE];
    if (!writes || !writes[k].last.line) FAULT("%s is not filled", region.name);
  }
}
#define SHARED(type, name, count) static type name##_cells[count]; \
  host::declare(8, #name, name##_cells, count, sizeof(type), host::SHARED); const Pointer<type> name{8, 0}
#define SYNC (host::line = __LINE__, __syncthreads())
#define SHUFFLE(value, distance) (host::line = __LINE__, __shfl_xor_sync(0xffffffff, value, distance))
#define ADD(array, index, value) (array[index].at(host::ATOMIC_WRITE) += unsigned(value))
#define for(...) for (__VA_ARGS__) if (++steps > 3000000) _exit(0); else
"""
_STACK_BYTES = 1 << 16


def host_source(all_mutants):
    """Each mutant runs in a process of its own. A loop that does not end shows nothing."""
    headers = "".join(map(library.read, ("host.h", "checked.h", "fibers.h")))
    pieces = ["#define CHECKED", headers, _FOR_HOST]
    for name, original, body in all_mutants:
        sizes = ", ".join(f"int {size}" for size in original.runs[0])
        made, filled = [], []
        for slot, (array, (type, direction, extent, *limit)) in enumerate(original.arrays.items()):
            written = int(direction != "in")
            made.append(
                f'auto {array} = array<{type}>({slot}, "{array}", {extent}, {written}, {[*limit, 0][0]});'
            )
            filled += [f"require_filled({slot});"] * (direction == "out")
        blocks, _, threads = original.launch.rpartition(", ")
        pieces.append(
            f"""static void run_{name}({sizes}) {{
            host::start_kernel("{name}", 9); {" ".join(made)}
            gridDim.x = {blocks}, blockDim.x = {threads};
            host::run_fibers(gridDim.x, blockDim.x, {_STACK_BYTES}, [&] {{\n{body}\n}});
            {" ".join(filled)}\n}}"""
        )
    pieces.append("int main() { int status;")
    for name, original, _ in all_mutants:
        calls = " ".join(f"run_{name}({', '.join(map(str, run.values()))});" for run in original.runs)
        pieces.append(
            f'if (!fork()) {{ dprintf(2, "\\n@{name} "); {calls} _exit(0); }} waitpid(-1, &status, 0);'
        )
        pieces.append('if (status & 127) dprintf(2, "signal %d", status & 127);')
    return "\n".join([*pieces, "}"])


def faults(all_mutants, folder):
    """What checked mode finds wrong with each, or an empty text."""
    program = folder / "checked"
    program.write_bytes(native.Compiler("the mutants", "-fwrapv").compile(host_source(all_mutants)))
    program.chmod(0o700)
    printed = subprocess.run([program], capture_output=True, text=True, check=True, timeout=600).stderr
    return dict(re.findall(r"^@(\w+) (.*)$", printed, re.MULTILINE))
