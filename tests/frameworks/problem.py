"""A linear regression that every framework solves with plain SGD, from weights of zero.

Each rank has rows of its own, so the weights equal `solve_alone`'s only if the gradients of all
ranks were averaged at every step.
"""

import json

FEATURES = 4
ROWS = 8
STEPS = 5
RATE = 0.05


def rows_of(rank):
    """Returns the inputs and the targets."""
    rows = range(rank * ROWS, (rank + 1) * ROWS)
    inputs = [[(row * (j + 2) + j) % 11 / 5 - 1 for j in range(FEATURES)] for row in rows]
    return inputs, [[row % 7 / 3 + rank] for row in rows]


def solve_alone(world_size):
    rows = [row for rank in range(world_size) for row in zip(*rows_of(rank), strict=True)]
    weights = [0.0] * FEATURES
    for _ in range(STEPS):
        errors = [sum(w * v for w, v in zip(weights, x, strict=True)) - y for x, (y,) in rows]
        for j in range(FEATURES):
            slope = sum(2 * error * x[j] for error, (x, _) in zip(errors, rows, strict=True))
            weights[j] -= RATE * slope / len(rows)
    return weights


def report(rank, weights):
    print("result", json.dumps([rank, weights.flatten().tolist()]))
