"""Our search on a tabulated task."""

import numpy as np

from weightdecay.engines.nets.probing import probe_steps
from weightdecay.engines.search.exploring import explore
from weightdecay.engines.search.request import Request


def search(table, runs=16, lr_range=None, probes=True):
    """The lowest loss so far against the runs' worth spent, the range test included. A round counts once it is over."""
    spent, trace = [0.0], []

    def probe(rates):
        spent[0] += len(rates) * probe_steps(table.scale.steps) / table.scale.steps
        return table.short_losses(rates)

    def train(points, expected):
        losses = np.array([table.curve(*point)[-1] for point in points])
        spent[0] += len(points)
        trace.append((spent[0], min([*losses, *(best for _, best in trace)])))
        return losses

    explore(Request.of("auto", None, lr_range, runs), table.scale, train, probe if probes else None)
    return trace
