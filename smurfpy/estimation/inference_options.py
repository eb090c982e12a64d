"""The options of `fit` that set the dispersion, the covariance and the reference distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, cast, get_args

import numpy as np
import pandas as pd

from smurfpy.arrays import Ints
from smurfpy.data.observations import align_column
from smurfpy.design.sample import Sample
from smurfpy.distributed.fold_assignment import Labelled
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.distributed.source import validate_column_names
from smurfpy.exceptions import (
    DataError,
    InputError,
    format_count,
    validate_choice,
    validate_number,
    validate_options,
)
from smurfpy.losses.rows import Rows

type CovarianceType = Literal["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"]
type ScaleLike = float | Literal["X2", "dev"] | None

COVARIANCE_TYPES: tuple[str, ...] = get_args(CovarianceType.__value__)
_GROUPS = "cov_kwds['groups']"


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """As the arguments of `fit`. `group_count` is 0 unless `cov_type` is "cluster"."""

    cov_type: CovarianceType = "nonrobust"
    scale_method: Literal["X2", "dev"] | None = None
    fixed_scale: float | None = None
    use_t: bool = False
    use_correction: bool = True
    df_correction: bool = True
    group_count: int = 0

    @property
    def scale(self) -> ScaleLike:
        return self.scale_method or self.fixed_scale


@dataclass(frozen=True, eq=False)
class Groups:
    """`labels` is a code for each row used, or the name of a Dask frame's column."""

    sample: Sample
    labels: Ints | str

    def read_labelled_rows(self) -> Rows[Labelled]:
        """Each batch of a Dask frame with its labels, which takes a pass over the frame."""
        return cast(PartitionedSample, self.sample).read_labelled_rows(str(self.labels))


def read_inference_options(
    sample: Sample, cov_type: str, cov_kwds: Mapping[str, object], scale: object, use_t: object
) -> tuple[InferenceOptions, Groups | None]:
    """Validate the arguments of `fit`. As in statsmodels, names may be in either case."""
    cov_type = _read_choice("cov_type", cov_type, COVARIANCE_TYPES)
    method = _read_choice("scale", scale, ("X2", "dev")) if isinstance(scale, str) else None
    is_number = method is None and scale is not None
    options = InferenceOptions(
        cov_type=cast(CovarianceType, cov_type),
        scale_method=cast(Literal["X2", "dev"] | None, method),
        fixed_scale=validate_number("scale", scale, positive=True) if is_number else None,
        use_t=_read_flag("use_t", use_t, False),
    )
    if cov_type != "cluster":
        if cov_kwds:
            raise InputError(
                f"cov_kwds has {list(cov_kwds)}, but cov_type={cov_type!r} takes no keywords. "
                "Pass cov_type='cluster', or remove cov_kwds."
            )
        return options, None
    validate_options("cov_kwds", cov_kwds, ("groups", "use_correction", "df_correction"))
    groups, group_count = _read_cluster_groups(sample, cov_kwds.get("groups"))
    return replace(
        options,
        use_correction=_read_flag("use_correction", cov_kwds.get("use_correction"), True),
        df_correction=_read_flag("df_correction", cov_kwds.get("df_correction"), True),
        group_count=group_count,
    ), groups


def factorise_labels(parts: list[pd.Index]) -> tuple[Ints, int]:
    """A code for each label of the batches in turn, and the number of distinct labels."""
    codes, distinct = pd.factorize(parts[0].append(parts[1:]))
    return codes, len(distinct)


def _read_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    value = next((c for c in choices if c.lower() == str(value).lower()), value)
    validate_choice(name, value, choices)
    return str(value)


def _read_flag(name: str, value: object, default: bool) -> bool:
    if not isinstance(value, bool | np.bool_ | None):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return default if value is None else bool(value)


def _read_cluster_groups(sample: Sample, values: object) -> tuple[Groups, int]:
    if values is None:
        raise InputError(
            "cov_type='cluster' needs the group of each row: pass cov_kwds={'groups': ...} with "
            "a column's name or an array."
        )
    return read_groups(_GROUPS, sample, values)


def read_groups(name: str, sample: Sample, values: object) -> tuple[Groups, int]:
    """The groups that the parameter `name` gives, and their number."""
    if isinstance(sample, PartitionedSample):
        validate_column_names({name: values if isinstance(values, str) else [values]})
        groups = Groups(sample, str(values))
        distinct, missing_counts = zip(
            *groups.read_labelled_rows().map(_summarise_labels), strict=True
        )
        group_count, missing_count = factorise_labels(list(distinct))[1], sum(missing_counts)
    else:
        column = align_column(name, values, sample.table).series
        codes, labels = pd.factorize(column if sample.used is None else column.iloc[sample.used])
        groups, group_count = Groups(sample, codes), len(labels)
        missing_count = int(np.count_nonzero(codes < 0))
    if missing_count:
        raise DataError(
            f"{name} is missing in {format_count(missing_count)}. Give every row a group."
        )
    if group_count < 2:
        raise DataError(f"{name} has one distinct value, but at least two groups are needed.")
    return groups, group_count


def _summarise_labels(item: Labelled) -> tuple[pd.Index, int]:
    return pd.Index(item[1].unique()), int(item[1].isna().sum())
