"""`check` fails no random graph. Many such graphs are dead by chance, and so are inconclusive."""

from collections import Counter

import pytest

from ferrule.driver.shapes import shape_arguments
from random_graphs import OPSETS, RandomGraph, joined, shapes_of

GRAPHS_PER_TEST = 50


def sweep(check, seeds):
    results = {}
    for seed in seeds:
        graphs = [RandomGraph(seed, OPSETS[seed % len(OPSETS)])]
        shapes = [f"--shape={text}" for text in shape_arguments(shapes_of(graphs))]
        results[seed] = check(joined(graphs), *shapes, cpu="generic" if seed % 4 else "native")
    statuses = Counter(result.status for result in results.values())
    print(f"{statuses[0]} pass, {statuses[3]} inconclusive")
    failures = [f"seed {seed}: {r.out}" for seed, r in results.items() if r.status not in (0, 3)]
    assert not failures, "\n".join(failures)
    assert statuses[3] <= len(results) // 4


def test_a_few(check):
    # Neither runtime loads 38 as a whole, and 195 has a spectrum with a part that is always zero.
    sweep(check, [1, 2, 3, 38, 195])


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 300, GRAPHS_PER_TEST))
def test_three_hundred(check, first):
    sweep(check, range(first, first + GRAPHS_PER_TEST))
