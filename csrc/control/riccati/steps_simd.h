// The steps of the Riccati algorithms, for any type M with the operations of base/matrix.h.

// a'b, known to be symmetric. Only a Matrix is large enough to gain from that, and has an overload.
template <class M>
inline M symmetric_product(const M& a, const M& b) {
  return transposed_times(a, b);
}

template <class M>
struct Plant {
  M A, B, Q, R, N;  // (n, n), (n, m), (n, n), (m, m) and (n, m)
};

// A type of fixed size is padded with inputs that cost 1 and do nothing, so R stays invertible.
template <class M>
inline Plant<M> load_plant(const Problems& p, int64_t index) {
  const int n = p.states, m = p.inputs;
  return {M::from(p.A[index], n, n), M::from(p.B[index], n, m), M::from(p.Q[index], n, n),
          M::from(p.R[index], m, m, 1), M::from(p.N[index], n, m)};
}

// The gain that is greedy for a cost-to-go X.
template <class M>
struct Greedy {
  M curvature;  // R + B'XB, or in continuous time R
  M inverse_curvature;
  M gain;  // (m, n)
};

template <class M>
inline Greedy<M> greedy(const Plant<M>& plant, const M& X, Time time = Time::kDiscrete) {
  const M BX = transposed_times(plant.B, X);
  M curvature = time == Time::kDiscrete ? BX * plant.B + plant.R : plant.R;
  M inverse_curvature = inverse(curvature);
  M gain = inverse_curvature * ((time == Time::kDiscrete ? BX * plant.A : BX) + transpose(plant.N));
  return {std::move(curvature), std::move(inverse_curvature), std::move(gain)};
}

// What x'Xx is after a step of x <- Fx, or its rate of change along dx/dt = Fx.
template <class M>
inline M advance(const M& F, const M& X, Time time) {
  const M XF = X * F;
  return time == Time::kDiscrete ? transposed_times(F, XF) : transpose(XF) + XF;
}

template <class M>
struct ClosedLoop {
  M dynamics;  // A - BK
  M cost;      // Of one stage under K, plus the cost-to-go X, advanced.
};

// With the greedy K, `cost` is the right side of the Riccati equation, in a form that feels an
// error in K only to second order.
template <class M>
inline ClosedLoop<M> close_loop(const Plant<M>& plant, const M& K, const M& X,
                                Time time = Time::kDiscrete) {
  const auto& [A, B, Q, R, N] = plant;
  M F = A - B * K;
  M cost = advance(F, X, time) + Q + transposed_times(K, R * K - transpose(N)) - N * K;
  return {std::move(F), std::move(cost)};
}

// Structure-preserving doubling (Chu, Fan, Lin and Wang) on X = H + A'X (I + GX)^-1 A. After k
// steps, H is the least cost of 2^k stages.
template <class M>
struct Doubling {
  // The first half of a step. Returns what it added to H.
  M extend_cost() {
    coupling_inverse = inverse(plus_identity(G * H));
    closed_loop = coupling_inverse * A;
    M added = symmetric_product(A, H * closed_loop);
    H = std::move(H) + added;
    return added;
  }

  // The second half, which the last step can skip.
  void extend_dynamics() {
    const M At = transpose(A);
    G = symmetric_product(At, coupling_inverse * (G * At)) + G;
    A = A * closed_loop;
  }

  M A, G, H;
  M coupling_inverse{}, closed_loop{};  // (I + GH)^-1, and that times A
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
