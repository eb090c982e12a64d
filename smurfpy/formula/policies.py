"""The options `unseen` and `missing`: one action for all the columns, or a dict by column."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from smurfpy.exceptions import InputError, suggest_match, validate_choice

type UnseenAction = Literal["raise", "nan", "reference", "average"]
type MissingAction = Literal["raise", "drop", "level"]
type UnseenPolicy = UnseenAction | Mapping[str, UnseenAction]
type MissingPolicy = MissingAction | Mapping[str, MissingAction]

# Each lists its actions from the strictest to the most permissive.
_ACTIONS = {
    "unseen": ("raise", "nan", "reference", "average"),
    "missing": ("raise", "drop", "level"),
}
_STRICTNESS = (*_ACTIONS["unseen"], *_ACTIONS["missing"])


def get_action(policy: str | Mapping[str, str], columns: Iterable[str]) -> str:
    """The action for a variable that reads `columns`, as in ``variable.columns``.

    In a dict it is the strictest entry among those columns, and "raise" if there is none. So an
    entry for ``model`` covers the factor ``make:model``.
    """
    if isinstance(policy, str):
        return policy
    actions = (policy[column] for column in columns if column in policy)
    return min(actions, key=_STRICTNESS.index, default="raise")


def validate_policy[Policy: str | Mapping[str, str]](
    option: Literal["unseen", "missing"], policy: Policy, columns: Collection[str] | None = None
) -> Policy:
    """Return `policy`, or a copy of a dict, whose keys must be among `columns` if given."""
    if not isinstance(policy, Mapping):
        validate_choice(option, policy, _ACTIONS[option])
        return policy
    for column, action in policy.items():
        validate_choice(f"{option}[{column!r}]", action, _ACTIONS[option])
        if columns is not None and str(column) not in columns:
            raise InputError(
                f"{option}= has the key {column!r}, which is not a column of the data."
                f"{suggest_match(column, columns)}"
            )
    return {str(column): action for column, action in policy.items()}  # type: ignore[return-value]
