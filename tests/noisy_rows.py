"""A data set that draws as it is read. A loader's workers import this module, so it needs nothing but PyTorch."""

import torch


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, row):
        return torch.randn(4), torch.zeros(1)
