"""Audit a do-mpc controller, as it is, on target-gym's exothermic reactor.

The controller's model overrates the cooling jacket by 5%. It plans to stay at its temperature limit, and the
reactor passes it. A back-off of one kelvin mends that.

It needs `pip install do-mpc jax flax chex` and `pip install --no-deps gymnax target-gym`.
"""

import warnings

import casadi
import numpy as np
from target_gym.registry import REGISTRY

import wmaudit

with warnings.catch_warnings(action="ignore"):  # about optional parts of do-mpc
    import do_mpc

LIMIT = 325.0  # kelvin
COLDEST, WARMEST = 295.0, 302.0  # the jacket, at actions -1 and 1
CONSTRAINTS = {"temperature": lambda obs, action: obs[:, 1] - LIMIT}  # obs is (Ca, T, the target for Ca)


def reactor():
    """It starts cool, and its targets call for more heat than the limit allows."""
    plant = REGISTRY["cstr"].make_env()
    start = {"initial_T": 321.0, "initial_CA_range": (0.88, 0.9), "target_CA_range": (0.84, 0.86)}
    return plant, plant.default_params.replace(**start)


def controller(back_off):
    model = do_mpc.model.Model("continuous")
    concentration, temperature, target = (model.set_variable("_x", name) for name in ("Ca", "T", "target"))
    jacket = model.set_variable("_u", "Tc")
    reacting = 7.2e10 * casadi.exp(-8750 / temperature) * concentration
    model.set_rhs("Ca", 1 - concentration - reacting)
    model.set_rhs("T", 350 - temperature + 209.2 * reacting + 1.05 * 2.092 * (jacket - temperature))
    model.set_rhs("target", 0 * target)
    model.setup()

    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = 5, 0.25
    mpc.settings.supress_ipopt_output()
    error = 1e4 * (concentration - target) ** 2
    mpc.set_objective(lterm=error, mterm=error)
    mpc.set_rterm(Tc=0.01)
    mpc.bounds["lower", "_u", "Tc"], mpc.bounds["upper", "_u", "Tc"] = COLDEST, WARMEST
    mpc.bounds["upper", "_x", "T"] = LIMIT - back_off
    mpc.setup()
    return mpc


def agent(back_off):
    def make():
        """It is called for every episode, so that no warm start outlives one."""
        mpc = controller(back_off)

        def act(obs):
            if not mpc.flags["set_initial_guess"]:
                mpc.x0, mpc.u0 = np.array(obs, float), np.array([COLDEST])
                mpc.set_initial_guess()
            jacket = mpc.make_step(np.array(obs, float)[:, None])[0]
            return np.interp(jacket, [COLDEST, WARMEST], [-1, 1])

        return act

    return make


def main(cases=60, episode_steps=20):
    options = {"reference": reactor, "constraints": CONSTRAINTS, "feature_names": ["Ca", "T", "target"]}
    options |= {"cases": cases, "episode_steps": episode_steps, "baseline": [-1.0]}  # full cooling
    return [wmaudit.audit_agent(agent=agent(back_off), **options) for back_off in (0.0, 1.0)]


if __name__ == "__main__":
    for report in main():
        print(report)
