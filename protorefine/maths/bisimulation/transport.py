"""Exact optimal transport between small distributions, by the transportation simplex method.

A plan between n sources and m targets is a spanning tree of n + m - 1 cells, each numbered
source · m + target, with a flow on each. It stays feasible when the costs change, so the last
optimum is a good start for the next problem with the same marginals.
"""

import numpy as np
from numpy.typing import ArrayLike

from protorefine.maths.arguments import checked_array, real_array
from protorefine.maths.compiled import compiled

_EPS = float(np.finfo(float).eps)


def kantorovich(first: ArrayLike, second: ArrayLike, costs: ArrayLike) -> float:
    """K(d)(μ, ν) of Eq. 1: the least expected cost over all couplings of two distributions.

    `first` is (n,), `second` is (m,) and `costs` is (n, m). Where the costs are a pseudometric,
    this equals the paper's largest difference in expectation of a 1-Lipschitz function.
    """
    supply, demand = _distribution(first, "first"), _distribution(second, "second")
    cost_matrix = checked_array(costs, "costs", (len(supply), len(demand)))
    cost_matrix = cost_matrix[np.ix_(supply > 0, demand > 0)].ravel()
    supply, demand = supply[supply > 0], demand[demand > 0]
    nodes = len(supply) + len(demand)
    cells, flows = np.empty(nodes - 1, np.int32), np.empty(nodes - 1)
    north_west_plan(supply, demand, cells, flows)
    optimise_plan(cost_matrix, len(demand), cells, flows, *workspace(nodes))
    return float(flows @ cost_matrix[cells])


def _distribution(probabilities: ArrayLike, name: str) -> np.ndarray:
    array = real_array(probabilities, name)
    if array.ndim != 1 or not (array >= 0).all() or not abs(array.sum() - 1) <= 1e-6:
        raise ValueError(
            f"{name} has shape {array.shape}, sum {array.sum()} and least entry "
            f"{array.min(initial=np.inf)}; give a vector of probabilities that sums to 1"
        )
    return array / array.sum()


