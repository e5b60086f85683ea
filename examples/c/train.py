"""Train from Python on the simulator in cart.c, and write policy.flat and actions.txt for act.c.

cc -O2 -shared -fPIC -I ../../fastrl/include cart.c -o libcart.so && python train.py
"""

import numpy as np

import fastrl

cart = fastrl.envs.from_c("libcart.so", "cart")
agent = fastrl.deep.PPO(cart, discount=0.95, learning_rate=1e-3, seed=0).learn(100_000)
print(f"The greedy policy returns {agent.evaluate(100).mean():.2f}.")

policy = agent.export()
policy.to_flat("policy.flat")
observations = np.random.default_rng(0).normal(0, 0.3, (20, 2)).round(3)
np.savetxt("actions.txt", np.c_[observations, policy(observations)], fmt="%s")
