"""After Ctrl-C or a failure, and beside other agents, learning goes as in an unbroken run."""

import itertools
import signal
import threading
import time

import numpy as np
import pytest

import fastrl

gymnasium = pytest.importorskip("gymnasium")


class Calling(gymnasium.Wrapper):
    """CartPole, which calls a function in the middle of each step."""

    def __init__(self, call=lambda: None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.call = call

    def step(self, action):
        result = super().step(action)
        self.call()
        return result


def every(period, call):
    count = itertools.count(1)
    return lambda *_: call() if next(count) % period == 0 else None


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def run_out_of_memory():
    raise MemoryError


def learn_through(error, agent, steps):
    """Learns until `steps`, and returns how often the error came."""
    for count in range(1000):
        try:
            agent.learn(steps - agent.steps)
        except error:
            continue
        return count
    raise AssertionError("it makes no progress")


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.fixture
def stochastic(torch, cart_pole):
    """An agent whose network draws random numbers and keeps statistics."""

    def build(**more):
        torch.manual_seed(0)
        nn = torch.nn
        network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
        options = {"learning_starts": 8, "target_every": 3, "epsilon": 0.3, "prioritized": True}
        options |= {"train_every": 1, "scale_observations": True, "scale_rewards": True}
        return fastrl.deep.TorchDQN(cart_pole, network, discount=0.9, seed=0, **options | more)

    return build


def test_ctrl_c_inside_a_python_environment_loses_nothing(make, assert_same):
    agent = make(Calling(every(10, ctrl_c)))
    assert learn_through(KeyboardInterrupt, agent, 60) == 6
    assert_same(agent, make(Calling()).learn(60))


@pytest.mark.slow
def test_ctrl_c_still_stops_an_environment_that_hangs():
    agent = fastrl.deep.DQN(Calling(lambda: (ctrl_c(), time.sleep(60))), discount=0.9)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1)
    assert agent.steps == len(agent.buffer) == 0


def test_ctrl_c_inside_the_optimiser_loses_nothing(stochastic, assert_same):
    agent = stochastic()
    agent._adam._optimizer.register_step_post_hook(every(3, ctrl_c))
    assert learn_through(KeyboardInterrupt, agent, 20) == 4
    assert_same(agent, stochastic().learn(20))


@pytest.mark.parametrize("where", ["forward", "backward", "target", "copy"])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_module_that_fails_loses_nothing(stochastic, assert_same, where, copies):
    agent = stochastic(num_envs=copies)
    register = {
        "forward": agent.network.register_forward_hook,
        "backward": agent.network[0].weight.register_hook,
        "target": agent.target_network.register_forward_hook,
        "copy": agent.target_network[0].register_load_state_dict_post_hook,
    }
    register[where](every(3, run_out_of_memory))
    assert learn_through(MemoryError, agent, 24) >= 2
    assert_same(agent, stochastic(num_envs=copies).learn(24))


def run_together(agents, steps):
    threads = [threading.Thread(target=a.learn, args=[steps], daemon=True) for a in agents]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert [agent.steps for agent in agents] == [steps] * len(agents)


def test_two_agents_environments_may_consult_each_other(make, assert_same):
    def consult(other):
        if other.steps == 0 and not both_started.is_set():
            meeting.wait(30)
            both_started.set()
        other.act(np.ones(4), greedy=True), other.q_values(np.ones(4))

    meeting, both_started = threading.Barrier(2), threading.Event()
    agents = [make(Calling(lambda i=i: consult(agents[1 - i]))) for i in range(2)]
    run_together(agents, 30)
    assert_same(agents[0], make(Calling()).learn(30))


def test_two_agents_hooks_may_consult_each_other(stochastic, assert_same):
    def consult(network, other):
        if network.training:
            time.sleep(1e-3)  # Lets the other thread in.
            other.q_values(np.ones(4)), other.to_torch()

    agents = [stochastic(), stochastic()]
    for agent, other in zip(agents, agents[::-1], strict=True):
        agent.network.register_forward_hook(lambda n, *_, other=other: consult(n, other))
    run_together(agents, 16)
    alone = stochastic().learn(16)
    for agent in agents:
        assert_same(agent, alone)
