"""Prints Craftax-Classic's steps a second on the CPU, with random actions and no resets.

`crafter_speed.py` runs this in an interpreter of its own: python craftax_peer.py WORLDS SECONDS
"""

import sys
from time import perf_counter

import jax


def main(worlds: int, seconds: float) -> None:
    jax.config.update("jax_platforms", "cpu")
    # Imported here, as it makes arrays, and so picks a device, on import.
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    params = env.default_params

    @jax.jit
    def step(key, states):
        key, action_key, step_key = jax.random.split(key, 3)
        actions = jax.random.randint(action_key, (worlds,), 0, env.action_space(params).n)
        keys = jax.random.split(step_key, worlds)
        results = jax.vmap(env.step, in_axes=(0, 0, 0, None))(keys, states, actions, params)
        return key, results[1], results[0]

    key, reset_key = jax.random.split(jax.random.PRNGKey(0))
    reset = jax.jit(jax.vmap(lambda each: env.reset(each, params)))
    _, states = reset(jax.random.split(reset_key, worlds))
    for _ in range(5):  # The first calls compile, until the types of the state have settled.
        key, states, _ = jax.block_until_ready(step(key, states))

    steps, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < seconds:
        key, states, _ = jax.block_until_ready(step(key, states))
        steps += worlds
    print(steps / elapsed)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
