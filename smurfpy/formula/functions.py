"""The functions that a formula can call without importing them: formulaic's, with corrections."""

import re
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS as FORMULAIC_TRANSFORMS
from formulaic.transforms.hashed import md5_to_int
from numpy.typing import ArrayLike
from patsy import contrasts

from smurfpy.arrays import Floats
from smurfpy.data.column import to_label
from smurfpy.exceptions import validate_choice, validate_count


def compute_exp10(x: ArrayLike) -> Floats:
    return np.power(10.0, x)


def hash_labels(data: ArrayLike, levels: int) -> pd.Categorical:
    """The bucket of each label, as formulaic assigns it, in a type that rejects arithmetic."""
    bucket_count = validate_count("levels", levels)
    codes, labels = pd.factorize(pd.Series(data), use_na_sentinel=False)
    buckets = np.array([md5_to_int(str(label)) % bucket_count for label in labels], np.int64)
    return pd.Categorical(buckets[codes])


def join_labels(*columns: ArrayLike) -> pd.Categorical:
    """A label such as ``"Audi:A3"`` for each row. A backslash escapes colons and backslashes."""
    codes, labels = np.zeros(len(pd.Series(columns[0])), np.int64), [""]
    for index, column in enumerate(columns):
        part_codes, values = pd.factorize(pd.Series(column), use_na_sentinel=False)
        parts = [
            str(to_label(v)).replace("\\", "\\\\").replace(":", "\\:") for v in values.tolist()
        ]
        codes, keys = pd.factorize(codes * len(parts) + part_codes)
        pairs = (divmod(key, len(parts)) for key in keys.tolist())
        labels = [labels[outer] + ":" * bool(index) + parts[inner] for outer, inner in pairs]
    return pd.Categorical(np.array(labels, object))[codes]


def split_label(label: str) -> list[str]:
    """The parts of a label from `join_labels`, with their escapes."""
    return re.findall(r"((?:[^:\\]|\\.)*):", f"{label}:", re.DOTALL)


def build_tensor_product(
    *bases: ArrayLike, constraints: ArrayLike | None = None, _state: dict[str, Any]
) -> Floats:
    """patsy's ``te``: every product of the bases' columns, less any linear constraints."""
    matrices = (
        pd.DataFrame(getattr(basis, "__wrapped__", basis)).to_numpy(float) for basis in bases
    )
    product = reduce(
        lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1]), matrices
    )
    if "constraints" not in _state:
        if isinstance(constraints, str):
            validate_choice("constraints", constraints, ["center"])
            constraints = product.mean(axis=0)
        _state["constraints"] = None if constraints is None else np.atleast_2d(constraints)
    if (rows := _state["constraints"]) is None:
        return product
    return np.asarray(product @ np.linalg.qr(rows.T, "complete").Q[:, len(rows) :])


# formulaic's decorator would apply it to each column of the first basis in turn.
vars(build_tensor_product)["__is_stateful_transform__"] = True
# formulaic's exp10 computes x**10, and its hashed returns plain integers. Its contrasts lack
# patsy's arguments, or give patsy's names to other coefficients.
_CORRECTIONS = {"exp10": compute_exp10, "hashed": hash_labels} | {
    name: getattr(contrasts, name) for name in ("Diff", "Sum", "Treatment")
}
_ADDITIONS = {"join_labels": join_labels, "te": build_tensor_product}
TRANSFORMS: dict[str, Any] = FORMULAIC_TRANSFORMS | _CORRECTIONS | _ADDITIONS


def is_superseded(name: str, value: object) -> bool:
    """Whether the caller's `value` is a patsy or formulaic function that `TRANSFORMS` replaces."""
    if name in _CORRECTIONS and value is FORMULAIC_TRANSFORMS[name]:
        return True
    return name in TRANSFORMS and str(getattr(value, "__module__", "")).startswith("patsy")
