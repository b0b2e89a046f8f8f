"""A job with long quiet spells, all of them healthy."""

import hashlib
import os
import subprocess
import sys
import time

SPELL = 14
step = 0


def train(steps):
    global step
    for _ in range(steps):
        step += 1
        time.sleep(0.2)
        print(f"step {step} | loss {2 + 1 / step:.4f}", flush=True)


def evaluate():
    end = time.monotonic() + SPELL
    while time.monotonic() < end:
        hashlib.sha256(bytes(1 << 16)).digest()


def save():
    with open("checkpoint", "wb") as file:
        for _ in range(SPELL * 5):
            file.write(os.urandom(1 << 17))
            time.sleep(0.2)


def compile_kernels():
    subprocess.run(["timeout", str(SPELL), "sha256sum", "/dev/zero"], check=False)


if sys.argv[1] == "rounds":
    for steps in (1, 25, 25):
        train(steps)
        time.sleep(SPELL)
else:
    evaluate()
    evaluate()
    for spell in (evaluate, save, compile_kernels):
        train(15)
        spell()
train(5)
