"""Native operators against the CPU, on seeded random shapes, strides and hardware."""

import random

import pytest
import torch
import torch.nn.functional as F

import torch_opal as opal

TINY = {"scratchpad.kib": 4, "accumulator.kib": 1, "array.rows": 4, "array.cols": 8}
HARDWARE = {
    "default": {},
    "tiny": TINY,
    "os": {**TINY, "array.dataflow": "os", "scratchpad.kib": 16, "cores": 3},
    "is": {"array.dataflow": "is", "array.pack_taps": False, "driver.depthwise": "array"},
}


@pytest.fixture(params=HARDWARE, autouse=True)
def hardware(request):
    torch.manual_seed(0)
    random.seed(0)
    chosen = opal.Hardware.load("default").replace(HARDWARE[request.param])
    with opal.configure(chosen, fallback="error"):
        yield


def shuffled(*shape):
    """Random values, with the dimensions in a random order in memory."""
    order = random.sample(range(len(shape)), len(shape))
    return torch.empty_permuted(shape, order).normal_()


def check(function, *arguments, tolerance=1e-4):
    moved = [a.to("opal") if isinstance(a, torch.Tensor) else a for a in arguments]
    got, want = function(*moved), function(*arguments)
    torch.testing.assert_close(
        got, want, check_device=False, rtol=tolerance, atol=tolerance, equal_nan=True
    )


def test_matrix_products():
    for _ in range(12):
        b, m, n, k = (random.choice([1, 2, 7, 33, 70]) for _ in range(4))
        check(torch.mm, shuffled(m, k), shuffled(k, n))
        check(torch.bmm, shuffled(b % 5 + 1, m, k), shuffled(b % 5 + 1, k, n))
        check(torch.mv, shuffled(m, k), shuffled(k))
        check(
            lambda *a: torch.addmm(*a, beta=0.5, alpha=-2),
            shuffled(n),
            shuffled(m, k),
            shuffled(k, n),
        )


@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_convolutions(spatial):
    for _ in range(15):
        groups, fan_in, fan_out = (random.choice([1, 1, 2, 5]) for _ in range(3))
        taps, stride, dilation = ([random.randint(1, 3) for _ in range(spatial)] for _ in range(3))
        padding = [random.randint(0, 4) for _ in range(spatial)]
        size = [
            t * d + random.randint(0, 24 // spatial) for t, d in zip(taps, dilation, strict=True)
        ]
        check(
            getattr(F, f"conv{spatial}d"),
            shuffled(random.randint(1, 2), groups * fan_in, *size),
            shuffled(groups * fan_out, fan_in, *taps),
            random.choice([None, shuffled(groups * fan_out)]),
            *(stride, padding, dilation, groups),
        )


def test_pooling():
    for _ in range(15):
        x = shuffled(2, 3, random.randint(7, 30), random.randint(7, 30)).round()
        size, stride = random.randint(2, 4), random.randint(1, 3)
        padding, ceil = random.randint(0, 1), random.random() < 0.5
        check(F.max_pool2d, x, size, stride, padding, 2, ceil)
        check(F.max_pool2d, x, size, stride, padding, 1, ceil, True)
        check(F.avg_pool2d, x, size, stride, padding, ceil, random.random() < 0.5)
        check(F.adaptive_avg_pool2d, x, (random.randint(1, 9), random.randint(1, 9)))


def test_broadcasting_and_promotion():
    for _ in range(15):
        shape = [random.choice([1, 3, 17, 40]) for _ in range(random.randint(0, 3))]
        a, b = (shuffled(*[random.choice([1, n]) for n in shape]) for _ in range(2))
        check(lambda a, b: (a + b, a * 2 - b, a > b, torch.where(a > 0, a, b)), a, b)
        check(lambda a, b: (a + b, a // 2, a / 3, a % 3, a & 6), (a * 9).int(), b)


def test_reductions_and_softmax():
    for _ in range(10):
        x = shuffled(*[random.choice([1, 5, 37, 90]) for _ in range(3)])
        dims = random.sample(range(3), random.randint(1, 3))
        for reduce in (torch.sum, torch.mean, torch.amax):
            check(reduce, x, dims, tolerance=1e-3)
        check(lambda x, dims: x.var(dims, correction=0), x, dims)
        for along in (torch.softmax, torch.log_softmax, torch.argmin):
            check(along, x, dims[0])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    def normalise(x, mean, variance, weight, bias):
        return F.batch_norm(x, mean, variance, weight, bias, training), mean, variance

    vectors = [torch.rand(19) + 0.5 for _ in range(4)]
    check(normalise, shuffled(3, 19, 21, 13) + 5, *vectors)


def test_an_output_may_overlap_its_input():
    check(lambda x: torch.mm(x, x.t(), out=x.clone()), shuffled(40, 40))
    check(lambda x: x[:, ::2].add_(x[:, 1::2]), torch.randn(50, 64))


def test_wrong_arguments_get_pytorchs_own_error():
    x = torch.ones(2, 3, device="opal")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x
    with pytest.raises(RuntimeError, match="must match the size"):
        x + x.t()
    with pytest.raises(IndexError, match="out of range"):
        x.sum(2)
