"""A simulated football market."""

import datetime

import numpy as np

from ..tables.odds.files import Matches
from ..tables.odds.header import FOOTBALL
from ..tables.odds.matches import Match

# How far each bookmaker misjudges a match, how much it overrates home teams, and how often it
# does not quote.
_BOOKMAKERS = {
    "Sharp": (0.08, 0.0, 0.0),
    "Steady": (0.12, 0.0, 0.0),
    "PartTime": (0.08, 0.0, 0.4),
    "HomeFan": (0.1, 0.15, 0.0),
    "Noisy": (0.2, 0.0, 0.02),
}
_N_TEAMS = 20
_N_MATCHES = 3800


def simulate_market(seed: int) -> Matches:
    random = np.random.default_rng(seed)
    # Each week every team plays once.
    weeks = np.tile(np.arange(_N_TEAMS), (2 * _N_MATCHES // _N_TEAMS, 1))
    sides = random.permuted(weeks, axis=1).reshape(_N_MATCHES, 2)
    edge = 0.25 + random.normal(0, 0.4, _N_TEAMS)[sides] @ [1, -1]
    logits = np.stack([edge, np.full(_N_MATCHES, -0.2), -edge], 1)
    outcomes = (logits + random.gumbel(size=logits.shape)).argmax(1).astype(float)

    noise, bias, absence = np.array(list(_BOOKMAKERS.values())).T
    shape = (_N_MATCHES, len(_BOOKMAKERS))
    errors = noise[:, None] * random.normal(size=(*shape, 3)) + np.outer(bias, [1, 0, -1])
    likelihoods = np.exp(logits[:, None] + errors)
    odds = np.round((likelihoods / likelihoods.sum(-1, keepdims=True)) ** -0.94, 2)
    odds[random.random(shape) < absence] = np.nan

    start, per_week = datetime.date(2000, 1, 1), _N_TEAMS // 2
    matches = [
        Match(start + datetime.timedelta(weeks=row // per_week), "simulated", *names)
        for row, names in enumerate([f"Team {team + 1}" for team in pair] for pair in sides)
    ]
    notes = [f"This market is simulated, with seed {seed}. For real odds: expjax odds FILE..."]
    impossible = np.zeros(shape, bool)
    return Matches(FOOTBALL, matches, list(_BOOKMAKERS), odds, outcomes, impossible, notes)