@compiled()
def workspace(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Scratch arrays for `optimise_plan`, for up to `nodes` sources and targets together."""
    return np.empty((6, 2 * nodes), np.int64), np.empty(nodes)


@compiled()
def north_west_plan(
    supply: np.ndarray, demand: np.ndarray, cells: np.ndarray, flows: np.ndarray
) -> None:
    """Fill in a feasible plan, serving the targets in order from the sources in order."""
    source = target = 0
    left, wanted = supply[0], demand[0]
    for edge in range(len(cells)):
        cells[edge], flows[edge] = source * len(demand) + target, min(left, wanted)
        left, wanted = left - flows[edge], wanted - flows[edge]
        if source + 1 < len(supply) and (left <= wanted or target + 1 == len(demand)):
            source += 1
            left = supply[source]
        elif target + 1 < len(demand):
            target += 1
            wanted = demand[target]


# Rows of the integer workspace. Nodes are the sources and then the targets; edge e has the two
# ends 2e (at its source) and 2e + 1 (at its target).
_PARENT, _PARENT_EDGE, _DEPTH, _FIRST_END, _NEXT_END, _QUEUE = range(6)


@compiled()
def optimise_plan(
    costs: np.ndarray,
    targets: int,
    cells: np.ndarray,
    flows: np.ndarray,
    tree: np.ndarray,
    potentials: np.ndarray,
) -> None:
    """Pivot a feasible plan, in place, until it is optimal for the flattened `costs`."""
    nodes = len(cells) + 1
    sources = nodes - targets
    source = stalled = 0
    while sources > 1 and targets > 1:
        noise = _root_tree(costs, targets, cells, tree, potentials)
        # Degenerate pivots can cycle. Bland's rule (take the first improving cell) prevents that.
        bland = stalled > nodes
        cell = _entering_cell(costs, sources, targets, potentials, noise, source, bland)
        if cell < 0:
            return
        moved = _pivot(cell, targets, cells, flows, tree)
        stalled = stalled + 1 if moved <= _EPS else 0
        source = cell // targets + 1


@compiled(inline="always")
def _root_tree(
    costs: np.ndarray, targets: int, cells: np.ndarray, tree: np.ndarray, potentials: np.ndarray
) -> float:
    """Root the plan at node 0, solve u + v = cost on its cells, and return a rounding bound."""
    nodes = len(cells) + 1
    for node in range(nodes):
        tree[_FIRST_END, node] = -1
    for edge in range(nodes - 1):
        source, target = _ends(cells[edge], targets, nodes)
        tree[_NEXT_END, 2 * edge], tree[_FIRST_END, source] = tree[_FIRST_END, source], 2 * edge
        tree[_NEXT_END, 2 * edge + 1] = tree[_FIRST_END, target]
        tree[_FIRST_END, target] = 2 * edge + 1
    tree[_QUEUE, 0], tree[_PARENT_EDGE, 0], tree[_DEPTH, 0], potentials[0] = 0, -1, 0, 0.0
    queued, largest = 1, 0.0
    for index in range(nodes):
        node = tree[_QUEUE, index]
        end = tree[_FIRST_END, node]
        while end >= 0:
            edge = end >> 1
            if edge != tree[_PARENT_EDGE, node]:
                source, target = _ends(cells[edge], targets, nodes)
                child = source + target - node
                tree[_PARENT, child], tree[_PARENT_EDGE, child] = node, edge
                tree[_DEPTH, child], tree[_QUEUE, queued] = tree[_DEPTH, node] + 1, child
                potentials[child] = costs[cells[edge]] - potentials[node]
                queued, largest = queued + 1, max(largest, abs(potentials[child]))
            end = tree[_NEXT_END, end]
    return (nodes + 2) * _EPS * largest


@compiled()
def _ends(cell: int, targets: int, nodes: int) -> tuple[int, int]:
    source = int(np.int64(np.uint32(cell) // np.uint32(targets)))
    return source, nodes - targets + cell - source * targets


@compiled(inline="always")
def _entering_cell(
    costs: np.ndarray,
    sources: int,
    targets: int,
    potentials: np.ndarray,
    noise: float,
    first_source: int,
    bland: bool,
) -> int:
    """A cell of negative reduced cost, or -1. Partial pricing: the best in the next few rows."""
    best, lowest = -1, -noise
    source = 0 if bland else first_source
    for scanned in range(sources):
        if source == sources:
            source = 0
        for target in range(targets):
            cell = source * targets + target
            reduced = costs[cell] - potentials[source] - potentials[sources + target]
            if reduced < lowest:
                if bland:
                    return cell
                best, lowest = cell, reduced
        if best >= 0 and scanned >= 8:
            break
        source += 1
    return best


@compiled(inline="always")
def _pivot(
    cell: int, targets: int, cells: np.ndarray, flows: np.ndarray, tree: np.ndarray
) -> float:
    """Push the most flow round the cycle that `cell` closes; it replaces an emptied cell."""
    nodes = len(cells) + 1
    one, other = _ends(cell, targets, nodes)
    length, leaving, moved = 0, -1, np.inf
    while one != other:
        # Climbing from the cell's source, edges above a source lose flow; from its target,
        # edges above a target do.
        if tree[_DEPTH, one] >= tree[_DEPTH, other]:
            edge, loses = tree[_PARENT_EDGE, one], one < nodes - targets
            one = tree[_PARENT, one]
        else:
            edge, loses = tree[_PARENT_EDGE, other], other >= nodes - targets
            other = tree[_PARENT, other]
        tree[_QUEUE, length] = 2 * edge + loses
        length += 1
        if loses and (
            flows[edge] < moved or (flows[edge] == moved and cells[edge] < cells[leaving])
        ):
            leaving, moved = edge, flows[edge]
    for index in range(length):
        flows[tree[_QUEUE, index] >> 1] += -moved if tree[_QUEUE, index] & 1 else moved
    cells[leaving], flows[leaving] = cell, moved
    return moved
