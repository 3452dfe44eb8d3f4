"""Losses and forecasters by name, for users who have a table and no wish to build them."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._core.constraints import real
from ..._core.hyperparameters import list_hyperparameters, replace_leaves
from ..._online.forecasters.aggregating import AggregatingAlgorithm
from ..._online.forecasters.base import AbstractForecaster
from ..._online.forecasters.ridge import OnlineRidge, VovkAzouryWarmuth
from ..._online.forecasters.weighted_average import WeightedAverage
from ..._online.losses.base import AbstractLoss
from ..._online.losses.brier import BrierLoss
from ..._online.losses.categorical import AbstractCategoricalLoss
from ..._online.losses.log import LogLoss
from ..._online.losses.pinball import PinballLoss
from ..._online.losses.point import AbsoluteLoss, ExpectileLoss, PercentageLoss
from ..._online.losses.square import SquareLoss
from ..._online.rules.ada_hedge import AdaHedge
from ..._online.rules.base import AbstractRule
from ..._online.rules.boa import BOA
from ..._online.rules.fixed_share import FixedShare
from ..._online.rules.follow_the_leader import FollowTheLeader
from ..._online.rules.forgetting import Forgetting
from ..._online.rules.hedge import Hedge
from ..._online.rules.ml_ewa import MLEWA
from ..._online.rules.ml_poly import MLPoly
from ..._online.rules.ml_prod import MLProd
from ..._online.rules.projected import OGD, FollowTheRegularizedLeader
from ..._online.rules.screened import Screened
from ..._online.rules.simple_average import SimpleAverage
from ..._online.rules.squint import Squint
from ..._online.stacking.forecaster import Stacking
from ..._tuning.calibrated import Calibrated
from ..layout.panel import Panel
from ..read.cells import normalize_name

# Each with the counts of numbers that it may take after a colon.
_LOSSES: dict[str, tuple[Callable[..., AbstractLoss], set[int]]] = {
    "square": (SquareLoss, {0, 2}),
    "absolute": (AbsoluteLoss, {0}),
    "percentage": (PercentageLoss, {0}),
    "pinball": (PinballLoss, {1}),
    "expectile": (ExpectileLoss, {1}),
    "brier": (BrierLoss, {0}),
    "log": (LogLoss, {0}),
}
# Each with the numbers that it takes after a colon.
_RULES: dict[str, tuple[Callable[..., Any], str]] = {
    "default": (lambda: None, ""),
    "stacking": (lambda: Stacking, ""),
    "aggregating": (lambda: AggregatingAlgorithm, ""),
    "boa": (BOA, ""),
    "ml-poly": (MLPoly, ""),
    "ml-ewa": (MLEWA, ""),
    "ml-prod": (MLProd, ""),
    "ada-hedge": (AdaHedge, ""),
    "squint": (Squint, ""),
    "ogd": (OGD, ""),
    "ftrl": (FollowTheRegularizedLeader, ""),
    "leader": (FollowTheLeader, ""),
    "mean": (SimpleAverage, ""),
    "hedge": (Hedge, "ETA"),
    "fixed-share": (FixedShare, "ETA,ALPHA"),
    "ridge": (OnlineRidge, "PENALTY"),
    "vaw": (VovkAzouryWarmuth, "PENALTY"),
}


def choose_loss(loss: str | AbstractLoss | None, panel: Panel) -> AbstractLoss:
    if loss is None:
        loss = "brier" if panel.classes else "pinball" if panel.levels else "square"
    if isinstance(loss, str):
        name, (build, counts), numbers = _parse_choice("loss", loss, _LOSSES)
        if not numbers and 0 not in counts:
            if not panel.levels:
                raise ValueError(f"The {name} loss needs a level, as in {name}:0.9.")
            numbers = [panel.levels if len(panel.levels) > 1 else panel.levels[0]]
        if len(numbers) not in counts:
            raise ValueError(f"The loss {loss!r} has the wrong count of numbers.")
        loss = build(*numbers)
    is_categorical = isinstance(loss, AbstractCategoricalLoss)
    if is_categorical and not (panel.classes or panel.levels):
        return loss
    if is_categorical != bool(panel.classes):
        raise ValueError(
            "The losses brier and log, and only they, are for probabilities: of classes, in a long "
            "table, or of an outcome that is 0 or 1."
        )
    levels = np.ravel(loss.levels) if isinstance(loss, PinballLoss) else []
    if len(levels) == len(panel.levels) > 1 and not np.allclose(levels, panel.levels):
        raise ValueError(f"`loss` has other levels than the table, which has {panel.levels}.")
    if not loss.outcome_ndim:
        loss.check_shape("the table", panel.advice.shape[2:])
    return loss


def choose_forecaster(
    loss: AbstractLoss, rule: str | AbstractRule | None, forget: float | None, has_prior: bool
) -> AbstractForecaster:
    """A rate that is not given is calibrated online. `forget` or a prior asks for a plain rule."""
    chosen, calibrate = rule, False
    if isinstance(rule, str):
        name, (build, usage), numbers = _parse_choice("rule", rule, _RULES)
        count = len(usage.split(",")) if usage else 0
        if calibrate := not numbers and usage.startswith("ETA"):
            numbers = [1.0] * count
        if len(numbers) != count:
            raise ValueError(f"Write the rule {rule!r} as {name}{':' * bool(usage)}{usage}.")
        if usage == "PENALTY":
            if not isinstance(loss, SquareLoss):
                raise ValueError(f"The rule {name} is for the square loss only.")
            return build(*numbers, forget=forget)
        chosen = build(*numbers)
    is_plain = chosen is None and forget is None
    if chosen is Stacking and forget is not None:
        raise ValueError("Stacking learns at several time scales, so it takes no `forget`.")
    if chosen is Stacking or (is_plain and not has_prior and not loss.is_logarithmic):
        return Stacking(loss)
    if chosen is AggregatingAlgorithm or (is_plain and isinstance(loss, AbstractCategoricalLoss)):
        forecaster = AggregatingAlgorithm(loss)
        if forget:
            return AggregatingAlgorithm(loss, Forgetting(forecaster.rule, forget))
        return forecaster
    if forget is not None:
        chosen = Forgetting(chosen or Screened(BOA()), forget)  # pyright: ignore
    forecaster = WeightedAverage(loss, chosen, calibrate or None)  # pyright: ignore
    return Calibrated(forecaster) if calibrate else forecaster


def choose_forecasters(
    panels: Sequence[Panel],
    loss: str | AbstractLoss | None,
    rule: str | AbstractRule | AbstractForecaster | None,
    forget: float | None,
    has_prior: bool,
) -> list[AbstractForecaster]:
    """One for each panel. A second panel has pinball loss, and `rule` if that suits it."""
    first, *others = panels
    if isinstance(rule, AbstractForecaster):
        if loss is not None or forget is not None:
            raise ValueError("A whole forecaster has its own `loss` and `forget`: leave them out.")
        choose_loss(rule.loss, first)
        forecaster, rule = rule, None
    else:
        forecaster = choose_forecaster(choose_loss(loss, first), rule, forget, has_prior)
    rule = rule if isinstance(forecaster, WeightedAverage | Calibrated) else None
    return [
        forecaster,
        *(choose_forecaster(choose_loss(None, x), rule, forget, has_prior) for x in others),
    ]


def index_prior_by_name(
    prior: Mapping[str, float] | Sequence[float], experts: list[str]
) -> dict[str, float]:
    if not isinstance(prior, Mapping):
        if len(prior) != len(experts):
            raise ValueError(
                f"The prior has {len(prior)} weights, but the experts are: {', '.join(experts)}."
            )
        prior = dict(zip(experts, prior, strict=True))
    if unknown := [
        name for name in prior if normalize_name(name) not in map(normalize_name, experts)
    ]:
        raise ValueError(
            f"The prior names {unknown[0]!r}, but the experts are: {', '.join(experts)}."
        )
    return {normalize_name(name): float(weight) for name, weight in prior.items()}


def apply_prior(
    forecaster: AbstractForecaster, prior: Mapping[str, float] | None, experts: list[str]
) -> AbstractForecaster:
    """`prior` is from `index_prior_by_name`. An expert whom it does not name has the weight 1."""
    if prior is None:
        return forecaster
    if isinstance(forecaster, Stacking):
        raise ValueError(
            "Stacking takes no `prior` on the experts. Leave it out, or choose a `rule`."
        )
    weights = np.array([prior.get(normalize_name(name), 1.0) for name in experts])
    if not forecaster.allows_sleepers:
        return replace_leaves(
            forecaster, {"prior": real.leaf("prior", weights / (weights.sum() or 1))}
        )
    target = next(each for each in list_hyperparameters(forecaster) if each.path.endswith("prior"))
    return replace_leaves(forecaster, {target.path: target.constraint.leaf("prior", weights)})


def describe_module(module: Any) -> str:
    """For example "WeightedAverage(SquareLoss(), Hedge(eta=0.5))"."""
    if isinstance(module, Stacking) and module.layers and not module.linearize:
        return f"Stacking({describe_module(module.loss)})"
    parts = []
    for name, value in vars(module).items():
        if hasattr(value, "__dataclass_fields__") and name != "grid":
            parts.append(describe_module(value))
        elif getattr(value, "shape", None) == ():
            parts.append(f"{name}={float(value):g}")
    return f"{type(module).__name__}({', '.join(parts)})"


def _parse_choice[Choice](
    kind: str, text: str, table: Mapping[str, Choice]
) -> tuple[str, Choice, list[Any]]:
    def keep_letters(name: str) -> str:
        return re.sub(r"[^a-z]", "", name.lower())

    written, _, numbers = text.partition(":")
    name = next((name for name in table if keep_letters(name) == keep_letters(written)), None)
    if name is None:
        raise ValueError(f"There is no {kind} {written!r}. Choose from {', '.join(table)}.")
    try:
        return name, table[name], [float(each) for each in numbers.split(",") if numbers]
    except ValueError:
        raise ValueError(f"In the {kind} {text!r}, only numbers may follow the colon.") from None
