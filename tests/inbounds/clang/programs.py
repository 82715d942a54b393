"""Seeded C++ programs on integers, which show values as they go. g++ says what they must show."""

import random

TYPES = ["int", "unsigned", "long long", "unsigned long long", "short", "unsigned char", "bool"]
MODULUS = 1_000_003
_CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "7",
    "31",
    "-1",
    "-32",
    "255u",
    "1000",
    "0x7fffffff",
    "0x80000000u",
    "5000000000ll",
]

# `DEVICE` and `SHOW` are each compiler's own.
PRELUDE = """
struct Pair { int first; short second; unsigned rest[2]; };
union Halves { unsigned long long whole; unsigned half[2]; unsigned char bytes[8]; };
template <class T> DEVICE const T& lesser(const T& a, const T& b) { return b < a ? b : a; }
template <class T> DEVICE void exchange(T& a, T& b) { T t = a; a = b; b = t; }
DEVICE Pair swapped(Pair p) { exchange(p.rest[0], p.rest[1]); p.second ^= 5; return p; }
DEVICE int search(const int* table, int wanted, int count) {
  for (int k = 0; k < count; ++k) {
    if (table[k] == wanted) return k;
    if (table[k] < 0) continue;
    wanted ^= 1;
  }
  return -1;
}
struct Fields { unsigned low : 3; int middle : 7; unsigned high : 20; };
struct Counted { int* count; DEVICE ~Counted() { *count ^= 9; } };
"""


class Writer:
    def __init__(self, seed):
        self.draw, self.labels = random.Random(seed), 0
        self.names = ["a", "b", "c"]

    def value(self, depth=2):
        draw = self.draw
        if depth == 0 or draw.random() < 0.15:
            return draw.choice(self.names if draw.random() < 0.7 else [f"({each})" for each in _CONSTANTS])
        x, y, z = (self.value(depth - 1) for _ in range(3))
        return draw.choice(
            [
                *(f"({x} {operator} {y})" for operator in "+-*&|^+-"),
                f"({x} {draw.choice('/%')} (({y} & 63) + 1))",
                f"((int){x} {draw.choice('/%')} -(((int){y} & 7) + 2))",
                f"({x} {draw.choice(['<<', '>>'])} ({y} & 15))",
                f"({x} {draw.choice(['<', '<=', '==', '!=', '&&', '||'])} {y})",
                f"({x} ? {y} : {z})",
                f"(({draw.choice(TYPES)}){x})",
                f"({draw.choice('~!-')}{x})",
                f"table[{x} & 3]",
                f"table[{draw.randrange(4)}]",
                f"halves.bytes[{x} & 7]",
                f"halves.half[{draw.randrange(2)}]",
                draw.choice(
                    ["pair.first", "pair.second", f"pair.rest[{x} & 1]", "(*chosen)", "halves.whole"]
                ),
                f"fields.{draw.choice(['low', 'middle', 'high'])}",
                f"lesser<long long>({x}, {y})",
                f"search(table, {x}, {y} & 3)",
                f"{draw.choice(['min', 'max'])}(({(type := draw.choice(TYPES[:4]))}){x}, ({type}){y})",
                f"{draw.choice(['__clz', '__ffs'])}(first >> {draw.randrange(8)})",
                f"{draw.choice(['__mul24', '__umul24', '__umulhi'])}({x}, {y})",
                f"(int)fminf((short){x}, 64)",
                f"(__int_as_float({x}) {draw.choice(['<', '>=', '==', '!='])} -__int_as_float({y}))",
            ]
        )

    def statements(self, depth, in_loop=False):
        outer = list(self.names)
        text = " ".join(self.statement(depth, in_loop) for _ in range(self.draw.randint(1, 3)))
        self.names = outer
        return f"{{ {text} }}\n"

    def statement(self, depth, in_loop):
        draw, self.labels = self.draw, self.labels + 1
        name, x, y = f"v{self.labels}", self.value(), self.value(1)
        target = draw.choice([each for each in self.names if not each.startswith("k")])
        simple = [
            f"SHOW({x});",
            f"{target} {draw.choice(['=', '+=', '^=', '-='])} {x};",
            f"{{ auto next = {x}; table[{y} & 3] = next; }}",
            f"table[{draw.randrange(4)}] = {x};",
            f"halves.{draw.choice(['whole', 'half[1]', 'bytes[2]', 'bytes[7]'])} = {x};",
            f"{{ auto next = {x}; halves.half[{y} & 1] = next; }}",
            f"pair.first = {x}; pair = swapped(pair);",
            f"chosen = {x} ? &pair.first : {y} ? table + 2 : &a;",
            f"*chosen = {x};",
            f"fields.{draw.choice(['low', 'middle', 'high'])} = {x};",
            "exchange(chosen, other);",
            "memcpy(&halves, table + 1, 6);",
            f"if ({x}) {draw.choice(['break', 'continue', 'return'] if in_loop else ['SHOW(a)'])};",
        ]
        kind = draw.randrange(9 if depth else 2)
        if kind == 0:
            self.names.append(name)
            return f"{draw.choice(TYPES)} {name} = {x};"
        if kind <= 2:
            return draw.choice(simple) + f" SHOW({target});"
        if kind == 3:
            return (
                f"if ({x}) {self.statements(depth - 1, in_loop)} else {self.statements(depth - 1, in_loop)}"
            )
        if kind == 4:
            arms = (
                f"case {k}: {self.statements(depth - 1, in_loop)} {draw.choice(['break;', ''])}"
                for k in range(2)
            )
            return f"switch ({x} & 3) {{ {' '.join(arms)} default: {self.statements(0, in_loop)} }}"
        if kind == 5:
            skipped = self.statements(depth - 1, in_loop)
            return f"{{ Counted scope{{table}}; if ({x}) goto end_{name}; {skipped} }} end_{name}:;"
        counter = f"k{name}"
        self.names.append(counter)
        body = self.statements(depth - 1, in_loop=True)
        self.names.remove(counter)
        return draw.choice(
            [
                f"for (int {counter} = 0; {counter} < {draw.choice([2, 4, 40])}; ++{counter}) {body}",
                f"for (unsigned {counter} = {y} & 7; {counter} > 0 && {x}; {counter} >>= 1) {body}",
                f"for (int {counter} = 0; {counter} < 3 && ({x} || {y}); ++{counter}) {body}",
                f"{{ int {counter} = {y} & 3; do {body} while (--{counter} > 0); }}",
            ]
        )


