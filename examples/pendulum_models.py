"""Which model do I ship? Validation error picks one, and real return another.

    python examples/pendulum_models.py

The report goes to out/models/.
"""

import numpy as np
from pendulum_remedies import collect, fit

import wmaudit


def main(out="out/models", **sizes):
    models = {}
    for torque, features in [(0.25, 400), (0.5, 200), (1.0, 100), (2.0, 50)]:
        name = f"torque-{torque:g}"
        models[name] = model = fit(collect(torque), features=features)
        held_out = collect(torque, episodes=20, seed=1)
        error = model(held_out["observations"], held_out["actions"])[0] - held_out["next_observations"]
        print(f"{name}: validation error {np.mean(error**2):.1e}")

    report = wmaudit.compare(models=models, reference="Pendulum-v1", **sizes)
    print(report)
    report.save(out)
    return report


if __name__ == "__main__":
    main()
