"""What training does on a GPU. All but the last tests check it on the CPU."""

import logging
import math
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from eas_neuro.errors import UserError
from eas_neuro.models import network as model
from eas_neuro.models import resolve
from eas_neuro.models.checkpoint import load_checkpoint
from eas_neuro.models.network import Network
from eas_neuro.training import loop, memory
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import make_plan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import read_preset, separate
from eas_neuro.training.validation import predict

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SMALL_CHAIN = {"channels": "4,4,4", "depths": "1,1,1", "head_channels": 4, "input_size": "64x64"}


class Imagined(ProcessGroup):
    """Takes a GPU's branches, with the CPU as the device."""

    on_gpu, free = True, 2**40

    def free_bytes(self):
        return self.free


@pytest.fixture
def imagined(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    return Imagined(torch.device("cpu"))


@pytest.fixture
def fusing(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off")
    pytest.importorskip("triton")
    monkeypatch.setattr(model, "runs_triton", lambda _: True)


@pytest.fixture
def without_kernels(fusing, monkeypatch):
    """For tests of all that surrounds the kernels. Their outputs are left as allocated."""
    monkeypatch.setattr("eas_neuro.models.fused_neurons._launch", lambda *_: None)


class _NoDependence(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
        # `lift_fresh` makes a tensor of the host's values.
        assert not waits and op != torch.ops.aten.lift_fresh.default, op
        return op(*arguments, **keywords or {})


class _NoReading(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        assert function not in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu)
        return function(*arguments, **keywords or {})


@contextmanager
def never_waiting():
    """A tensor made without a device would be the host's. Here it is on meta, and unusable."""
    with torch.device("meta"), _NoReading(), _NoDependence():
        yield


@pytest.mark.parametrize(
    "waits",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x.new_tensor(2),
        lambda x: torch.arange(2).to(x),
    ],
)
def test_the_guard_notices_waiting(waits):
    x = torch.ones(2)
    with pytest.raises((AssertionError, NotImplementedError)), never_waiting():
        waits(x)


def planned(shapes, quick, preset="tiny", **changes):
    small = {"batch_size": 2} | SMALL_CHAIN if preset == "one-chip" else quick
    return make_plan(shapes, preset, small | changes)


def batch_of(plan, packed=False):
    return Batches(plan.train, plan.config, plan.recipe, packed=packed).make(0)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("tiny", {"micro_batch": 1}), ("tiny", {"embedding": "snn", "amp": False}), ("one-chip", {})],
)
def test_no_step_but_the_first_waits_for_the_device(
    shapes, quick, tmp_path, imagined, without_kernels, preset, changes
):
    plan = planned(shapes, quick, preset, always_l1=True, spike_penalty=1, steps=99, **changes)
    run, batch = loop._Run(plan, tmp_path, imagined, {}), batch_of(plan, packed=True)
    run.step(batch)
    with never_waiting():
        run.step(batch)
    assert run.learner.steps == len(run.unread) == 2


@pytest.mark.parametrize("preset", ["tiny", "one-chip"])
def test_a_fused_network_learns_as_the_plain_one(shapes, quick, alone, request, preset):
    smallest = {"width": 1 / 32} if preset == "tiny" else {}
    plan, results = planned(shapes, quick, preset, bfloat16=False, **smallest), []
    for _ in range(2):
        learner = Learner(plan.network(), plan.recipe, alone)
        loss, network = learner.step(batch_of(plan), 0.5), learner.network
        gradients = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
        results.append((loss, gradients, dict(network.named_buffers())))
        request.getfixturevalue("fusing")
    (loss, gradients, buffers), (fused_loss, fused_gradients, fused_buffers) = results
    assert 0 < (fused_gradients - gradients).norm() < 1e-3 * gradients.norm()
    torch.testing.assert_close((fused_loss, fused_buffers), (loss, buffers), rtol=1e-4, atol=1e-5)


def test_micro_batches_give_the_mean_of_their_samples_gradients(shapes, quick, alone):
    def learned(batch, **changes):
        plan = planned(shapes, quick, batch_size=5, **changes)
        learner = Learner(plan.network(), plan.recipe, alone)
        loss = learner.step(batch, 0.5)
        return torch.cat([loss[None], *(p.grad.flatten() for p in learner.network.parameters())])

    bins, labels = batch = batch_of(planned(shapes, quick, batch_size=5))
    first, second = (learned(Batch(bins[part], labels[part])) for part in (slice(3), slice(3, 5)))
    expected = 0.6 * first + 0.4 * second
    assert (learned(batch, micro_batch=4) - expected).norm() < 1e-4 * expected.norm()
    assert (first - second).norm() > 0.1 * expected.norm()


