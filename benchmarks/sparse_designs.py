"""Seeded regression problems, for the benchmarks and the tests."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn import datasets
from sklearn.preprocessing import PolynomialFeatures, scale


class Design(NamedTuple):
    """`correlation` is that of neighbouring Gaussian columns. Without it, entries are ±1.

    With `group_size`, it is that of all pairs within each group of consecutive columns.
    """

    row_count: int
    column_count: int
    nonzero_count: int
    correlation: float | None = None
    layout: str = "scattered"
    group_size: int | None = None

    def draw_rows(self, random, count):
        if self.correlation is None:
            return random.choice([-1.0, 1.0], (count, self.column_count))
        x = random.normal(size=(count, self.column_count))
        if self.group_size:
            factors = random.normal(size=x.shape)[:, np.arange(x.shape[1]) // self.group_size]
            return np.sqrt(self.correlation) * factors + np.sqrt(1 - self.correlation) * x
        for j in range(1, self.column_count):
            x[:, j] = self.correlation * x[:, j - 1] + np.sqrt(1 - self.correlation**2) * x[:, j]
        return x

    @property
    def sigma(self):
        return np.sqrt(self.nonzero_count / 9)

    def draw_sample(self, seed):
        """Returns x, y and the coefficients."""
        random = np.random.default_rng([2007, seed, *self[:3]])
        coef = (np.arange(self.column_count) < self.nonzero_count).astype(float)
        if self.layout == "decaying":
            coef = random.choice([-1, 1], self.column_count) / np.arange(1, self.column_count + 1)
            coef *= np.sqrt(self.nonzero_count) / np.linalg.norm(coef)
        if self.layout == "centred":
            coef = np.roll(coef, self.column_count // 2)
        elif self.layout != "adjacent":
            coef = random.permutation(coef)
        x = self.draw_rows(random, self.row_count)
        return x, x @ coef + self.sigma * random.normal(size=self.row_count), coef

    def draw_labels(self, seed):
        """Returns x and labels, then 2,000 new rows and their labels."""
        x, _, coef = self.draw_sample(seed)
        random = np.random.default_rng([2008, seed])
        new_x = self.draw_rows(random, 2000)
        y, new_y = (random.binomial(1, expit(rows @ coef)) for rows in (x, new_x))
        return x, y, new_x, new_y


class GenotypeDesign(NamedTuple):
    """Five common variants with effects, 195 rare ones without, and Student-t(3) noise."""

    effect: float = 1.0

    def draw_sample(self, seed):
        random = np.random.default_rng([2009, seed])
        rare_frequencies = np.exp(random.uniform(np.log(0.002), np.log(0.05), 195))
        x = random.binomial(2, np.r_[np.full(5, 0.3), rare_frequencies], (300, 200)).astype(float)
        coef = self.effect * (np.arange(200) < 5)
        return x, x @ coef + random.standard_t(3, 300), coef


def draw_graded_effects(design, seed):
    """Effects of 1 to 10 standard errors σ/√n at random columns, with σ = 1.

    Returns x, y, the coefficients, and their sizes in standard errors.
    """
    random = np.random.default_rng([2010, seed])
    sizes = np.zeros(design.column_count, int)
    sizes[random.choice(design.column_count, 10, replace=False)] = np.arange(1, 11)
    coef = random.choice([-1, 1], design.column_count) * sizes / np.sqrt(design.row_count)
    x = design.draw_rows(random, design.row_count)
    return x, x @ coef + random.normal(size=len(x)), coef, sizes


def load_real_data(name, noise_column_count):
    """A standardised data set of scikit-learn's, with Gaussian noise columns appended."""
    x, y = getattr(datasets, f"load_{name.partition(',')[0].replace(' ', '_')}")(return_X_y=True)
    if name.endswith("interactions"):
        x = PolynomialFeatures(2, include_bias=False).fit_transform(scale(x))
    noise = np.random.default_rng(0).normal(size=(len(x), noise_column_count))
    return np.c_[scale(x), noise], y.astype(float)


MAIN = {"A": Design(100, 200, 10), "B": Design(200, 500, 20), "C": Design(100, 200, 10, 0.7)}
OTHERS = {
    "Eight adjacent effects, 100 × 200": Design(100, 200, 8, 0.9, "centred"),
    "Eight adjacent effects, 200 × 400": Design(200, 400, 8, 0.9, "centred"),
    "Rare columns, t(3) noise": GenotypeDesign(),
    "Rare columns, half the effects": GenotypeDesign(0.5),
    "C, with adjacent effects": Design(100, 200, 10, 0.7, "adjacent"),
    "Groups of 10 at 0.95": Design(100, 200, 5, 0.95, group_size=10),
    "A, with sizes decaying as 1/j": Design(100, 200, 10, None, "decaying"),
    "(100, 200, 5)": Design(100, 200, 5),
    "(100, 200, 15)": Design(100, 200, 15),
    "(100, 200, 100)": Design(100, 200, 100),
    "(200, 50, 5)": Design(200, 50, 5),
    "(100, 2000, 5)": Design(100, 2000, 5),
}
