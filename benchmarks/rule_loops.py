"""Baselines: rules on linearised square loss, as tight Numba loops that return only forecasts.

They check nothing, know no sleepers or priors, and are compiled with `fastmath`.
"""

import numba
import numpy as np

loop = numba.njit(fastmath=True, error_model="numpy")


@loop
def run_ml_poly(advice, outcomes):
    length, n_experts = advice.shape
    regrets, squares, predictions = np.zeros(n_experts), np.zeros(n_experts), np.empty(length)
    largest = 1e-300
    for t in range(length):
        mass, mixed = 0.0, 0.0
        for k in range(n_experts):
            score = max(regrets[k], 0.0) / (largest + squares[k])
            mass, mixed = mass + score, mixed + score * advice[t, k]
        predictions[t] = prediction = mixed / mass if mass > 0 else advice[t].mean()
        slope = 2 * (prediction - outcomes[t])
        for k in range(n_experts):
            regret = slope * (prediction - advice[t, k])
            regrets[k] += regret
            squares[k] += regret * regret
            largest = max(largest, regret * regret)
    return predictions


@loop
def run_boa(advice, outcomes, retention=1.0):
    length, n_experts = advice.shape
    sums, squares, predictions = np.zeros(n_experts), np.zeros(n_experts), np.empty(length)
    rates = np.ones(n_experts)
    for t in range(length):
        top, mass, mixed = -np.inf, 0.0, 0.0
        for k in range(n_experts):
            top = max(top, rates[k] * sums[k])
        for k in range(n_experts):
            score = rates[k] * np.exp(rates[k] * sums[k] - top)
            mass, mixed = mass + score, mixed + score * advice[t, k]
        predictions[t] = prediction = mixed / mass
        slope = 2 * (prediction - outcomes[t])
        for k in range(n_experts):
            regret = slope * (prediction - advice[t, k])
            squares[k] = retention * squares[k] + regret * regret
            rates[k] = 1 / np.sqrt(2.2 * squares[k])
            sums[k] = retention * sums[k] + regret - rates[k] * regret * regret
    return predictions


@loop
def run_forgetting_boa(advice, outcomes, retention):
    predictions = np.empty(outcomes.shape)
    for series in range(len(advice)):
        predictions[series] = run_boa(advice[series], outcomes[series], retention)
    return predictions


@loop
def run_hedge(advice, outcomes, eta):
    length, n_experts = advice.shape
    exponents, predictions, top = np.zeros(n_experts), np.empty(length), 0.0
    for t in range(length):
        mass, mixed = 0.0, 0.0
        for k in range(n_experts):
            score = np.exp(exponents[k] - top)
            mass, mixed = mass + score, mixed + score * advice[t, k]
        predictions[t] = prediction = mixed / mass
        step, top = 2 * eta * (prediction - outcomes[t]), -np.inf
        for k in range(n_experts):
            exponents[k] += step * (prediction - advice[t, k])
            top = max(top, exponents[k])
    return predictions
