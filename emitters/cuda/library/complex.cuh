// Complex functions, in double precision, with the branch cuts of C99. The inverse trigonometric ones
// and tanh follow Kahan, "Branch Cuts for Complex Elementary Functions".

INLINE c64 to_c64(c128 z) { return {f32(z.re), f32(z.im)}; }

INLINE c128 to_c128(c64 z) { return {z.re, z.im}; }

INLINE bool is_infinite(f64 x) { return fabs(x) == infinity<f64>(); }

INLINE c128 times_i(c128 z) { return {-z.im, z.re}; }

INLINE c128 over_i(c128 z) { return {z.im, -z.re}; }

// A product in which an exact zero stays one, even against infinity or NaN.
INLINE f64 scale_by(f64 x, f64 factor) { return x == 0 ? x * copysign(1.0, factor) : x * factor; }

// Smith's algorithm, and C99's rules where that gives NaN for infinite or zero operands.
INLINE c128 complex_divide(c128 a, c128 b) {
  const bool wide = fabs(b.re) >= fabs(b.im);
  const f64 ratio = wide ? b.im / b.re : b.re / b.im, size = wide ? b.re + b.im * ratio : b.im + b.re * ratio;
  const c128 q = wide ? c128{(a.re + a.im * ratio) / size, (a.im - a.re * ratio) / size}
                      : c128{(a.re * ratio + a.im) / size, (a.im * ratio - a.re) / size};
  if (q.re == q.re || q.im == q.im) return q;
  const f64 inf = infinity<f64>();
  const auto finite = [=](c128 z) { return fabs(z.re) < inf && fabs(z.im) < inf; };
  const auto heading = [](c128 z) {
    return c128{copysign(f64(is_infinite(z.re)), z.re), copysign(f64(is_infinite(z.im)), z.im)};
  };
  if (b == c128{0, 0}) return {copysign(inf, b.re) * a.re, copysign(inf, b.re) * a.im};
  if (heading(a) != c128{0, 0} && finite(b)) {
    const c128 way = heading(a) * c128{b.re, -b.im};
    return {inf * way.re, inf * way.im};
  }
  if (heading(b) != c128{0, 0} && finite(a)) {
    const c128 way = a * heading({b.re, -b.im});
    return {0 * way.re, 0 * way.im};
  }
  return q;
}

INLINE c128 complex_sign(c128 z) {
  const f64 size = hypot(z.re, z.im);
  return size == 0 ? c128{0, 0} : c128{z.re / size, z.im / size};
}

INLINE c128 complex_sqrt(c128 z) {
  if (is_infinite(z.im)) return {infinity<f64>(), z.im};
  if (z == c128{0, 0}) return {0, z.im};
  const f64 most = fmax(fabs(z.re), fabs(z.im)), unit = most > 1e300 ? 2 : most < 1e-300 ? 0x1p-54 : 1;
  const f64 x = z.re / (unit * unit), y = z.im / (unit * unit);
  const f64 large = sqrt((fabs(x) + hypot(x, y)) / 2) * unit, small = fabs(z.im) / (2 * large);
  return z.re >= 0 ? c128{large, copysign(small, z.im)} : c128{small, copysign(large, z.im)};
}

INLINE c128 complex_rsqrt(c128 z) { return complex_divide({1, 0}, complex_sqrt(z)); }

INLINE c128 complex_exp(c128 z) {
  if (is_infinite(z.re) && !(fabs(z.im) < infinity<f64>())) return z.re < 0 ? c128{0, 0} : c128{z.re, z.im - z.im};
  const f64 size = exp(z.re > 700 ? z.re / 2 : z.re), again = z.re > 700 ? size : 1;
  return {cos(z.im) * size * again, scale_by(scale_by(sin(z.im), size), again)};
}

INLINE c128 complex_expm1(c128 z) {
  const c128 whole = complex_exp(z);
  if (!(fabs(z.re) < 1)) return {whole.re - 1, whole.im};
  const f64 half_sine = sin(z.im / 2);
  return {expm1(z.re) * cos(z.im) - 2 * half_sine * half_sine, whole.im};
}

INLINE c128 complex_log(c128 z) {
  const f64 most = fmax(fabs(z.re), fabs(z.im)), least = fmin(fabs(z.re), fabs(z.im));
  const f64 size = hypot(z.re, z.im), angle = atan2(z.im, z.re);
  if (size > 0.7 && size < 1.4) return {log1p(fma(least, least, (most - 1) * (most + 1))) / 2, angle};
  if (size > 1e-300 && size < 1e300) return {log(size), angle};
  const f64 unit = most > 1 ? 0.5 : 0x1p54;
  return {log(hypot(z.re * unit, z.im * unit)) - log(unit), angle};
}

INLINE c128 complex_exp2(c128 z) {
  const c128 w = complex_exp({z.re * 0.6931471805599453, z.im * 0.6931471805599453});
  return z.im == 0 ? c128{exp2(z.re), z.im} : w;
}

INLINE c128 complex_log2(c128 z) {
  const c128 w = complex_log(z);
  return {w.re * 1.4426950408889634, w.im * 1.4426950408889634};
}

INLINE c128 complex_log1p(c128 z) {
  if (!(hypot(z.re, z.im) < 0.5)) return complex_log({1 + z.re, z.im});
  return {log1p(fma(z.re, z.re, fma(z.im, z.im, 2 * z.re))) / 2, atan2(z.im, 1 + z.re)};
}

