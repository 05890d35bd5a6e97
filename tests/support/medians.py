"""A bound on the median of three runs, at the cost of two if those agree."""


def assert_median(run, passes):
    """`run` takes a seed, and `passes` compares its result with a bound."""
    found = [run(0), run(1)]
    if passes(found[0]) != passes(found[1]):
        found.append(run(2))
    assert passes(found[-1]), found
