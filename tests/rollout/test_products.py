import pytest
import torch
from torch.nn.functional import linear

from hamo.rollout.products import BLOCK, FEW, _fused, attend_last, product

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    output = function(*inputs)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, inputs, weights.to(output))]


def plain_attention(query, key, value):
    key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for each in (key, value))
    past = torch.ones(key.shape[2], key.shape[2], dtype=torch.bool).tril()[-query.shape[2] :]
    return (query @ key.mT / 4).masked_fill(~past, -torch.inf).softmax(-1) @ value


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("before", [0, 37])
@pytest.mark.parametrize("queries", [1, 2, FEW, FEW + 1, BLOCK, BLOCK + 1, 2 * BLOCK + 9])
def test_attention_and_its_gradients_equal_the_definition(queries, before, precision, tolerance):
    torch.manual_seed(0)
    # Laid out as a model hands them over: heads are not the outer dimension.
    inputs = [torch.randn(1, n, heads, 16).transpose(1, 2) for n, heads in [(queries, 6), *[(before + queries, 2)] * 2]]
    found = with_gradients(lambda *parts: attend_last(*parts, 0.25), *(each.to(DEVICE, precision) for each in inputs))
    for ours, expected in zip(found, with_gradients(plain_attention, *(each.double() for each in inputs)), strict=True):
        assert (ours.cpu() - expected).norm() <= tolerance * (expected.norm() + 1)


def test_large_scores_lose_nothing_to_bfloat16():
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, 2 * FEW, 16) for heads in (6, 2, 2))
    inputs = [each.bfloat16() for each in (query + 8, key / 8 + 8, value)]
    expected = plain_attention(*(each.double() for each in inputs))
    found = attend_last(*(each.to(DEVICE) for each in inputs), 0.25).cpu()
    assert (found - expected).norm() <= 5e-3 * expected.norm()


@pytest.mark.parametrize("precision", [torch.float32, torch.float64])
def test_the_route_for_gpus_equals_the_definition_on_a_cpu(precision):
    torch.manual_seed(0)
    inputs = [torch.randn(1, heads, n, 16, dtype=precision) for heads, n in [(6, 60), (2, 97), (2, 97)]]
    torch.testing.assert_close(_fused(*inputs, 0.25), plain_attention(*inputs))


@pytest.mark.parametrize("outputs", [3, 40])
def test_a_product_and_its_gradients_equal_linear(outputs):
    torch.manual_seed(0)
    left, right, bias = torch.randn(7, 12), torch.randn(outputs, 12), torch.randn(outputs)
    found, expected = (with_gradients(lambda *two, f=f: f(*two, bias), left, right) for f in (product, linear))
    torch.testing.assert_close(found, expected)