INLINE c128 complex_logistic(c128 z) { return complex_divide({1, 0}, c128{1, 0} + complex_exp(-z)); }

INLINE c128 complex_power(c128 base, c128 exponent) {
  if (exponent == c128{0, 0} || base == c128{1, 0}) return {1, 0};
  if (base == c128{0, 0} && exponent.re > 0 && exponent.im == 0) return {0, 0};
  if (base == c128{infinity<f64>(), 0} && exponent.im == 0 && exponent.re == exponent.re) {
    return {exponent.re > 0 ? base.re : 0, 0};
  }
  const f64 size = hypot(base.re, base.im), angle = atan2(base.im, base.re);
  const f64 length = pow(size, exponent.re) * exp(-exponent.im * angle);
  const f64 turn = exponent.re * angle + exponent.im * log(size);
  return {length * cos(turn), length * sin(turn)};
}

INLINE c128 complex_atan2(c128 y, c128 x) {
  return over_i(complex_log(complex_divide(x + times_i(y), complex_sqrt(x * x + y * y))));
}

// cosh(x) * a + i sinh(x) * b, where cosh(x) alone may overflow.
INLINE c128 hyperbolic_mix(f64 x, f64 a, f64 b) {
  if (!(fabs(x) > 700)) return {scale_by(a, cosh(x)), x == 0 ? scale_by(x, b) : scale_by(b, sinh(x))};
  const f64 root = exp(fabs(x) / 2);
  return {scale_by(scale_by(a, root / 2), root), scale_by(scale_by(b, root / 2), copysign(root, x))};
}

INLINE c128 complex_cosh(c128 z) {
  const c128 w = hyperbolic_mix(z.re, cos(z.im), sin(z.im));
  return {is_infinite(z.re) && w.re != w.re ? fabs(z.re) : w.re, w.im};
}

INLINE c128 complex_sinh(c128 z) {
  const c128 w = hyperbolic_mix(z.re, sin(z.im), cos(z.im));
  return {is_infinite(z.re) && w.im != w.im ? z.re : w.im, w.re};
}

INLINE c128 complex_tanh(c128 z) {
  if (is_infinite(z.re)) return {copysign(1.0, z.re), copysign(0.0, sin(2 * z.im))};
  if (z.im == 0) return {tanh(z.re), z.im};
  if (z.re == 0) return {z.re, tan(z.im)};
  const f64 t = tan(z.im), beta = 1 + t * t, s = sinh(z.re);
  if (fabs(z.re) > 22) return {copysign(beta / beta, z.re), 4 * t / beta * exp(-2 * fabs(z.re))};
  return {beta * sqrt(1 + s * s) * s / (1 + beta * s * s), t / (1 + beta * s * s)};
}

INLINE c128 complex_cos(c128 z) { return complex_cosh(times_i(z)); }

INLINE c128 complex_sin(c128 z) { return over_i(complex_sinh(times_i(z))); }

INLINE c128 complex_tan(c128 z) { return over_i(complex_tanh(times_i(z))); }

// Far from the origin, the inverse functions are logarithms of 2z to working precision.
INLINE bool is_far(c128 z) { return fabs(z.re) > 1e9 || fabs(z.im) > 1e9; }
INLINE f64 log_of_twice(c128 z) { return complex_log(z).re + 0.6931471805599453; }

INLINE c128 complex_asin(c128 z) {
  if (is_far(z)) return {atan2(z.re, fabs(z.im)), copysign(log_of_twice(z), z.im)};
  const c128 below = complex_sqrt({1 - z.re, -z.im}), above = complex_sqrt({1 + z.re, z.im});
  return {z.re == 0 ? z.re : atan2(z.re, below.re * above.re - below.im * above.im),
          asinh(below.re * above.im - below.im * above.re)};
}

INLINE c128 complex_acos(c128 z) {
  if (is_far(z)) return {atan2(fabs(z.im), z.re), -copysign(log_of_twice(z), z.im)};
  const c128 below = complex_sqrt({1 - z.re, -z.im}), above = complex_sqrt({1 + z.re, z.im});
  return {z.re == 0 ? 1.5707963267948966 : 2 * atan2(below.re, above.re),
          asinh(above.re * below.im - above.im * below.re)};
}

INLINE c128 complex_asinh(c128 z) { return over_i(complex_asin(times_i(z))); }

INLINE c128 complex_acosh(c128 z) {
  const c128 w = complex_acos(z);
  return {fabs(w.im), copysign(w.re, z.im)};
}

INLINE c128 complex_atanh(c128 z) {
  const f64 x = fabs(z.re), y = z.im, quarter_turn = copysign(1.5707963267948966, y);
  if (is_infinite(x) || is_infinite(y)) return {copysign(0.0, z.re), y == y ? quarter_turn : y};
  if (x == 0) return {z.re, atan(y)};
  const f64 gap = hypot(1 - x, y);
  if (x > 1e17 || fabs(y) > 1e17) return {z.re / gap / gap, gap == gap ? quarter_turn : gap};
  const f64 size = gap < 1e-100 ? log(2 / sqrt(gap) / 1.4142135623730951) : log1p(4 * x / gap / gap) / 4;
  return {copysign(size, z.re), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}
