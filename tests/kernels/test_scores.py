"""The scoring and dropout kernels, against direct PyTorch formulas."""

import pytest
import torch

from tercet.kernels import pairs, tanh
from tercet.kernels.convolution import convolve_max
from tercet.kernels.distance import compute_pairwise_scores
from tercet.kernels.dropout import apply_dropout
from tercet.kernels.product import compute_dot_products
from tests.naive import to_complex

pytestmark = pytest.mark.usefixtures("on_device")
MEASURES = {
    "dot": (pairs.DOT, lambda q, c: (q * c).sum(-1)),
    "l1": (pairs.L1, lambda q, c: -(q - c).abs().sum(-1)),
    "l2": (pairs.L2, lambda q, c: -(q - c).norm(dim=-1)),
    "moduli": (pairs.MODULI, lambda q, c: -to_complex(q - c).abs().sum(-1)),
}


def assert_gradients_close(actual, expected, inputs, **tolerances):
    grad_output = torch.randn(actual.shape)
    gradients = [torch.autograd.grad(output, inputs, grad_output) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, **tolerances)


def assert_scores_match_formula(measure_name, shape, width, score_atol, gradient_atol):
    torch.manual_seed(0)
    measure, formula = MEASURES[measure_name]
    pool_count, query_count, candidate_count = shape
    queries = torch.randn(pool_count, query_count, width, requires_grad=True)
    candidates = torch.randn(pool_count, candidate_count, width, requires_grad=True)
    actual = compute_pairwise_scores(queries, candidates, measure)
    expected = formula(queries.unsqueeze(2), candidates.unsqueeze(1))
    torch.testing.assert_close(actual, expected, atol=score_atol, rtol=1e-5)
    assert_gradients_close(actual, expected, (queries, candidates), atol=gradient_atol, rtol=1e-4)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5, 1, 1), (5, 1, 40), (3, 4, 1), (1, 9, 300), (2, 3, 129), (1, 70, 4001)]
)
@pytest.mark.parametrize("measure_name", MEASURES)
def test_pairwise_scores_and_gradients_match_formula(measure_name, shape):
    gradient_atol = 1e-4 * max(1, shape[2] / 400)
    assert_scores_match_formula(measure_name, shape, 22, 1e-4, gradient_atol)


@pytest.mark.parametrize("width", [2, 14, 16, 32, 34, 100])
@pytest.mark.parametrize("measure_name", MEASURES)
def test_pairwise_scores_handle_partial_simd_blocks(measure_name, width):
    assert_scores_match_formula(measure_name, (2, 35, 3), width, 1e-5, 1e-4)


@pytest.mark.parametrize("measure_name", MEASURES)
def test_gradients_are_finite_at_distance_zero(measure_name):
    measure, _ = MEASURES[measure_name]
    vector = torch.randn(1, 1, 6)
    inputs = [vector.clone().requires_grad_(), vector.clone().requires_grad_()]
    score = compute_pairwise_scores(*inputs, measure).sum()
    for gradient in torch.autograd.grad(score, inputs):
        assert gradient.abs().max() < 10


@pytest.mark.parametrize("shape", [(1, 100, 50_000), (70, 33, 2500), (2100, 50, 41)])
def test_large_dot_products_match_matmul_and_preserve_ties(shape):
    query_count, width, candidate_count = shape
    torch.manual_seed(0)
    queries = torch.randn(1, query_count, 2 * width)[..., :width].requires_grad_()
    candidates = torch.randn(1, candidate_count, width).requires_grad_()
    actual = compute_dot_products(queries, candidates)
    expected = queries.double() @ candidates.double().mT
    torch.testing.assert_close(actual, expected.float(), atol=1e-4, rtol=1e-4)
    assert_gradients_close(actual, expected, (queries, candidates), atol=5e-3, rtol=1e-4)
    tied_scores = compute_dot_products(queries, candidates[:, :1].repeat(1, candidate_count, 1))
    assert (tied_scores == tied_scores[..., :1]).all()


@torch.no_grad()
def test_tanh_layer_is_accurate_and_propagates_nan():
    extreme_values = torch.tensor([1e-20, 1e30, -torch.inf, torch.nan])
    inputs = torch.cat([torch.linspace(-50, 50, 100_001), extreme_values])
    bias, weights = torch.zeros(1, 1, 1), torch.ones(1, 1, 1)
    actual = tanh.apply_tanh_layer(inputs.view(1, 1, 1, -1), bias, weights)
    torch.testing.assert_close(actual.flatten(), inputs.tanh(), atol=3e-7, rtol=0, equal_nan=True)


@torch.no_grad()
def test_tiled_dot_tanh_layer_matches_formula():
    vectors, candidates = torch.randn(1, 600, 4, 5), torch.randn(1, 1000, 5)
    bias, weights = torch.randn(2, 1, 600, 4)
    expected = ((vectors @ candidates.mT + bias[..., None]).tanh() * weights[..., None]).sum(2)
    actual = tanh.apply_dot_tanh_layer(vectors, bias, weights, candidates)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("width", "window_size", "filter_count"), [(3, 3, 1), (300, 1, 130), (41, 2, 7)]
)
def test_convolve_max_matches_formula_and_propagates_nan(width, window_size, filter_count):
    torch.manual_seed(0)
    shapes = (2, width, 2), (2, 3, width), (window_size, 3, filter_count)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    queries, candidates, filters = inputs
    columns = torch.cat([queries.unsqueeze(1).expand(-1, 3, -1, -1), candidates.unsqueeze(3)], 3)
    responses = torch.einsum("acrkj,jkf->acrf", columns.unfold(2, window_size, 1), filters)
    actual, expected = convolve_max(*inputs), responses.amax(2)
    torch.testing.assert_close(actual, expected)
    assert_gradients_close(actual, expected, inputs, atol=1e-4, rtol=1e-4)
    nan_candidates = candidates.detach().index_fill(2, torch.tensor(width - 1), torch.nan)
    assert convolve_max(queries, nan_candidates, filters).isnan().all()


def test_dropout_is_unbiased_and_uncorrelated_across_calls_rows_and_columns():
    torch.manual_seed(0)
    masks = torch.stack([apply_dropout(torch.ones(2000, 100), 0.3) for _ in range(2)])
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert float(masks.mean()) == pytest.approx(1, abs=0.004)
    mask = masks[0]
    for left, right in (masks, (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
        assert float((left * right).mean()) == pytest.approx(1, abs=0.01)
