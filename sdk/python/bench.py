"""Measures what the SDK costs a training loop, in CPU time, so that a busy machine matters little."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch

import jobwatch

STEP_SECONDS, STEPS, CALLS = 0.05, 400, 2000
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


def extra_seconds_a_step():
    """On the training thread, and in the background. Plain and watched steps take turns, so noise hits both."""
    run = jobwatch.init()
    plain, watched = (torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1)) for _ in range(2))
    run.instrument(watched)
    loader = [torch.ones(4, 8)] * STEPS
    batches, costs = {plain: iter(loader), watched: iter(run.timed(loader))}, {plain: [], watched: []}
    for step in range(STEPS):
        for model in (plain, watched):
            time.sleep(STEP_SECONDS / 2)
            began = time.thread_time()
            loss = model(next(batches[model])).sum()
            loss.backward()
            if model is watched:
                run.log(step, loss=loss, grad_norm=loss)
            costs[model].append(time.thread_time() - began)
    background = sum(
        time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        for thread in threading.enumerate()
        if thread.name.startswith("jobwatch")
    )
    run.finish()
    return statistics.median(costs[watched]) - statistics.median(costs[plain]), background / STEPS


def main(folder):
    os.environ.update(JOBWATCH_JOB="bench", JOBWATCH_SOCKET=f"{folder}/agent.sock", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
    command, pipe = [sys.executable, "-c", SERVICE, os.environ["JOBWATCH_SOCKET"]], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parent / "tests", stdin=pipe, stdout=pipe) as service:
        service.stdout.readline()
        print(f"run.log with floats:      {microseconds_a_call(2.3):.1f} µs (limit 5)")
        print(f"run.log with CPU tensors: {microseconds_a_call(torch.tensor(2.3)):.1f} µs")
        own, background = extra_seconds_a_step()
        share = (own + background) / STEP_SECONDS
        print(f"everything on:            {own * 1e6:.0f} µs a step, and {background * 1e6:.0f} µs in the background")
        print(f"                          {share:.2%} of a 50 ms step (limit 0.5%)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
