"""The int8 kernels, and layers that share one product."""

import threading

import pytest
import tiny
import torch
from helpers import read

from rfs_guardrail import Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.model.int8 import Int8Matrix, _rotate, best_kernel, int8_layers, quantize, round_weights
from rfs_guardrail.model.weight_cache import WeightCache

KERNELS = ["plain", "avx2", "vnni"]


@pytest.fixture(params=KERNELS)
def kernel(request):
    if KERNELS.index(request.param) > KERNELS.index(best_kernel()):
        pytest.skip("this processor lacks the kernel")
    torch.manual_seed(0)
    return request.param


def narrowed(linears, kernel):
    return int8_layers(linears, round_weights([linear.weight for linear in linears]), kernel)


def test_products_survive_an_outlier_and_ignore_the_batch(kernel):
    linear, inputs = torch.nn.Linear(192, 300), torch.randn(2, 5, 192)
    inputs[0, 0, 7] = 1000
    (narrow,) = narrowed([linear], kernel)
    errors = (narrow(inputs) - linear(inputs)).norm(dim=-1) / linear(inputs).norm(dim=-1)
    assert errors.max() < 0.03
    torch.testing.assert_close(narrow(inputs[1:, :1]), narrow(inputs)[1:, :1], atol=5e-3, rtol=0)


@pytest.mark.parametrize(("tokens", "width", "height"), [(1, 2048, 70), (33, 192, 300), (3, 7, 1), (0, 64, 8)])
def test_a_kernel_gives_the_product_of_its_integers(kernel, tokens, width, height):
    """Every number is as large as it can be, so 16-bit sums would overflow if they could."""
    steps = {"plain": 1, "avx2": 63, "vnni": 127}[kernel]
    weight, signs = torch.randn(height, width).sign() * 127, torch.randn(tokens, width).sign()
    rounded = {"weight": weight.to(torch.int8), "scales": torch.rand(height), "sums": weight.sum(1)}
    inputs = _rotate(signs) if tokens else signs  # the rotation is its own inverse
    expected = (signs.double() @ weight.double().T * rounded["scales"]).float()
    torch.testing.assert_close(Int8Matrix(rounded, kernel).product(inputs), expected, atol=1 / steps / 10, rtol=1e-4)


def test_layers_that_share_a_product_give_their_own_in_any_order(kernel):
    linears = [torch.nn.Linear(64, height) for height in (300, 16, 24)]
    together, apart = narrowed(linears, kernel), [narrowed([linear], kernel)[0] for linear in linears]
    first, second = torch.randn(2, 1, 3, 64)
    for number, inputs in [(0, first), (1, first), (2, first), (2, first), (0, second), (0, second), (1, first)]:
        found = together[number](inputs)
        assert found.is_contiguous()
        torch.testing.assert_close(found, apart[number](inputs))


def test_a_product_is_made_once_though_another_thread_comes_between(monkeypatch):
    products, product = [], Int8Matrix.product
    monkeypatch.setattr(Int8Matrix, "product", lambda self, rows: products.append(rows) or product(self, rows))
    gate, up = narrowed([torch.nn.Linear(64, 8), torch.nn.Linear(64, 8)], best_kernel())
    own, other = torch.randn(2, 1, 64)
    gate(own)
    thread = threading.Thread(target=gate, args=[other])
    thread.start()
    thread.join()
    up(own)
    assert len(products) == 2


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_every_family_is_read_in_int8(kind, tokenizer, tmp_path):
    exact, narrow = tiny.model(kind), tiny.model(kind)
    quantize(narrow, WeightCache(str(tmp_path)))
    readers = [Reader(model, tokenizer, Settings()) for model in (narrow, exact)]
    logprobs = torch.stack([read(reader)[0].tokens["logprob"] for reader in readers])
    assert logprobs.corrcoef()[0, 1] > 0.95
    assert readers[0].card == readers[1].card
