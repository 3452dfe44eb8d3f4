import copy
import dataclasses
from typing import Any

import equinox as eqx
import jax


class AbstractComponent(eqx.Module):
    """Base of losses, rules and forecasters. It enforces `typing.final` and declared constraints.

    A subclass of a built-in class would inherit a regret bound that was not proved for it.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in cls.__mro__[1:]:
            members = {f"{base.__name__}.{name}": vars(base).get(name) for name in vars(cls)}
            for name, member in {base.__name__: base, **members}.items():
                if getattr(member, "__final__", False):
                    raise TypeError(
                        f"`{name}` is final, so `{cls.__name__}` cannot override it. Subclass "
                        "`expjax.AbstractRule` or `expjax.AbstractLoss` instead."
                    )

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, constraint = getattr(self, field.name), field.metadata.get("constraint")
            # `run` checks JAX arrays. A check here would wait for the device.
            if constraint and value is not None and not isinstance(value, jax.Array):
                object.__setattr__(self, field.name, constraint.leaf(field.name, value))


def delegate_attribute(field_name: str, name: str) -> Any:
    """A property that reads the attribute `name` of the component in the field `field_name`."""
    return property(lambda self: getattr(getattr(self, field_name), name))


def replace_static_field[Module: eqx.Module](module: Module, name: str, value: Any) -> Module:
    """A copy of `module` with a new value in a static field, which `eqx.tree_at` cannot reach."""
    changed = copy.copy(module)
    object.__setattr__(changed, name, value)
    return changed
