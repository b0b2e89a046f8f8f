import gc
import json
import statistics
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch

import jobwatch
from jobwatch import _steps, _tensors


def test_a_tensor_is_kept_as_it_was_and_its_graph_is_not(service):
    run = jobwatch.init()
    weight = torch.ones(1, requires_grad=True)
    loss, norm = (weight * 3).square(), torch.tensor(2, dtype=torch.bfloat16)
    run.log(torch.tensor(1), loss=loss, grad_norm=norm)
    norm.zero_()
    alive = weakref.ref(weight)
    del weight, loss
    gc.collect()
    assert alive() is None
    run.finish()
    assert service.progress("step") == [{"number": 1, "values": {"loss": 9, "grad_norm": 2}}]


def test_on_a_mock_gpu_only_a_background_thread_waits(service, monkeypatch, warnings):
    waiters, device = set(), torch.device("cuda", 3)

    class Event:
        def __init__(self, **_):
            self.record = lambda stream: None
            self.synchronize = lambda: waiters.add(threading.current_thread().name)
            self.elapsed_time = lambda end: 250.0

    class OnGPU(torch.Tensor):
        is_cuda, device = True, torch.device("cuda", 3)

        def to(self, where, non_blocking):
            assert (where, non_blocking) == ("cpu", True)
            return torch.tensor(2.0)

    for name, mock in {
        "Event": Event,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "current_stream": lambda device: None,
        "set_device": lambda device: None,
        "get_device_properties": lambda index: SimpleNamespace(name="H100", uuid=f"of-{index}"),
    }.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    run = jobwatch.init()
    for step in range(2):
        run._steps.waited(_steps.ALLREDUCE, _tensors.stopwatch(device)())
        run.log(step, loss=torch.zeros(()).as_subclass(OnGPU), step_seconds=1.0)
    run.finish()
    values = {"loss": 2, "step_seconds": 1, "allreduce_seconds": 0.25, "compute_seconds": 0.75}
    assert service.progress("step")[1]["values"] == values
    assert (waiters, service.bodies("Report")[-1]["device"], warnings()) == ({"jobwatch-reader"}, "GPU-of-3", [])


def test_data_loader_workers_stay_silent(service, script):
    script("""
        import jobwatch, torch
        run = jobwatch.init()
        if __name__ == "__main__":
            step = 0
            for method in ("fork", "spawn"):
                loader = torch.utils.data.DataLoader(range(5), num_workers=1, multiprocessing_context=method)
                for _ in run.timed(loader):
                    run.log(step := step + 1)
    """)
    assert [step["number"] for step in service.progress("step")] == list(range(1, 11))
    assert all(seconds > 0 for seconds in service.values("data_wait_seconds")[1:])
    assert service.phases().index("done") == len(service.phases()) - 1


