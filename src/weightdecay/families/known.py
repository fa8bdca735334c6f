"""Every family, by its name."""

from typing import Any

from weightdecay.base.checks import one_of
from weightdecay.base.errors import InputError
from weightdecay.families.family import Family
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.families.logistic import logistic
from weightdecay.families.tweedie import DEFAULT_POWER, Gamma, Poisson, Tweedie

LOG_LINKED = ("poisson", "gamma", "tweedie")
FAMILIES = ("gaussian", "logistic", *LOG_LINKED)


def require_own_options(name: str, power: Any, exposure: Any, class_weight: Any = None) -> None:
    if power is not None and name != "tweedie":
        raise InputError("`power=` goes with `family='tweedie'`.")
    if exposure is not None and name not in LOG_LINKED:
        raise InputError("`exposure=` goes with `family='poisson'`, gamma or tweedie.")
    if class_weight is not None and name != "logistic":
        raise InputError("`class_weight=` goes with `family='logistic'`.")


def family_named(name: str, classes: Any = None, power: float | None = None) -> Family:
    one_of("`family=`", name, FAMILIES)
    if name == "logistic":
        return logistic(classes)
    if name == "tweedie":
        return Tweedie(DEFAULT_POWER if power is None else power)
    return {"gaussian": GAUSSIAN, "poisson": Poisson(), "gamma": Gamma()}[name]
