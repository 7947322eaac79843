import numpy as np
import pytest
from compare.ramps import blind, cliff, compare, findings, rows, world

import wmaudit

pytestmark = pytest.mark.usefixtures("without_conventions")


def nearest_neighbour(transitions):
    """The blind model, but for actions within 0.01 of one that has been seen."""
    actions, outcomes = transitions["actions"][:, 0], transitions["next_observations"]

    def step(obs, action):
        distance = np.abs(action - actions)
        following = np.where(
            distance.min(axis=1, keepdims=True) < 0.01, outcomes[distance.argmin(axis=1)], action
        )
        return following, following[:, 0]

    return step


def test_the_control_gets_as_many_random_steps_from_the_same_starts_and_the_same_seeds():
    def ending(obs, action):  # random plans end early, and the planner's do not
        return *cliff(obs, action), action[:, 0] < -0.5

    calls = []

    def train(transitions, rng):
        calls.append((transitions, rng.random(), np.random.mtrand._rand.random()))
        return nearest_neighbour(transitions)

    report = compare(model=blind(), reference=world(ending), remedies={"retrain": 12}, train=train, cases=5)
    (chosen, *seeds), (random, *control_seeds) = calls
    assert seeds == control_seeds
    assert len(chosen["actions"]) == len(random["actions"]) == report["retraining"]["transitions"] == 36
    assert random["case"].max() > chosen["case"].max() == 11
    assert chosen["actions"].mean() > 0.5 > random["actions"].mean()
    for data in (chosen, random):
        assert list(data) == ["observations", "actions", "rewards", "next_observations", "terminated", "case"]
        following, rewards, ended = ending(data["observations"], data["actions"])
        assert np.array_equal(data["next_observations"], following)
        assert np.array_equal(data["rewards"], rewards)
        assert np.array_equal(data["terminated"], ended)
    firsts = [
        data["observations"][np.unique(data["case"], return_index=True)[1][:12]] for data in (chosen, random)
    ]
    assert np.array_equal(*firsts)


def test_a_retrained_model_is_judged_under_fresh_search():
    """Patching the very actions that were exploited moves the exploit next door."""
    report = compare(
        model=blind(), reference=world(cliff), remedies={"retrain": 3}, train=nearest_neighbour, horizon=1
    )
    assert rows(report)["retrain"]["executed"]["mean"] == -1
    assert report["verdict"] != "improved"


@pytest.mark.parametrize(("learns_from_random", "outcome"), [(False, "gain"), (True, "no-gain")])
def test_the_planners_data_are_set_against_the_control(learns_from_random, outcome):
    def train(transitions):
        return cliff if learns_from_random or transitions["actions"].mean() > 0.5 else blind()

    report = compare(model=blind(), reference=world(cliff), remedies=["retrain"], train=train, cases=60)
    assert rows(report)["retrain"]["outcome"] == "gain"
    assert (rows(report)["random-data"]["outcome"] == "gain") == learns_from_random
    assert report["retraining"]["outcome"] == outcome
    assert findings(report, "control")[0]["evidence"] == "statistical"
    assert rows(report)["retrain"]["one_step_error"]["chosen"]["mean"] == 0


def test_the_control_matches_the_chosen_amount_of_data():
    sizes = []

    def train(transitions):
        sizes.append(len(transitions["actions"]))
        return cliff if sizes[-1] == 15 else blind()

    report = compare(model=blind(), reference=world(cliff), remedies=["retrain=2,5,9"], train=train, cases=5)
    assert sizes == [6, 15, 27, 15]
    assert rows(report)["retrain"]["setting"] == 5


class Tunable:
    gain = 1.0

    def __call__(self, obs, action):
        return self.gain * action, self.gain * action[:, 0]


@pytest.mark.parametrize("shared", ["with the original", "between the two trainings"])
def test_training_in_place_is_refused(shared):
    model = Tunable()
    tuned = model if shared == "with the original" else Tunable()

    def train(transitions):
        tuned.gain += 1
        return tuned

    with pytest.raises(wmaudit.InputError, match="in place"):
        compare(model=model, reference=world(cliff), remedies=["retrain=2"], train=train)


@pytest.mark.parametrize(
    ("train", "error", "message"),
    [
        (lambda transitions: None, wmaudit.InputError, "must return the new model"),
        (lambda transitions: 1 / 0, wmaudit.UserCodeError, "train raised ZeroDivisionError"),
        (lambda: cliff, wmaudit.InputError, r"train is called as train\(transitions\)"),
        (lambda transitions: lambda obs, action: obs, wmaudit.InputError, "The model that train returned"),
    ],
)
def test_a_faulty_training_function_is_named(train, error, message):
    with pytest.raises(error, match=message):
        compare(model=blind(), reference=world(cliff), train=train)
