// Takes problems in continuous time to discrete time, by the implicit midpoint rule. That rule maps
// the left half-plane onto the unit disc (it is the Cayley transform), and keeps every quadratic
// cost-to-go exact, whatever its step. So the step affects only speed and rounding.

// Half a step that suits n poles whose squared sizes sum to about `weight`. Doubling is quickest if
// its reciprocal is the size of a typical pole, but an unstable pole of just that size makes the
// rule singular. So it aims a little higher.
template <class Number>
inline Number half_step(Number weight, int n) {
  return 1 / (1.5 * root_of_size(weight > 0 ? weight / n : weight + 1, 0));
}

// The discrete equation with the stabilising solution of A'X + XA - XGX + H = 0, in n states.
template <class M>
inline Doubling<M> discretise(const M& A, const M& G, const M& H, int n) {
  const auto half = half_step(overlap(A, transpose(A)) + overlap(G, H), n);
  const M implicit = plus_identity(-half * A), to_midpoint = inverse(implicit);
  const M reach = (half * G) * transpose(to_midpoint), cost = half * H;
  const M coupled = 2.0 * inverse(implicit + reach * cost);
  return {plus_identity(-1.0 * coupled), coupled * reach,
          transposed_times(coupled, cost * to_midpoint)};
}

// The series whose sum is the integral of x'Wx along dx/dt = Fx, in n states. A type of fixed size
// has further ones, which would never decay: `padding` is the identity on those.
template <class M>
inline PowerSum<M> integral(const M& F, const M& W, const M& padding, int n) {
  const auto half = half_step(overlap(F, transpose(F)), n);
  const M to_midpoint = inverse(plus_identity(-half * F));
  return {plus_identity(-2.0 * to_midpoint) + padding,
          (2 * half) * transposed_times(to_midpoint, W * to_midpoint)};
}
