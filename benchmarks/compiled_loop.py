"""The baseline: Algorithm 1 for the Brier game as a tight, single-threaded Numba loop.

It has every advantage that we could find. Its weights are multiplicative, so that one table of
exponentials serves both the forecast and the update; it neither sorts nor allocates in the loop; it
checks nothing; and it is compiled with `fastmath`.
"""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def run_brier_game(advice, outcomes, eta, per_expert):
    """Predictions, losses and regret; with `per_expert`, also weights and experts' losses."""
    length, n_experts, n = advice.shape
    predictions, losses, regret = np.empty((length, n)), np.empty(length), np.empty(length)
    saved_weights = np.empty((length if per_expert else 0, n_experts))
    expert_losses = np.empty((length if per_expert else 0, n_experts))
    weights, totals = np.full(n_experts, 1 / n_experts), np.zeros(n_experts)
    factors, mixed, total = np.empty((n_experts, n)), np.empty(n), 0.0
    for t in range(length):
        outcome, best = outcomes[t], np.inf
        mixed[:] = 0.0
        for k in range(n_experts):
            square = 1.0
            for o in range(n):
                square += advice[t, k, o] ** 2
            for o in range(n):
                factors[k, o] = weights[k] * np.exp(-eta * (square - 2 * advice[t, k, o]))
                mixed[o] += factors[k, o]
            loss = square - 2 * advice[t, k, outcome]
            totals[k] += loss
            best = min(best, totals[k])
            if per_expert:
                saved_weights[t, k], expert_losses[t, k] = weights[k], loss
        scale = 1 / mixed[outcome]
        for k in range(n_experts):
            # Flushing to zero spares the loop slow subnormal numbers.
            weight = factors[k, outcome] * scale
            weights[k] = weight if weight > 1e-290 else 0.0

        for o in range(n):
            mixed[o] = np.log(mixed[o]) / (2 * eta)
        level, before = -np.inf, n + 1
        while True:
            kept, mass = 0, -1.0
            for o in range(n):
                if mixed[o] > level:
                    kept, mass = kept + 1, mass + mixed[o]
            if kept == before:
                break
            level, before = mass / kept, kept
        loss = 1.0
        for o in range(n):
            predictions[t, o] = max(mixed[o] - level, 0.0)
            loss += predictions[t, o] ** 2
        losses[t] = loss - 2 * predictions[t, outcome]
        total += losses[t]
        regret[t] = total - best
    return predictions, losses, regret, saved_weights, expert_losses
