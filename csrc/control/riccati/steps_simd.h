// The steps of the Riccati algorithms, for any type M with the operations of base/matrix.h.

// Only a Matrix is large enough to gain from the symmetry.
template <class M>
inline M symmetric_product(const M& a, const M& b) {
  return transposed_times(a, b);
}

template <class M>
struct Plant {
  M A, B, Q, R, N;
};

// Where M pads, the spare inputs cost 1 and do nothing.
template <class M>
inline Plant<M> load_plant(const LqProblems& p, int64_t index) {
  const int n = p.states, m = p.inputs;
  return {M::from(p.A[index], n, n), M::from(p.B[index], n, m), M::from(p.Q[index], n, n),
          M::from(p.R[index], m, m, 1), M::from(p.N[index], n, m)};
}

// The gain that is greedy for a cost-to-go X.
template <class M>
struct Greedy {
  M curvature;   // R + B'XB
  M compliance;  // Its inverse.
  M gain;
};

template <class M>
inline Greedy<M> greedy(const Plant<M>& plant, const M& X) {
  const M BX = transposed_times(plant.B, X);
  M curvature = BX * plant.B + plant.R;
  M compliance = inverse(curvature);
  M gain = compliance * (BX * plant.A + transpose(plant.N));
  return {std::move(curvature), std::move(compliance), std::move(gain)};
}

template <class M>
struct ClosedLoop {
  M dynamics;  // A - BK
  M cost;      // Of one stage under K, and X after it.
};

// With the greedy K, `cost` is the right side of the Riccati equation, in a form that feels an
// error in K only to second order.
template <class M>
inline ClosedLoop<M> close_loop(const Plant<M>& plant, const M& K, const M& X) {
  const auto& [A, B, Q, R, N] = plant;
  M F = A - B * K;
  M cost = transposed_times(F, X * F) + Q + transposed_times(K, R * K - transpose(N)) - N * K;
  return {std::move(F), std::move(cost)};
}

// Structure-preserving doubling (Chu, Fan, Lin and Wang) on X = H + A'X (I + GX)^-1 A. After k
// steps, H is the least cost of 2^k stages.
template <class M>
struct Doubling {
  // Returns what it added to H.
  M extend_cost() {
    damping = inverse(plus_identity(G * H));
    damped = damping * A;
    M added = symmetric_product(A, H * damped);
    H = std::move(H) + added;
    return added;
  }

  // The rest of the step, which the last one can skip.
  void extend_dynamics() {
    const M At = transpose(A);
    G = symmetric_product(At, damping * (G * At)) + G;
    A = A * damped;
  }

  M A, G, H;
  M damping{}, damped{};
};

// Sums F'^t W F^t over t by squaring. After k steps there are 2^k terms, and `power` is F^(2^k).
template <class M>
struct PowerSum {
  void step() {
    sum = symmetric_product(power, sum * power) + sum;
    power = power * power;
  }

  M power, sum;
};
