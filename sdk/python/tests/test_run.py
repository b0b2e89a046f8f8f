import math
import random
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

import jobwatch
from fake_service import until
from jobwatch import _run, _steps

UUID = "GPU-0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in (_steps, _run):
        fake = SimpleNamespace(**{**vars(module.time), "perf_counter": lambda: clock.now})
        monkeypatch.setattr(module, "time", fake)
    return clock


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        ("SLURM_JOB_ID=7 SLURM_RESTART_COUNT=2 SLURM_PROCID=3 CUDA_VISIBLE_DEVICES=0", ("7", 2, 3, "")),
        ("SLURM_JOB_ID=7 SLURM_PROCID=1 RANK=9", ("7", 0, 9, "")),
        ("SLURM_JOB_ID=7 SLURM_RESTART_COUNT=2 JOBWATCH_JOB=8 RANK=-1", ("8", 0, 0, "")),
        (f"PBS_JOBID=12.pbs PMI_RANK=5 CUDA_VISIBLE_DEVICES={UUID}", ("12.pbs", 0, 5, UUID)),
        (f"PBS_JOBID=12[3].pbs CUDA_VISIBLE_DEVICES={UUID},{UUID}", ("12[3].pbs", 0, 0, "")),
    ],
)
def test_the_environment_names_the_rank(service, monkeypatch, environment, place):
    monkeypatch.delenv("JOBWATCH_JOB")
    for variable in [*environment.split(), "SLURMD_NODENAME=n07"]:
        monkeypatch.setenv(*variable.split("="))
    jobwatch.init().finish()
    (report,) = service.bodies("Report")
    assert tuple(report[key] for key in ("job", "attempt", "rank", "device", "node")) == (*place, "n07")


def test_init_returns_one_run_until_it_finishes(service):
    run = jobwatch.init()
    assert jobwatch.init(planned_steps=50) is run
    run.finish()
    run.log(1)
    assert jobwatch.init() is not run
    assert service.bodies("Report")[0]["plannedSteps"] == 50
    assert service.progress("step") == []


def test_step_time_is_per_step_and_leaves_out_phases(service, clock):
    run = jobwatch.init()
    run.log(0)
    clock.now += 1
    with run.phase("eval"):
        clock.now += 60
        with run.phase("checkpoint"):
            clock.now += 60
    clock.now += 1
    run.log(4)
    clock.now += 1
    run.log(4, grad_norm=1)
    clock.now += 1
    run.log(5)
    run.log(6, step_seconds=7)
    clock.now += 1
    run.log(0)
    run.finish()
    assert service.values("step_seconds") == [None, 0.5, None, 2, 7, None]
    assert service.phases()[-5:] == ["eval", "checkpoint", "eval", "train", "done"]


def test_step_times_add_up_to_the_time_outside_phases(service, clock):
    dice, run = random.Random(1), jobwatch.init()
    run.log(0)
    step, trained, strides = 0, 0.0, []
    for _ in range(500):
        with run.phase(dice.choice(["eval", "checkpoint"])):
            clock.now += dice.random()
        strides.append(dice.randint(1, 20))
        seconds = dice.random()
        step, trained, clock.now = step + strides[-1], trained + seconds, clock.now + seconds
        run.log(step)
    run.finish(timeout=60)
    assert np.dot(service.values("step_seconds")[1:], strides) == pytest.approx(trained)


def test_a_timed_loader_stands_in_for_the_loader(service, clock):
    class Loader(list):
        sampler = "kept"

        def __iter__(self):
            for seconds in super().__iter__():
                clock.now += seconds
                yield seconds

    run = jobwatch.init()
    loader = run.timed(Loader([1, 2]))
    assert (len(loader), loader.sampler) == (2, "kept")
    for step, _ in enumerate(batch for _ in range(2) for batch in loader):
        clock.now += 10
        with run.phase("eval"):
            list(loader)
        run.log(step)
    run.finish()
    assert service.values("data_wait_seconds") == [None, 2, 1, 2]
    assert service.values("compute_seconds") == [None] * 4


def test_values_that_are_not_finite_arrive(service):
    run = jobwatch.init()
    run.log(np.int64(1), loss=np.float32("nan"), grad_norm=math.inf, step_skipped=True, batch_size=np.array([8]))
    run.log(2, loss=-math.inf)
    run.finish()
    first, second = service.progress("step")
    assert first == {
        "number": 1,
        "values": {"loss": "NaN", "grad_norm": "Infinity", "step_skipped": 1, "batch_size": 8},
    }
    assert second["values"]["loss"] == "-Infinity"


def test_each_unknown_name_is_told_once(service, warnings):
    run = jobwatch.init()
    for step in range(3):
        run.log(step, loss=1.0, step_seconds=2.0, lr=0.1, train_loss=object())
    run.finish()
    assert [text.split(": ")[1] for text in warnings()] == ["run.log ignores 'lr'", "run.log ignores 'train_loss'"]
    assert [step["values"] for step in service.progress("step")] == [{"loss": 1, "step_seconds": 2}] * 3


