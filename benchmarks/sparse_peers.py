"""Other sparse regressions. Each `fit_` function returns its coefficients and intercept."""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import KFold


def fit_lasso(x, y):
    model = LassoCV(cv=5).fit(x, y)
    return model.coef_, model.intercept_


def fit_abess(x, y, folds=1):
    """Its default range of sizes stops short of design B's twenty."""
    from abess import LinearRegression

    sizes = range(min(30, x.shape[1]) + 1)
    model = LinearRegression(support_size=sizes, cv=folds, thread=0 if folds > 1 else 1).fit(x, y)
    return model.coef_, model.intercept_


def fit_mcp(x, y):
    """skglm's, with γ = 3, a warm-started path and five folds."""
    from skglm import MCPRegression

    max_penalty = np.abs(x.T @ (y - y.mean())).max() / len(y)
    penalties = max_penalty * np.geomspace(1, 0.03, 25)

    def fit_path(rows, penalties):
        x_mean, y_mean = x[rows].mean(0), y[rows].mean()
        model = MCPRegression(gamma=3, fit_intercept=False, tol=1e-4)
        coefs = model.path(np.asfortranarray(x[rows] - x_mean), y[rows] - y_mean, penalties)[1]
        return coefs, y_mean - x_mean @ coefs

    losses = 0
    for train, test in KFold(5).split(x):
        coefs, intercepts = fit_path(train, penalties)
        losses += ((x[test] @ coefs + intercepts - y[test, None]) ** 2).sum(0)
    coefs, intercepts = fit_path(slice(None), penalties[: np.argmin(losses) + 1])
    return coefs[:, -1], intercepts[-1]


def get_optional_methods():
    """The peers that are installed."""
    methods = {
        "abess": ("abess", fit_abess),
        "abess, 5 folds": ("abess", functools.partial(fit_abess, folds=5)),
        "MCP": ("skglm", fit_mcp),
    }
    return {key: fit for key, (module, fit) in methods.items() if importlib.util.find_spec(module)}


def predict_l1_logistic(x, y, new_x):
    """The penalty is chosen by the log loss, on a grid that is finer than the default."""
    model = LogisticRegressionCV(
        alphas=np.geomspace(100, 0.01, 13),
        l1_ratios=(1,),
        solver="newton-cd",
        scoring="neg_log_loss",
    )
    return model.fit(x, y).predict_proba(new_x)[:, 1]


def fit_support(support, x, y):
    """Only the coefficients, of least squares on the columns in `support`."""
    coef = np.zeros(x.shape[1])
    coef[support] = np.linalg.lstsq(np.c_[x[:, support], np.ones(len(y))], y)[0][:-1]
    return coef


def compute_interval_widths(support, x, y):
    """Of the 95% intervals of least squares on the columns in `support`."""
    columns = np.c_[x[:, support], np.ones(len(y))]
    residual_dof = len(y) - columns.shape[1]
    variance = np.linalg.lstsq(columns, y)[1] / residual_dof
    variances = variance * np.diag(np.linalg.inv(columns.T @ columns))[:-1]
    return 2 * stats.t.ppf(0.975, residual_dof) * np.sqrt(variances)


@functools.partial(jax.jit, static_argnames="draws")
def sample_nuts_mean(key, x, y, temperature, scale, draws=500):
    """The posterior mean by NumPyro, as one compiled program, after as many steps of warm-up.

    It samples standard normals and maps them to the prior. On the coefficients themselves it is ten
    times slower, and does not find the modes.
    """

    from numpyro.infer.hmc import hmc

    def compute_coefficients(normal):
        log_tail = jnp.log(2.0) + jax.scipy.special.log_ndtr(-jnp.abs(normal))
        return scale * jnp.sign(normal) * jnp.expm1(-log_tail / 3)

    def compute_potential(normal):
        return (
            (y - x @ compute_coefficients(normal)) ** 2
        ).sum() / temperature + normal @ normal / 2

    begin, advance = hmc(compute_potential, algo="NUTS")
    start_key, key = jax.random.split(key)
    state = begin(jax.random.normal(start_key, x.shape[1:]), draws, rng_key=key)
    _, normals = jax.lax.scan(lambda state, _: (advance(state), state.z), state, length=2 * draws)
    return compute_coefficients(normals[draws:]).mean(0)
