"""The baseline: robust value iteration over the plain L1 ball of each pair, at a fixed count."""

import numpy as np

from logged.worlds import World


def bounds(world: World, log: dict, policy: np.ndarray, *, informed: bool, alpha: float = 0.05) -> tuple:
    """Both variants know the start and pay nothing for counts that depend on the data.

    The plain one knows each pair's mean reward, and that values lie in the declared range. The informed one
    also knows the terminal states, and the reward of every transition.
    """
    states, actions = policy.shape
    counts = np.zeros((states, actions, states + 1))
    ended = log["terminated"] & (not informed)
    np.add.at(counts, (log["state"], log["action"], np.where(ended, states, log["next_state"])), 1)
    counts = counts[..., :states] if informed else counts
    visits = counts.sum(axis=2)
    surprise = states * np.log(2) + np.log(states * actions / alpha)
    moved = np.where(visits > 0, np.minimum(np.sqrt(2 * surprise / np.maximum(visits, 1)) / 2, 1), 1)
    frequencies = np.where(
        visits[..., None] > 0, counts / np.maximum(visits, 1)[..., None], 1 / counts.shape[2]
    )
    rewards = np.where(visits > 0, world.mean_rewards, np.array(world.reward_range)[:, None, None])

    def least(sign: int) -> float:
        values = np.zeros(states)
        for _ in range(400):
            if informed:
                worth = sign * world.rewards.max(axis=(0, 1)) + world.discount * values * ~world.terminal
            else:
                worth = world.discount * np.append(values, 0)
            order = np.argsort(-worth)
            # Take probability from the best successors, and give it to the worst.
            kept = np.diff(
                np.maximum(frequencies[..., order].cumsum(axis=2) - moved[..., None], 0), prepend=0
            )
            ahead = kept @ worth[order] + moved * worth.min()
            values = (policy * (ahead + (0 if informed else sign * rewards[int(sign < 0)]))).sum(axis=1)
        return float(world.start @ values)

    return least(1), -least(-1)
