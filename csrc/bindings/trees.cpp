// fastrl._core.trees. The Python caller has checked every shape, and holds a lock during each call.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "search/trees/alpha_zero.h"
#include "search/trees/forest.h"

namespace fastrl::search {
namespace {

using Words = CleanArray<int64_t>;

Game make_game(uintptr_t callback, uintptr_t params, int64_t state_size, int64_t moves,
               int64_t observation_size) {
  return {Callback<GameFrame>::at(callback, params), state_size, moves, observation_size};
}

// Calls visit(position, row) at each of `states`, (rows, state_size).
template <class Visit>
void each_state(const Game& game, const Words& states, Visit visit) {
  const int64_t rows = states.shape(0);
  const LongCall call;
  Random unused{};
  Position position(game, unused);
  for (int64_t row = 0; row < rows; ++row) {
    position.set(states.data() + row * game.state_size);
    visit(position, row);
  }
}

// `masks` and any `probabilities` are (rows, moves), and start as zeros.
void list_moves(const Game& game, Words states, CleanArray<bool> masks,
                std::optional<CleanArray<double>> probabilities) {
  bool* legal = masks.mutable_data();
  double* shares = probabilities ? probabilities->mutable_data() : nullptr;
  each_state(game, states, [&](Position& position, int64_t row) {
    for (int64_t i = 0, count = position.list_moves(0); i < count; ++i) {
      const int64_t at = row * game.moves + position.moves[i];
      legal[at] = true;
      if (shares && position.by_chance()) shares[at] = position.probabilities[i];
    }
  });
}

void observe_states(const Game& game, Words states, CleanArray<float> observations) {
  float* to = observations.mutable_data();
  each_state(game, states, [&](Position& position, int64_t) {
    to = std::copy_n(position.observe(), game.observation_size, to);
  });
}

// Makes a move in each of `states`.
void play_moves(const Game& game, Words states, Words moves, CleanArray<double> rewards,
                CleanArray<bool> over) {
  int64_t* after = states.mutable_data();
  double* reward = rewards.mutable_data();
  bool* ended = over.mutable_data();
  each_state(game, states, [&](Position& position, int64_t row) {
    const Answer& answer = position.play(moves.data()[row]);
    reward[row] = answer.reward, ended[row] = answer.over;
    after = std::copy_n(position.state(), game.state_size, after);
  });
}

// All the trees end to end, and where each starts.
py::tuple get_nodes(const Forest& forest) {
  std::vector<Node> nodes;
  std::vector<int64_t> roots;
  for (const Tree& tree : forest.trees) {
    roots.push_back(nodes.size());
    for (const Node& node : tree.nodes) nodes.emplace_back(node).first += roots.back();
  }
  return py::make_tuple(py::array(nodes.size(), nodes.data()),
                        py::array(roots.size(), roots.data()));
}

void set_nodes(Forest& forest, CleanArray<Node> nodes, Words roots) {
  for (size_t g = 0; g < forest.trees.size(); ++g)
    forest.trees[g].assign(nodes.data(), roots.at(g));
}

void bind_forest(py::module_& module) {
  using Flags = CleanArray<bool>;
  using Doubles = CleanArray<double>;
  PYBIND11_NUMPY_DTYPE(Node, total, visits, prior, reward, move, parent, first, children, pending,
                       sign, by_chance);
  module.attr("node") = py::dtype::of<Node>();
  py::class_<PriorRule>(module, "PriorRule").def(py::init<double, bool, double>());

  py::class_<Forest> forest(module, "Forest");
  forest.def(py::init<int64_t, int64_t>())
      .def_property_readonly("random", random_view(&Forest::random))
      .def("get_nodes", get_nodes)
      .def("set_nodes", set_nodes)
      .def("move_roots",
           [](Forest& self, Flags moved, Words moves, Words states, Flags over) {
             self.move_roots(moved.data(), moves.data(), states.data(), over.data());
           })
      .def("simulate", &Forest::simulate, py::call_guard<LongCall>())
      .def("gather",
           [](Forest& self, const Game& game, const PriorRule& rule, Doubles noise, int64_t most,
              Words left, CleanArray<float> observations) {
             const LongCall call;
             return self.gather(game, rule, noise.data(), most, left.mutable_data(),
                                observations.mutable_data());
           })
      .def("expand",
           [](Forest& self, Doubles logits, Doubles values, Words left) {
             self.expand(logits.shape(1), logits.data(), values.data(), left.mutable_data());
           })
      .def("analyse", [](Forest& self, Words visits, Doubles totals, Words chosen) {
        self.analyse(visits.shape(1), visits.mutable_data(), totals.mutable_data(),
                     chosen.mutable_data());
      });
  def_view<int64_t>(forest, "states", &Forest::states);
  def_view<bool>(forest, "over", &Forest::over);
}

auto make_alpha_zero(const Game& game, const nn::Architecture& architecture, SelfPlayOptions play,
                     int64_t train_every, int64_t batch_size, int64_t capacity, double reuse,
                     double weight_decay, Schedule learning_rate, Words symmetries) {
  return std::make_unique<AlphaZero>(
      game, architecture,
      AlphaZeroOptions{play, train_every, batch_size, capacity, reuse, weight_decay, learning_rate,
                       to_vector(symmetries)});
}

py::array examples_view(py::object owner) {
  AlphaZero& self = owner.cast<AlphaZero&>();
  return CleanArray<float>({self.options.capacity, self.example_size}, self.examples.data(), owner);
}

void bind_alpha_zero(py::module_& module) {
  py::class_<SelfPlayOptions>(module, "SelfPlayOptions")
      .def(py::init<int64_t, int64_t, double, double, double, double>());
  py::class_<Player>(module, "Player")
      .def_readonly("network", &Player::network)
      .def_readonly("inputs", &Player::inputs)
      .def_readonly("returns", &Player::returns);

  py::class_<AlphaZero> learner(module, "AlphaZero");
  learner.def(py::init(&make_alpha_zero))
      .def_readonly("player", &AlphaZero::player)
      .def_readonly("adam", &AlphaZero::adam)
      .def_property_readonly("examples", examples_view)
      .def_property_readonly("random", random_view(&AlphaZero::random))
      .def_readwrite("first_seed", &AlphaZero::first_seed)
      .def_readwrite("games", &AlphaZero::games)
      .def_readwrite("added", &AlphaZero::added)
      .def_readwrite("measured", &AlphaZero::measured)
      .def_readwrite("updates", &AlphaZero::updates)
      .def_readwrite("updates_due", &AlphaZero::updates_due)
      .def("learn", [](AlphaZero& self, const Game& game, Words start, int64_t goal) {
        const LongCall call;
        self.learn(game, start.data(), goal);
      });
  def_view<double>(learner, "losses", &AlphaZero::losses);
}

const Submodule trees("trees", [](py::module_& module) {
  py::class_<Game>(module, "Game")
      .def(py::init(&make_game))
      .def("list_moves", list_moves)
      .def("observe", observe_states)
      .def("play", play_moves);
  bind_forest(module);
  bind_alpha_zero(module);
});

}  // namespace
}  // namespace fastrl::search
