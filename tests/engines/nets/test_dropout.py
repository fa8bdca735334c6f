import pytest
import torch
from torch import nn

from weightdecay.engines.nets.copies.dropout import SingleDropout


@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize("training", [True, False])
def test_each_copy_gets_the_dropout_of_a_single_model(p, training):
    dropout, X = nn.Dropout(p).train(training), torch.randn(6, 4)
    weights = torch.randn(3, 4, 5, requires_grad=True)

    def output(own):
        torch.manual_seed(0)
        return dropout(dropout(X) @ own)

    with SingleDropout():
        found = torch.func.vmap(output, randomness="same")(weights)
    expected = torch.stack([output(own) for own in weights])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), weights) for each in (found, expected)))
