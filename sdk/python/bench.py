"""Measures what the SDK costs a training loop, in CPU time, so that a busy machine matters little."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import jobwatch

STEP_SECONDS, STEPS, CALLS = 0.05, 200, 2000
SERVICE = "import sys, fake_service; fake_service.Service().listen(sys.argv[1]); print(flush=True); sys.stdin.read()"


def microseconds_a_call(loss):
    rounds = []
    for _ in range(9):
        run = jobwatch.init()
        began = time.thread_time()
        for step in range(CALLS):
            run.log(step, loss=loss, grad_norm=loss)
        rounds.append((time.thread_time() - began) / CALLS * 1e6)
        run.finish()
    return statistics.median(rounds)


def seconds_a_step(watched):
    """The CPU time of every thread in the process, the sender's included."""
    model, loader = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1)), [torch.ones(4, 8)] * STEPS
    if watched:
        run = jobwatch.init()
        model, loader = run.instrument(model), run.timed(loader)
    began = time.process_time()
    for step, batch in enumerate(loader):
        time.sleep(STEP_SECONDS)
        loss = model(batch).sum()
        loss.backward()
        if watched:
            run.log(step, loss=loss, grad_norm=loss)
    if watched:
        run.finish()
    return (time.process_time() - began) / STEPS


def main(folder):
    os.environ.update(JOBWATCH_JOB="bench", JOBWATCH_SOCKET=f"{folder}/agent.sock", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
    command, pipe = [sys.executable, "-c", SERVICE, os.environ["JOBWATCH_SOCKET"]], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parent / "tests", stdin=pipe, stdout=pipe) as service:
        service.stdout.readline()
        print(f"run.log with floats:      {microseconds_a_call(2.3):.1f} µs (limit 5)")
        print(f"run.log with CPU tensors: {microseconds_a_call(torch.tensor(2.3)):.1f} µs")
        extra = statistics.median(seconds_a_step(True) - seconds_a_step(False) for _ in range(3))
        print(f"everything on:            {extra * 1e6:.0f} µs, {extra / STEP_SECONDS:.2%} of a step (limit 0.5%)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
