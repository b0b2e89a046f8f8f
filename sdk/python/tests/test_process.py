import pytest

from jobwatch._failures import failure

START = "import sys, jobwatch\nrun = jobwatch.init()\nrun.log(1)\n"


@pytest.mark.parametrize(
    ("ending", "status", "done", "errors"),
    [
        ("", 0, True, []),
        ("sys.exit(0)", 0, True, []),
        ("sys.exit(3)", 3, False, []),
        ("1 / 0", 1, False, ["exception"]),
        ("try: 1 / 0\nfinally: run.finish()", 1, False, ["exception"]),
        ("try: 1 / 0\nexcept Exception: run.finish()", 0, True, []),
        ("raise KeyboardInterrupt", -2, False, ["cancelled"]),
    ],
)
def test_only_a_good_end_is_done(service, script, ending, status, done, errors):
    script(START + ending, status)
    assert service.values("loss") == [None]
    assert ("done" in service.phases()) == done
    assert [error["class"] for error in service.progress("error")] == errors


def test_an_earlier_excepthook_still_runs(service, script):
    hook = "import sys\nsys.excepthook = lambda *_: print('mine')\n"
    assert script(hook + START + "raise ValueError('bad \\udcff shard')", 1).stdout == "mine\n"
    assert service.progress("error")[0]["text"].startswith("ValueError: bad ? shard\n<module> (")


def test_a_script_that_only_subscribes_does_not_end_the_job(service, script):
    script("import jobwatch\njobwatch.init().subscribe(slack='#runs')")
    assert len(service.bodies("Subscribe")) == 1
    assert service.phases() == []


def test_a_forked_child_says_nothing_for_its_parent(service, script):
    script(START + "import os\nif not os.fork():\n  run.log(99)\n  1 / 0\nos.wait()\nrun.log(2)")
    assert [step["number"] for step in service.progress("step")] == [1, 2]
    assert service.progress("error") == []


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), "cuda_oom"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate"), "cuda_oom"),
        (MemoryError(), "host_oom"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "ecc"),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "cuda_error"),
        (RuntimeError("NCCL error in: ProcessGroupNCCL.cpp, remote process exited"), "nccl_error"),
        (RuntimeError("Watchdog caught collective operation timeout"), "nccl_timeout"),
        (RuntimeError("[Rank 0]: Ranks 2 failed to pass monitoredBarrier in 4000 ms"), "nccl_timeout"),
        (KeyError("x" * 100_000), "exception"),
    ],
)
def test_errors_have_a_class_and_fit(error, kind):
    assert failure(error)["class"] == kind
    assert len(failure(error)["text"]) < 4096
