"""What GPUs and other systems do differently. Mocks stand in for CUDA, MPS, cuDNN and Windows."""

import json
import os
import subprocess
import sys
import time

import gymnasium
import jax
import numpy as np
import psutil
import pytest
import torch

from wmaudit.agents.base import RealEpisodes
from wmaudit.agents.black_box import BlackBox, BlackBoxAgent
from wmaudit.core import seeds
from wmaudit.core.cases import Case, Start
from wmaudit.models import TorchModel
from wmaudit.planners.space import PlanSpace
from wmaudit.runs import arithmetic
from wmaudit.simulators.reference import Reference

BOX = gymnasium.spaces.Box(0, 1, (1,))


@pytest.fixture(params=["cuda", "mps"])
def on_gpu(request, monkeypatch):
    """The default generator of a second CUDA device, which is there only once CUDA has begun; or Apple's."""
    generator = torch.Generator().manual_seed(5)
    if request.param == "cuda":
        devices = torch.Generator(), generator
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "default_generators", ())
        monkeypatch.setattr(torch.cuda, "init", lambda: setattr(torch.cuda, "default_generators", devices))
    else:
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
        monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
        monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
        monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    seeds._mps_generator.cache_clear()
    yield generator
    seeds._mps_generator.cache_clear()


class Lottery(gymnasium.Env):
    """It pays the action, and a draw of any generator that it is given, which it seeds as `torch` does."""

    action_space = BOX

    def __init__(self, generator=None):
        self.seed = generator.manual_seed if generator else int
        self.draw = lambda: torch.rand(1, generator=generator).item() if generator else 0

    def reset(self, *, seed=None, options=None):
        self.seed(seed)
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), action[0] + self.draw(), False, False, {}


def test_a_reference_that_draws_on_a_gpu_meets_fresh_noise(on_gpu):
    reference = Reference(lambda: Lottery(on_gpu))
    first, other, again = (reference.run(Case(0), np.zeros((2, 1)), {0: noise}) for noise in (1, 2, 1))
    assert first.drew
    assert first.digest() == again.digest() != other.digest()


def test_an_agent_that_draws_on_a_gpu_meets_fresh_noise_after_a_branch(on_gpu):
    def rewards(noise):
        box = BlackBox(lambda: lambda obs: torch.rand(1, generator=on_gpu))
        agent = BlackBoxAgent(box, PlanSpace.declared_by(BOX, 1), None, 0, fresh_noise=noise)
        return RealEpisodes([Reference(Lottery)], [Case(0)], [0], 3).under(agent)[0].rewards.tolist()

    before = on_gpu.get_state()
    assert rewards(1) == rewards(1) != rewards(2)
    assert on_gpu.get_state().equal(before)


def test_a_model_that_draws_on_a_gpu_follows_its_seed(on_gpu):
    model = TorchModel(lambda obs, action: (obs, torch.rand(len(obs), generator=on_gpu)))._scorer(1.0)

    def twice(seed):
        rng = np.random.default_rng(seed)
        return [model.score(Start([np.zeros(1)]), np.zeros((2, 1, 1)), rng).tolist() for _ in range(2)]

    assert twice(1) == twice(1) != twice(2)
    assert twice(1)[0] != twice(1)[1]


class OnCudnn(torch.nn.GRU):
    def forward(self, inputs):
        outputs, _ = super().forward(inputs)
        if torch.backends.cudnn.enabled and not self.training and outputs.requires_grad:
            outputs.register_hook(
                lambda _: pytest.fail("cudnn RNN backward can only be called in training mode")
            )
        return outputs


def test_a_recurrent_layer_gives_its_gradient_in_evaluation_mode():
    layer = OnCudnn(1, 1, num_layers=2, dropout=0.5).double()
    model = TorchModel(lambda obs, action: (obs, layer(action[None])[0, :, 0]), module=layer)._scorer(1.0)
    starts, plans, rng = [Start([np.zeros(1)])], np.full((1, 2, 1, 1), 0.3), np.random.default_rng(0)
    scores, gradient = model.gradient_each(starts, plans, rng)
    slope = (model.score_each(starts, plans + 1e-6, rng) - scores) / 1e-6
    assert gradient.ravel() == pytest.approx(slope.ravel(), rel=1e-4)
    assert torch.backends.cudnn.enabled


SETTINGS = """
import json, os, sys
import jax, torch, wmaudit

def settings():
    return json.dumps([
        torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.deterministic, torch.backends.cudnn.conv.fp32_precision,
        torch.backends.cuda.flash_sdp_enabled(), str(torch.zeros(1).dtype), str(jax.numpy.zeros(1).dtype),
        jax.config.jax_default_matmul_precision, jax.random.uniform(jax.random.key(1)).item(),
        os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"),
    ])

def make():
    print("worker", settings(), flush=True)
    return lambda obs: 0

torch.set_float32_matmul_precision("medium")
torch.use_deterministic_algorithms(True)
torch.set_default_dtype(torch.float64)
torch.backends.cudnn.deterministic = True
torch.backends.cudnn.conv.fp32_precision = "ieee"
torch.backends.cuda.enable_flash_sdp(False)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_prng_impl", "rbg")
with jax.default_matmul_precision("highest"):
    wmaudit.audit_agent(agent=make, reference="CartPole-v1", cases=2, workers=1)
    print(settings())
"""


@pytest.mark.slow
def test_a_worker_computes_as_the_main_process_does():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    done = subprocess.run([sys.executable, "-c", SETTINGS], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    in_worker = {
        line.removeprefix("worker ") for line in done.stderr.splitlines() if line.startswith("worker")
    }
    assert in_worker == {done.stdout.strip()}
    *chosen, _, preallocates = json.loads(done.stdout)
    assert chosen == ["medium", True, True, "ieee", False, "torch.float64", "float64", "highest"]
    assert preallocates == "false"


def test_a_worker_need_not_import_torch_for_its_default_settings():
    assert set(arithmetic.current()) <= set(jax.config.values)


ORPHAN = """
import os, sys, time
from wmaudit.runs import workers

if sys.argv[1] == "parent":
    import subprocess
    subprocess.Popen([sys.executable, __file__, str(os.getpid())]).wait()
else:
    os.getppid, workers._HAS_SIGNALS = lambda: int(sys.argv[1]), False
    workers._close = lambda: print("closed", flush=True)
    workers._settle(int(sys.argv[1]), "")
    print(os.getpid(), flush=True)
    for _ in range(6000):
        time.sleep(0.01)
"""


def test_a_worker_closes_and_ends_with_its_parent_as_on_windows(tmp_path):
    (script := tmp_path / "orphan.py").write_text(ORPHAN)
    with subprocess.Popen([sys.executable, script, "parent"], stderr=subprocess.PIPE, text=True) as parent:
        worker = psutil.Process(int(parent.stderr.readline()))
        time.sleep(0.6)
        assert worker.is_running()
        parent.kill()
        assert parent.stderr.read() == "closed\n"  # which ends when the worker does