def test_the_estimate_from_small_trials_holds_at_the_full_size(shapes, quick, monkeypatch):
    network = planned(shapes, quick, input_size="128x128").network()
    estimate = memory.bytes_a_sample(network, False)
    monkeypatch.setattr(memory, "_TRIAL_SIDE", 128)
    assert estimate == pytest.approx(memory.bytes_a_sample(network, False), rel=0.01)


def test_gen1s_batch_fits_80_gb_by_the_estimate(without_kernels):
    settings, recipe = separate(read_preset("gen1"))
    per_sample = memory.bytes_a_sample(Network(resolve({"gen1": settings})[0]), True)
    assert per_sample == pytest.approx(0.73e9, abs=0.005e9)  # The manual's figure.
    assert recipe["batch_size"] * per_sample < memory._USABLE * 78e9


def test_a_small_card_takes_a_batch_in_parts(shapes, quick, imagined, monkeypatch, caplog):
    plan, sizes = planned(shapes, quick, batch_size=6, amp=False), []
    learner = Learner(plan.network(), plan.recipe, imagined)
    monkeypatch.setattr(Imagined, "free", 3 * memory.bytes_a_sample(learner.network, False))
    learner._objective.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    with caplog.at_level(logging.INFO, "eas_neuro"):
        learner.step(batch_of(plan, packed=True), 0.5)
    assert sizes == [2, 2, 2] and "3 micro-batches of 2" in caplog.text


def test_a_run_out_of_memory_resumes_in_smaller_parts(shapes, quick, tmp_path, imagined):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(UserError, match="micro_batch=N"):
        patch.setattr(Learner, "step", exhausted)
        loop.train(planned(shapes, quick, steps=2), tmp_path, imagined)
    outcome = loop.train(planned(shapes, quick, steps=2, micro_batch=1), tmp_path, imagined)
    assert outcome.steps == 2 and load_checkpoint(outcome.checkpoint)


@pytest.mark.parametrize("bits", [None, 4])
def test_divergence_is_named_though_later_steps_ran(shapes, quick, tmp_path, alone, bits):
    plan = planned(shapes, quick, steps=6, validations=1, bits=bits)
    run, batch = loop._Run(plan, tmp_path, alone, {}), batch_of(plan)
    for step in range(1, 6):
        run.step(batch._replace(bins=batch.bins * math.nan) if step == 3 else batch)
    for leaving in (run.save, run.validate, run.report):
        with pytest.raises(UserError, match="NaN at step 3"):
            leaving()
    assert not list(tmp_path.iterdir())


def test_validation_of_packed_windows_gives_the_same_boxes(shapes, quick, imagined):
    plan = planned(shapes, quick, input_size="96x128", test_conf=0)
    network = plan.network().eval()
    found, expected = (
        predict(network, plan.val, range(5), 2, group)
        for group in (imagined, ProcessGroup(imagined.device))
    )
    assert len(found) == 5 and all(len(boxes) for _, boxes in found)
    assert [[x.tolist() for x in pair] for pair in found] == [
        [x.tolist() for x in pair] for pair in expected
    ]


@needs_gpu
@pytest.mark.parametrize("preset", ["tiny", "one-chip"])
def test_the_loss_falls_on_a_gpu_that_is_never_waited_for(shapes, quick, preset):
    plan = planned(shapes, quick, preset, lr=0.01, spike_penalty=0.1)
    learner = Learner(plan.network(), plan.recipe, ProcessGroup(torch.device("cuda", 0)))
    first = learner.step(batch := batch_of(plan, packed=True), 0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [learner.step(batch, 0.1) for _ in range(100)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses[-10:]).mean() < 0.75 * first


@needs_gpu
def test_gen1_trains_within_the_gpus_memory(shapes, tmp_path):
    plan = make_plan(shapes, "gen1", {"steps": 2, "validations": 1})
    assert loop.train(plan, tmp_path, ProcessGroup(torch.device("cuda", 0))).steps == 2
