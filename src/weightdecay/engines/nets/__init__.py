"""Weight decay for any PyTorch model."""

from weightdecay.base.errors import needs_extra

with needs_extra("torch", "Tuning a PyTorch model"):
    import torch  # noqa: F401
