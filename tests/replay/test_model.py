"""Every combination of options, against a list that forgets nothing and shares nothing."""

import pickle

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fastrl import PrioritizedReplayBuffer, ReplayBuffer

DISCOUNT, ALPHA, BETA = 0.5, 0.7, 0.4


def map_trees(function, *trees):
    if isinstance(trees[0], dict):
        return {key: map_trees(function, *(tree[key] for tree in trees)) for key in trees[0]}
    return function(*trees)


def stack(trees):
    return map_trees(lambda *parts: np.stack(parts), *trees)


def assert_equal(expected, found):
    assert np.array_equal(found, expected)


class Model:
    """A row is a transition's episode and a dict of its fields, or None for an autoreset."""

    def __init__(self, capacity, envs):
        self.capacity, self.envs = capacity, envs
        self.rows, self.priorities, self.largest = [], [], 1.0

    def append(self, row):
        self.rows.append(row)
        self.priorities.append(self.largest)

    def ids(self):
        return [i for i in range(len(self.rows))[-self.capacity :] if self.rows[i]]

    def update(self, ids, errors):
        for i, error in zip(ids, errors, strict=True):
            if i in self.ids():
                self.priorities[i] = abs(error) ** ALPHA
                self.largest = max(self.largest, self.priorities[i])

    def window(self, start, length):
        """The ids of up to `length` steps of the episode, from `start` on."""
        later = range(start, len(self.rows), self.envs)[:length]
        return [i for i in later if self.rows[i] and self.rows[i][0] is self.rows[start][0]]

    def transition(self, start, n_step):
        steps = [self.rows[i][1] for i in self.window(start, n_step)]
        return {
            **steps[0],
            **{name: steps[-1][name] for name in ("next_obs", "terminated", "truncated")},
            "reward": sum(DISCOUNT**k * step["reward"] for k, step in enumerate(steps)),
            "discount": 0.0 if steps[-1]["terminated"] else DISCOUNT ** len(steps),
        }

    def sequence(self, start, n_step, length):
        steps = [self.transition(i, n_step) | {"mask": True} for i in self.window(start, length)]
        return stack(steps + [map_trees(np.zeros_like, steps[0])] * (length - len(steps)))


class Environment:
    """Makes up episodes of stacked frames, which now and then are blank, frozen or no stack."""

    def __init__(self, rng, depth, axis, nested, end_rate):
        self.rng, self.depth, self.axis, self.nested = rng, depth, axis, nested
        self.end_rate = end_rate
        self.reset()

    def frame(self):
        return self.rng.integers(0, 256, (23, 23, 1), np.uint8)

    def reset(self):
        first = self.frame()
        self.frames = [first * (self.rng.random() < 0.5)] * (self.depth - 1) + [first]
        self.episode, self.ended = object(), False

    def observe(self):
        screen = np.concatenate(self.frames, self.axis)
        if not self.nested:
            return screen
        return {"screen": screen, "body": {"pose": screen[0, :3, 0] / 7, "n": screen[1, 1, 0]}}

    def step(self):
        obs, luck = self.observe(), self.rng.random()
        new = 0 * self.frame() if luck < 0.05 else self.frames[-1] if luck < 0.1 else self.frame()
        self.frames = [*self.frames[1:], new]
        if luck > 0.9:
            self.frames[self.rng.integers(self.depth)] = self.frame()
        terminated, truncated = self.rng.random(2) < self.end_rate
        self.ended = terminated or truncated
        return self.row(obs, self.rng.integers(1, 9), terminated, truncated)

    def row(self, obs, reward, terminated, truncated):
        row = {"obs": obs, "action": self.rng.integers(9, size=2), "reward": float(reward)}
        row |= {"next_obs": self.observe(), "terminated": terminated, "truncated": truncated}
        return row | ({"log_prob": self.rng.random(dtype=np.float32)} if self.nested else {})


