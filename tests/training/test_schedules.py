import pytest
from numpy.testing import assert_allclose

from trainer import graph
from trainer.config import make_spec
from trainer.training.schedules import Schedule

pytest_plugins = ["tests.backends_under_test"]

STEPS, EPOCHS = 3, 10
LOSSES = [5, 4, 4, 3.9999, 4.1, 3, 3, 3, 3, 3]

# Our schedule, PyTorch's class and options, and whether that one advances at every step or every epoch.
CASES = [
    ("constant", "ConstantLR", {"factor": 1.0}, "step"),
    ({"step": {"every": 3, "factor": 0.5}}, "StepLR", {"step_size": 3, "gamma": 0.5}, "epoch"),
    ({"exponential": 0.8}, "ExponentialLR", {"gamma": 0.8}, "epoch"),
    ("polynomial", "PolynomialLR", {"total_iters": 30}, "step"),
    ({"polynomial": {"power": 0.5, "epochs": 6}}, "PolynomialLR", {"total_iters": 18, "power": 0.5}, "step"),
    ("cosine", "CosineAnnealingLR", {"T_max": 30}, "step"),
    ({"cosine": {"final_factor": 0.1}}, "CosineAnnealingLR", {"T_max": 30, "eta_min": 0.1}, "step"),
    ({"reduce_on_plateau": {"patience": 1}}, "ReduceLROnPlateau", {"patience": 1}, "loss"),
    (
        {"reduce_on_plateau": {"patience": 0, "factor": 0.5, "threshold": 0, "final_factor": 0.2}},
        "ReduceLROnPlateau",
        {"patience": 0, "factor": 0.5, "threshold": 0, "min_lr": 0.2},
        "loss",
    ),
]


def factors(backend, schedule):
    step = graph.variable("step", (), "int")
    built = Schedule(make_spec("optimizers.Schedule", schedule), step, STEPS, EPOCHS)
    program = backend.compile(graph.Computation([], [built.factor], {step: step + 1}))
    found = []
    for loss in LOSSES:
        found += [program.run()[0].item() for _ in range(STEPS)]
        built.end_epoch(backend, loss)
    return found


def pytorch_factors(make_scheduler, pace):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = make_scheduler(torch.optim.lr_scheduler, optimizer)
    found = []
    for loss in LOSSES:
        for _ in range(STEPS):
            found.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            if pace == "step":
                scheduler.step()
        if pace != "step":
            scheduler.step(*[loss] * (pace == "loss"))
    return found


@pytest.mark.parametrize("ours, theirs, options, pace", CASES, ids=[str(case[0]) for case in CASES])
@pytest.mark.slow_on_gpu
def test_schedule_matches_pytorch(backend, ours, theirs, options, pace):
    expected = pytorch_factors(lambda module, optimizer: getattr(module, theirs)(optimizer, **options), pace)
    assert_allclose(factors(backend, ours), expected, rtol=1e-5)


def test_warm_up_then_cosine_matches_pytorch(backend):
    def sequence(module, optimizer):
        parts = [module.LinearLR(optimizer, 1 / 6, total_iters=5), module.CosineAnnealingLR(optimizer, 24)]
        return module.SequentialLR(optimizer, parts, [6])

    assert_allclose(
        factors(backend, {"cosine": {"warmup_epochs": 2}}), pytorch_factors(sequence, "step"), rtol=1e-5
    )


@pytest.mark.parametrize("kind", ["constant", "step", "polynomial", "cosine", "reduce_on_plateau"])
@pytest.mark.parametrize("epochs", [4 / 3, 20])
@pytest.mark.slow_on_gpu
def test_any_schedule_can_warm_up_even_past_the_end_of_the_run(backend, kind, epochs):
    expected = [count / (epochs * STEPS) for count in (1, 2, 3, 4)]
    assert_allclose(factors(backend, {kind: {"warmup_epochs": epochs}})[:4], expected, rtol=1e-6)