def body(seed):
    """It has the parameters `int a, unsigned b, long long c`."""
    writer = Writer(seed)
    return f"""
    const int first = a;
    int table[4] = {{a, 5, -1, (int)b}};
    Pair pair = {{1, 2, {{b, 4}}}};
    Fields fields; fields.low = 5; fields.high = b; fields.middle = -3;
    Halves halves; halves.whole = c;
    int *chosen = &a, *other = table;
    {"".join(writer.statements(3) for _ in range(2))}
    SHOW(a); SHOW(b); SHOW(c); SHOW(*chosen); SHOW(halves.whole); SHOW(pair.first + 0ll + pair.rest[0]);
    for (int k = 0; k < 4; ++k) SHOW(table[k]);"""


def arguments(seed):
    draw = random.Random(seed)
    small = [tuple(draw.randint(0, 9) for _ in range(3)) for _ in range(3)]
    edges = [(-3, 2**32 - 1, -7), (2**31 - 1, 2**31, 2**40), (-(2**31), 1, -1)]
    return [*small, *edges, (draw.randint(-(2**31), 2**31 - 1), draw.getrandbits(32), draw.getrandbits(63))]


def cuda_source(seeds):
    kernels = (
        f"// inbounds: <<<1, 1>>>; out: inout[{MODULUS}]; a, c >= -2**63; b >= 0\n"
        f"__global__ void program{seed}(char* out, int a, unsigned b, long long c) {{ {body(seed)} }}\n"
        for seed in seeds
    )
    show = f"out[(unsigned long long)(x) % {MODULUS}] = 0"
    return f"#define DEVICE __device__\n#define SHOW(x) {show}\n{PRELUDE}{''.join(kernels)}"


_FOR_HOST = f"""
extern "C" int printf(const char*, ...);
#define DEVICE
#define SHOW(x) printf("%llu ", (unsigned long long)(x) % {MODULUS})
#define memcpy __builtin_memcpy
#define fminf __builtin_fminf
template <class T> T min(T a, T b) {{ return a < b ? a : b; }}
template <class T> T max(T a, T b) {{ return a > b ? a : b; }}
int __clz(int x) {{ return x ? __builtin_clz(x) : 32; }}
int __ffs(int x) {{ return __builtin_ffs(x); }}
int __mul24(int x, int y) {{ return (x << 8 >> 8) * (y << 8 >> 8); }}
unsigned __umul24(unsigned x, unsigned y) {{ return (x & 0xffffff) * (y & 0xffffff); }}
unsigned __umulhi(unsigned x, unsigned y) {{ return (unsigned long long)x * y >> 32; }}
float __int_as_float(int x) {{ float f; memcpy(&f, &x, 4); return f; }}
"""


def host_source(seeds):
    """It prints a line for each program and each of its arguments."""
    functions = (f"void program{seed}(int a, unsigned b, long long c) {{ {body(seed)} }}\n" for seed in seeds)
    calls = (
        f'program{seed}({a}, {b}u, {c}ll); printf("\\n");' for seed in seeds for a, b, c in arguments(seed)
    )
    return f"{_FOR_HOST}{PRELUDE}{''.join(functions)}int main() {{ {' '.join(calls)} }}"
