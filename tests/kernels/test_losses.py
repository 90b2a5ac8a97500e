import pytest
import torch

from tercet.kernels.keys import MASKED_SCORE
from tercet.kernels.losses import compute_contrastive_loss
from tercet.training.losses import Loss
from tests import naive


@pytest.mark.usefixtures("on_device")
@pytest.mark.parametrize(("offset", "negative_count"), [(-500, 77), (0, 77), (500, 77), (0, 5000)])
@pytest.mark.parametrize("name", ["margin", "logistic", "self_adversarial", "softmax"])
def test_contrastive_loss_handles_extreme_masked_and_nan_scores(name, offset, negative_count):
    torch.manual_seed(0)
    loss, weights = Loss(name=name, margin=0.5, temperature=2), torch.tensor([1.0, 2, 0, 0.5])
    parameters = loss.get_parameters(0)
    scores = (torch.randn(4, 1 + negative_count) * 20 + offset).requires_grad_()
    unmasked_counts = torch.tensor([[70], [0], [negative_count], [negative_count]])
    is_unmasked = torch.arange(negative_count) < unmasked_counts
    negative_scores = scores[:, 1:].masked_fill(~is_unmasked, MASKED_SCORE)
    actual = compute_contrastive_loss(scores[:, 0], negative_scores, weights, parameters)
    expected = sum(
        weight * naive.compute_loss(loss, 0, row[0], row[1:][row_mask], negative_count)
        for weight, row, row_mask in zip(weights, scores.double(), is_unmasked, strict=True)
    ).float()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-5)
    gradients = [torch.autograd.grad(3 * output, scores) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=3e-4, rtol=0)
    for column in (0, 40):
        nan_scores = scores.detach().index_fill(1, torch.tensor(column), torch.nan)
        nan_loss = compute_contrastive_loss(
            nan_scores[:, 0], nan_scores[:, 1:], weights, parameters
        )
        assert nan_loss.isnan()
