"""Names under which `jax.export` can serialise a function that takes or returns a record."""

import json
from typing import Any

import jax


def serializable[Record](cls: type[Record]) -> type[Record]:
    """`kind` is a named tuple, or a dataclass whose static fields are texts and come last."""
    name = f"expjax.{cls.__name__}"
    if issubclass(cls, tuple):
        return jax.export.register_namedtuple_serialization(cls, serialized_name=name)

    def serialize_strings(static: Any) -> bytes:
        return json.dumps([x for x in jax.tree.leaves(static) if isinstance(x, str)]).encode()

    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=name,
        serialize_auxdata=serialize_strings,
        deserialize_auxdata=json.loads,
        from_children=lambda static, children: cls(*children, *static),  # pyright: ignore
    )