DDP = """
    import copy, io, json, time, torch, jobwatch
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    def train(run, rank, first, hook, buffers):
        calls = []
        def own_hook(state, bucket):
            calls.append(1)
            return allreduce_hook(None, bucket)
        torch.manual_seed(0)
        layers = [torch.nn.Linear(4, 4), *[torch.nn.BatchNorm1d(4)] * buffers]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
        if hook == "before":
            model.register_comm_hook(None, own_hook)
        if hook != "plain":
            run.instrument(run.instrument(model))
        if hook == "after":
            model.register_comm_hook(None, own_hook)
        if hook == "compiled":
            model = torch.compile(model, backend="eager")
        for step in range(first, first + 5):
            time.sleep(0.4 * rank)
            model.zero_grad()
            with model.no_sync():
                model(torch.ones(2, 4)).sum().backward()
            model(torch.eye(4) * (rank + 1)).square().sum().backward()
            run.log(step)
        if hook == "none":
            copy.deepcopy(model)(torch.eye(4))
            torch.save(model, io.BytesIO())
        return len(calls), model.module[0].weight.grad.sum().item()

    def main(rank):
        torch.distributed.init_process_group("gloo", init_method="file://" + __file__ + "s", rank=rank, world_size=2)
        run = jobwatch.init()
        cases = [("plain", 0), ("none", 0), ("before", 0), ("after", 0), ("none", 1), ("compiled", 1)]
        results = [train(run, rank, 5 * i, *case) for i, case in enumerate(cases)]
        run.finish()
        if rank == 0:
            print(json.dumps(results))

    if __name__ == "__main__":
        jobwatch.init()
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""


def test_ddp_tells_the_slow_rank_from_the_waiting_one_beside_any_comm_hook(service, script):
    result = script(DDP)
    assert "jobwatch:" not in result.stderr
    calls, gradients = zip(*json.loads(result.stdout))
    assert calls == (0, 0, 5, 5, 0, 0)
    assert gradients[1:4] == pytest.approx([gradients[0]] * 3)
    for first in (5, 10, 15, 20, 25):
        own = [statistics.median(service.values("compute_seconds", rank)[first + 1 : first + 5]) for rank in (0, 1)]
        assert own[1] > 2 * own[0]
    waits = [statistics.median(service.values("allreduce_seconds", rank)[6:20]) for rank in (0, 1)]
    assert waits[0] > 2 * waits[1] > 0


SLOW_RANK = """
    import time, torch, jobwatch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from torch.nn.parallel import DistributedDataParallel
    from torch.utils.checkpoint import checkpoint

    class Net(torch.nn.Module):
        def __init__(self, checkpointed=False):
            super().__init__()
            torch.manual_seed(0)
            self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))
            self.layers[0].requires_grad_(not checkpointed)
            self.checkpointed = checkpointed

        def forward(self, x):
            x = self.layers[0](x).requires_grad_()
            for layer in self.layers[1:]:
                x = checkpoint(layer, x, use_reentrant=True) if self.checkpointed else layer(x)
            return x

    def checkpointed():
        return DistributedDataParallel(Net(checkpointed=True))

    def fsdp1():
        policy = torch.distributed.fsdp.wrap.ModuleWrapPolicy({torch.nn.Linear})
        return FullyShardedDataParallel(Net(), auto_wrap_policy=policy, device_id=torch.device("cpu"))

    def fsdp2():
        net, mesh = Net(), init_device_mesh("cpu", (2,))
        for module in (*net.layers, net):
            fully_shard(module, mesh=mesh)
        return net

    def compiled_fsdp2():
        return torch.compile(fsdp2(), backend="eager")

    def train(model, rank, log):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(8):
            time.sleep(0.4 * rank * (log is not None and step < 4))
            loss = model(torch.eye(4) * (rank + 1)).square().sum()
            time.sleep(0.4 * rank * (log is not None and step >= 4))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if log:
                log(step)
        return loss.item()

    def main(rank):
        torch.distributed.init_process_group("gloo", init_method="file://" + __file__ + "s", rank=rank, world_size=2)
        run = jobwatch.init()
        plain = train(BUILD(), rank, None)
        run.instrument(BUILD())  # A second model must not count each wait twice.
        assert train(run.instrument(BUILD()), rank, run.log) == plain
        run.finish()
        torch.distributed.barrier()

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""


@pytest.mark.parametrize("build", ["checkpointed", "fsdp1", "fsdp2", "compiled_fsdp2"])
def test_a_rank_that_is_slow_before_either_pass_is_told_from_the_waiting_one(service, script, build):
    assert "jobwatch:" not in script(SLOW_RANK.replace("BUILD", build)).stderr
    for steps in (slice(1, 4), slice(5, 8)):
        own, waits, whole = (
            [statistics.median(service.values(name, rank)[steps]) for rank in (0, 1)]
            for name in ("compute_seconds", "allreduce_seconds", "step_seconds")
        )
        assert own[1] > 2 * own[0]
        assert whole[0] > waits[0] > 2 * waits[1] > 0
