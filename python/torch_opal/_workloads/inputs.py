"""Random inputs for the models of a library."""

import torch

from torch_opal._workloads.options import Options
from torch_opal._workloads.workload import SEED


class RandomInputs:
    """Has its own generator, so that inputs do not depend on how the weights were made."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._batch = options.batch or 1
        self._generator = torch.Generator().manual_seed(SEED)

    def reals(self, *sample: int) -> torch.Tensor:
        tensor = torch.empty(self._batch, *sample, dtype=self._options.torch_dtype)
        return tensor.normal_(generator=self._generator) if self._options.values else tensor

    def tokens(self, length: int, vocabulary: int) -> torch.Tensor:
        return torch.randint(vocabulary, (self._batch, length), generator=self._generator)
