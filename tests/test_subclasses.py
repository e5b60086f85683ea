"""Users' own subclasses of learners."""

import copy
import pickle

import numpy as np
import pytest

import fastrl


class Preset:
    """A constructor that takes none of the saved settings, and attributes of its own."""

    def __init__(self, env):
        self.scores = []
        super().__init__(env, seed=0, **self.OPTIONS)
        self._report = self.note

    def note(self):
        self.scores.append(self.steps)


class Tabular(Preset, fastrl.SARSA):
    ENV, OPTIONS = "CliffWalking-v1", {"discount": 0.9, "epsilon": 0.5}


class Deep(Preset, fastrl.deep.DQN):
    ENV, OPTIONS = "CartPole-v1", {"discount": 0.9, "hidden": (4,), "learning_starts": 20}


class Search(Preset, fastrl.search.ARS):
    ENV, OPTIONS = "CartPole-v1", {"noise": 0.5}


def assert_go_on_alike(*learners):
    first, *others = (learner.learn(300)._snapshot() for learner in learners)
    np.testing.assert_equal(others, [first] * len(others))


@pytest.mark.parametrize("cls", [Tabular, Deep, Search])
def test_a_copy_keeps_the_attributes_of_a_subclass(cls):
    agent = cls(cls.ENV).learn(50)
    agent._report()
    twins = copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    for twin in twins:
        twin._report()
        assert twin.scores == 2 * agent.scores == 2 * [agent.steps]
    assert_go_on_alike(agent, *twins)


@pytest.mark.parametrize("cls", [Tabular, Deep, Search])
def test_a_subclass_and_its_base_both_load_its_checkpoint(cls, tmp_path):
    agent, path = cls(cls.ENV).learn(50), tmp_path / "agent.npz"
    agent.save(path)
    assert_go_on_alike(agent, *(kind.load(path, cls.ENV) for kind in (cls, cls.__bases__[1])))
    with pytest.raises(TypeError, match="seed: only starts a new run"):
        cls.load(path, cls.ENV, seed=1)


def test_an_option_cannot_be_shadowed():
    agent = Tabular(Tabular.ENV)
    for name in "epsilon", "learning_rate", "trace_decay", "seed", "discount", "env", "policy":
        with pytest.raises(AttributeError, match=f"{name}: cannot be set on a Tabular"):
            setattr(agent, name, 1)


def test_learn_does_not_bypass_a_method_of_a_subclass():
    class Shaped(fastrl.QLearning):
        def observe(self, obs, action, reward, *rest):
            super().observe(obs, action, reward + 1, *rest)

    agent = Shaped(fastrl.envs.cliff(), discount=0.9, learning_rate=1)
    with pytest.raises(TypeError, match=r"would not call Shaped\.observe"):
        agent.learn(1)
    agent.observe(0, 0, 1.0, 1, True)
    assert agent.q[0, 0] == 2
