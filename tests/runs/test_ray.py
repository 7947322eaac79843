"""A real cluster of two nodes, on loopback."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from runs.cart import FLAGS, SIDES, unmarked

RAY = Path(sys.executable).with_name("ray")
PATIENCE = 120
ON_A_GPU = """
import ray


def make():
    assert ray.get_runtime_context().get_assigned_resources()["GPU"] == 0.5
    return lambda obs: 0
"""
HEAD, SECOND = "127.0.0.2", "127.0.0.3"  # Ray swaps 127.0.0.1 for the machine's outside address


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def kill(process):
    """With all that it started, as a power cut would."""
    with suppress(psutil.NoSuchProcess):
        for each in (process, *psutil.Process(process.pid).children(recursive=True)):
            with suppress(ProcessLookupError):
                os.kill(each.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has several loopback addresses")
def test_a_node_is_killed_in_mid_run(tmp_path, unbroken):
    port, note = free_port(), tmp_path / "hanging"
    # Without this file, Ray asks the cloud providers' metadata services which of them it runs on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONUNBUFFERED": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Even so, `ray start` posts one report, to say that reporting is off.
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}",
        "no_proxy": "*",
        "RAY_health_check_period_ms": "1000",
    }
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())  # a socket's path must be short

        def start(name, *command, **variables):
            log = stack.enter_context((tmp_path / name).open("w"))
            process = subprocess.Popen(command, env=environment | variables, stdout=log, cwd=scratch)
            stack.callback(kill, process)
            return process

        def node(name, *flags, **variables):
            common = "--block", "--num-cpus=1", "--num-gpus=1", "--object-store-memory=80000000"
            process = start(name, RAY, "start", *common, *flags, **variables)
            wait_for(lambda: "--block" in (tmp_path / name).read_text() or process.poll() is not None)
            return process

        # The head dawdles until the other node hangs in a case, so that the kill finds it at work.
        late = range(10, 16)
        head = "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={scratch}"
        node(
            "head",
            *head,
            f"--node-ip-address={HEAD}",
            FAULTS=json.dumps(dict.fromkeys(late, f"wait for {note}")),
        )
        hangs = json.dumps(dict.fromkeys(late, f"hang after making {note}"))
        joining = f"--address={HEAD}:{port}", f"--node-ip-address={SECOND}"
        second = node("second", *joining, FAULTS=hangs)
        command = "planner", *SIDES, *FLAGS, "--json", "--ray", f"{HEAD}:{port}"
        audit = start("report", sys.executable, "-m", "wmaudit", *command)
        wait_for(lambda: note.exists() or audit.poll() is not None)
        assert audit.poll() is None
        kill(second)
        assert audit.wait(PATIENCE) == 0

        # Ray hands out the GPUs that a node declares, whether or not it has them.
        (tmp_path / "own.py").write_text(ON_A_GPU)
        command = "agent", "--agent", f"{tmp_path}/own.py:make", "--reference", "CartPole-v1", "--cases", "2"
        flags = "--ray", f"{HEAD}:{port}", "--workers", "1", "--worker-gpus", "0.5"
        assert start("reserved", sys.executable, "-m", "wmaudit", *command, *flags).wait(PATIENCE) == 0
    assert unmarked(json.loads((tmp_path / "report").read_text())) == unbroken


def test_an_address_with_no_cluster(command):
    outcome = command("planner", *SIDES, *FLAGS, "--ray", f"127.0.0.1:{free_port()}")
    assert outcome.status == 2
    assert "Cannot join a Ray cluster" in outcome.stderr