def test_wrong_arguments_warn_once_and_cost_their_neighbours_nothing(service, warnings):
    run = jobwatch.init()
    for wrong in ("high", object(), [1], np.zeros(3), 1j, 10**400):
        run.log(1, loss=wrong, grad_norm=2)
    for wrong in (None, -1, 2**64, math.nan, "first"):
        run.log(wrong, loss=1.0)
    run.set_limits(min_silence="long")
    run.subscribe(email=3)
    assert run.instrument("model") == "model"
    with pytest.raises(KeyError), run.phase("validation"):
        raise KeyError
    run.finish()
    assert [step["values"] for step in service.progress("step")] == [{"grad_norm": 2}] * 6
    assert service.phases()[-3:] == ["eval", "train", "done"]
    assert len(warnings()) == 6


def test_a_value_on_a_device_is_awaited_elsewhere_while_heartbeats_go_on(service):
    ready, readers = threading.Event(), []

    class Array:
        def __float__(self):
            readers.append(threading.current_thread())
            ready.wait()
            return 1.0

    run = jobwatch.init()
    run.log(Array(), loss=Array())
    run.log(2, loss=0.5)
    until(lambda: len(service.progress("heartbeat")) >= 2)
    assert service.progress("step") == []
    ready.set()
    run.finish()
    assert service.values("loss") == [1, 0.5]
    assert threading.current_thread() not in readers


def test_an_overdue_step_sends_the_training_threads_stack(service):
    run = jobwatch.init()
    run.log(1)
    until(lambda: any("stack" in beat for beat in service.progress("heartbeat")))
    stack = next(beat["stack"] for beat in service.progress("heartbeat") if "stack" in beat)
    assert "test_an_overdue_step_sends_the_training_threads_stack (" in stack


def test_later_stacks_say_whether_the_process_computes(service, monkeypatch):
    monkeypatch.setattr("jobwatch._run._BEATS_PER_STACK", 2)
    monkeypatch.setattr("time.process_time", lambda: 3 * time.monotonic())
    jobwatch.init().log(1)
    until(lambda: any("cpuCores" in beat for beat in service.progress("heartbeat")))
    first, second, *_ = (beat for beat in service.progress("heartbeat") if "stack" in beat)
    assert "cpuCores" not in first
    assert round(second["cpuCores"]) == 3


def test_finished_is_for_those_named_or_else_the_owner(service):
    run = jobwatch.init()
    run.subscribe(finished=True)
    run.subscribe(slack="#runs", finished=True)
    run.unsubscribe(finished=True)
    run.finish()
    asked = [(body.get("recipients"), body["finished"]) for method, body in service.calls if method != "Report"]
    assert asked == [(None, True), ([{"channel": "slack", "to": "#runs"}], True), (None, True)]


def test_the_environment_and_then_the_scripts_choices_are_sent(service, monkeypatch):
    monkeypatch.setenv("JOBWATCH_OPTIONS", "loss=elbo,finished")
    run = jobwatch.init()
    run.choose("mute=gpu_idle", "max_restarts=2")
    run.finish()
    first, second = (body for method, body in service.calls if method == "Choose")
    assert (first["environment"], second["options"]) == ("loss=elbo,finished", ["mute=gpu_idle", "max_restarts=2"])


def test_requests_keep_their_order_and_a_wrong_one_costs_no_other(service, warnings):
    run = jobwatch.init()
    run.subscribe(email=["nobody", "me@example.org"], severity="info", kinds="straggler")
    run.set_limits(min_silence=3, checkpoint=timedelta(hours=1), ignore=["loss_spike"])
    run.unsubscribe(slack="#runs")
    run.finish()
    (_, subscribe), (_, limits), (last, unsubscribe) = (call for call in service.calls if call[0] != "Report")
    assert subscribe["recipients"] == [{"channel": "email", "to": "me@example.org"}]
    assert (subscribe["severity"], subscribe["kinds"]) == ("info", ["straggler"])
    assert (limits["minSilence"], limits["checkpoint"], limits["ignore"]) == (
        "3.000000s",
        "3600.000000s",
        ["loss_spike"],
    )
    assert "eval" not in limits
    assert (last, unsubscribe["recipients"]) == ("Unsubscribe", [{"channel": "slack", "to": "#runs"}])
    assert warnings() == ["jobwatch: Subscribe was refused: it is invalid_argument"]


def test_a_rule_lets_its_metrics_through(service, warnings):
    run = jobwatch.init()
    run.rule("collapse", "mean(reward, 5) < 0 or isnan(val_loss)", lasting=60)
    run.log(1, loss=1.0, reward=2, lr=0.1)
    run.metrics({"val/loss": float("nan")}, accuracy=0.5)
    run.metrics({f"m{n}": 1.0 for n in range(33)})
    run.finish()
    assert service.progress("step") == [{"number": 1, "values": {"loss": 1, "reward": 2}}]
    first, second = service.progress("metrics")
    assert first == {"values": {"val/loss": "NaN", "accuracy": 0.5}}
    assert len(second["values"]) == 32
    assert "rule.collapse.for=60.000000s" in service.bodies("Choose")[0]["options"]
    assert [text.split(": ")[1] for text in warnings()] == ["run.log ignores 'lr'", "run.metrics ignores 'm32'"]