class Machine(RuleBasedStateMachine):
    @initialize(
        prioritized=st.booleans(),
        spare_slots=st.sampled_from([0, 1, 2, 5, 11, 40]),
        num_envs=st.sampled_from([None, 1, 2, 3]),
        mode=st.sampled_from(["next_step", "same_step", "disabled", "all_real"]),
        resets=st.sampled_from([None, "announced", "inferred"]),
        n_step=st.integers(1, 4),
        depth=st.integers(1, 4),
        axis=st.sampled_from([0, 1, -1]),
        nested=st.booleans(),
        end_rate=st.sampled_from([0.02, 0.2, 1]),
        seed=st.integers(0, 99),
    )
    def start(self, prioritized, spare_slots, num_envs, mode, resets, n_step, seed, **world):
        envs, self.rng = num_envs or 1, np.random.default_rng(seed)
        kind = PrioritizedReplayBuffer if prioritized else ReplayBuffer
        self.buffer = kind(
            envs + spare_slots,
            n_step=n_step,
            discount=DISCOUNT,
            frame_stack=world["depth"],
            stack_axis=world["axis"],
            num_envs=num_envs,
            autoreset_mode=mode,
            resets=resets,
            seed=seed,
            **({"alpha": ALPHA, "epsilon": 0} if prioritized else {}),
        )
        self.model = Model(envs + spare_slots, envs)
        self.envs = [Environment(self.rng, **world) for _ in range(envs)]
        self.prioritized, self.mode, self.n_step = prioritized, mode, n_step
        self.resets, self.unannounced = resets, 0
        self.act(1 + seed % 3, seed % 2)

    def step_one(self, env):
        """The row that the buffer is shown, and the final observation if that hides it."""
        if env.ended and self.mode == "next_step":
            final = env.observe()
            env.reset()
            self.model.append(None)
            return env.row(final, 0, False, False), None
        row = env.step()
        self.model.append((env.episode, row))
        if env.ended and self.mode != "next_step":
            env.reset()
            if self.mode == "same_step":
                return row | {"next_obs": env.observe()}, row["next_obs"]
        return row, None

    def step_all(self):
        rows, finals = zip(*map(self.step_one, self.envs), strict=True)
        row, final = (stack(rows), finals) if self.buffer.num_envs else (rows[0], finals[0])
        return row, {"final_obs": final} if self.mode == "same_step" else {}

    @rule(steps=st.integers(1, 12), at_once=st.booleans())
    def act(self, steps, at_once):
        rows, infos = zip(*(self.step_all() for _ in range(steps)), strict=True)
        if at_once:
            self.buffer.extend(**stack(rows), info=infos)
        else:
            for row, info in zip(rows, infos, strict=True):
                self.buffer.add(**row, info=info)

    @rule(which=st.integers(0, 2))
    def reset_and_say_so(self, which):
        mask = np.arange(len(self.envs)) == which % len(self.envs)
        self.envs[mask.argmax()].reset()
        self.buffer.mark_reset(mask if self.buffer.num_envs else None)

    @precondition(lambda self: self.resets == "inferred" or not (self.resets or self.unannounced))
    @rule(which=st.integers(0, 2))
    def reset_unannounced(self, which):
        self.envs[which % len(self.envs)].reset()
        self.unannounced += 1
        self.act(1, False)

    @precondition(lambda self: self.prioritized)
    @rule(count=st.integers(0, 12))
    def update_priorities(self, count):
        ids = self.rng.integers(max(0, len(self.model.rows) - 15), len(self.model.rows), count)
        errors = self.rng.choice([0, 0, -0.3, 1e-3, 2, 50], count)
        self.buffer.update_priorities(ids, errors)
        self.model.update(ids, errors)

    @rule()
    def resume_from_a_checkpoint(self):
        original, self.buffer = self.buffer, pickle.loads(pickle.dumps(self.buffer))
        assert self.buffer.nbytes == original.nbytes
        if self.drawable():
            assert np.array_equal(self.buffer.sample(9).ids, original.sample(9).ids)

    def drawable(self):
        return [i for i in self.model.ids() if self.model.priorities[i] > 0]

    @rule(length=st.none() | st.integers(1, 5), n_step=st.none() | st.integers(1, 6))
    def sample(self, length, n_step):
        if not self.drawable():
            with pytest.raises(ValueError, match=r"empty|every priority is 0"):
                self.buffer.sample(1)
            return
        batch = self.buffer.sample(19, length=length, n_step=n_step)
        assert set(batch.ids) <= set(self.drawable())
        if self.prioritized:
            weights = np.array(self.model.priorities)[batch.ids] ** -BETA
            np.testing.assert_allclose(vars(batch).pop("weights"), weights / weights.max(), 1e-6)
        self.compare(batch, n_step or self.n_step, length)

    @invariant()
    def holds_what_the_model_does(self):
        ids = self.model.ids()
        assert self.buffer.ids.tolist() == ids
        assert (len(self.buffer), self.buffer.next_id) == (len(ids), len(self.model.rows))
        if ids:
            self.compare(self.buffer.get(ids), self.n_step, None)
        if self.prioritized:
            priorities = np.array(self.model.priorities)[ids]
            np.testing.assert_allclose(self.buffer.priorities, priorities, 1e-12)
            assert self.buffer.total_priority == pytest.approx(priorities.sum(), 1e-12)

    def compare(self, batch, n_step, length):
        model, ids = self.model, vars(batch).pop("ids")
        expected = stack(
            [
                model.sequence(i, n_step, length) if length else model.transition(i, n_step)
                for i in ids
            ]
        )
        assert vars(batch).keys() == expected.keys()
        map_trees(assert_equal, expected, vars(batch))


def test_a_buffer_behaves_as_a_list(isa):
    run_state_machine_as_test(Machine, settings=settings(max_examples=50, stateful_step_count=15))


@pytest.mark.slow
def test_a_buffer_behaves_as_a_list_for_long():
    run_state_machine_as_test(Machine, settings=settings(max_examples=300, stateful_step_count=30))
