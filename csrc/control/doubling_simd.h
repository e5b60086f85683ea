// The Riccati algorithms, for any type M with the operations of base/matrix.h.

template <class M>
struct Plant {
  M A, B, Q, R, N;
};

// Structure-preserving doubling (Chu, Fan, Lin and Wang) on X = H + A'X (I + GX)^-1 A. After k
// steps, H is the least cost of 2^k stages.
template <class M>
struct Doubling {
  // Returns what it added to H.
  M extend_cost() {
    damping = inverse(plus_identity(G * H));
    damped = damping * A;
    M added = transposed_times(A, H) * damped;
    H = std::move(H) + added;
    return added;
  }

  // The rest of the step, which the last one can skip.
  void extend_dynamics() {
    G = std::move(G) + (A * damping) * (G * transpose(A));
    A = A * damped;
  }

  M A, G, H;
  M damping{}, damped{};
};

// What the gain that is greedy for a guess X does.
template <class M>
struct ClosedLoop {
  M curvature;   // R + B'XB
  M compliance;  // Its inverse.
  M gain;
  M dynamics;  // A - BK
  M residual;  // The right side of the equation, less X.
};

template <class M>
inline ClosedLoop<M> close_loop(const Plant<M>& plant, const M& X) {
  const auto& [A, B, Q, R, N] = plant;
  const M BX = transposed_times(B, X), Nt = transpose(N);
  M curvature = BX * B + R;
  M compliance = inverse(curvature);
  M K = compliance * (BX * A + Nt);
  M F = A - B * K;
  // As the cost of following K, the residual feels an error in K only to second order.
  M residual = transposed_times(F, X * F) - X + Q + transposed_times(K, R * K - Nt) - N * K;
  return {std::move(curvature), std::move(compliance), std::move(K), std::move(F),
          std::move(residual)};
}

// Sums F'^t W F^t over t by squaring. After k steps there are 2^k terms, and `power` is F^(2^k).
template <class M>
struct PowerSum {
  void step() {
    sum = transposed_times(power, sum * power) + sum;
    power = power * power;
  }

  M power, sum;
};
