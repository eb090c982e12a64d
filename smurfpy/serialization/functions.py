"""The functions that a model calls. A file only names them: from a fixed list, or as the user's."""

from typing import NamedTuple

from statsmodels.genmod import families
from statsmodels.genmod.families import links

from smurfpy.exceptions import InputError
from smurfpy.families.family import Family
from smurfpy.serialization.expressions import LIBRARY
from smurfpy.serialization.schema import (
    FLAG,
    NUMBER,
    TEXT,
    Functions,
    SchemaError,
    convert_with_functions,
    make_choice,
    make_mapping,
    make_nullable,
    make_record,
    validate_condition,
)

USER_LINK = "link"
_FAMILIES = ("Gaussian", "Poisson", "Gamma", "InverseGaussian", "Binomial")
_LINKS = (
    *("Identity", "Log", "LogC", "Sqrt", "InversePower", "InverseSquared"),
    *("Logit", "Probit", "Cauchy", "CLogLog", "LogLog"),
)
_LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}
_FAMILY_PARAMETERS = {"Tweedie": "var_power", "NegativeBinomial": "alpha"}


def _register_function(functions: Functions, name: str, function: object) -> None:
    is_same = functions.setdefault(name, function) is function
    validate_condition(is_same, f"two functions are named {name!r}")


def _get_function(functions: Functions, name: str) -> object:
    validate_condition(name in functions, f"{name!r} is not among the header's functions")
    return functions[name]


def _split_functions(bound: Functions, functions: Functions) -> dict[str, str | None]:
    """Each name in a formula's code, with its key in `LIBRARY`, or None if it is the user's."""
    sources = {}
    for name, function in bound.items():
        sources[name] = next((key for key, listed in LIBRARY.items() if listed is function), None)
        if sources[name] is None:
            _register_function(functions, name, function)
    return sources


def _build_functions(sources: dict[str, str | None], functions: Functions) -> Functions:
    return {
        name: LIBRARY[source] if source else _get_function(functions, name)
        for name, source in sources.items()
    }


class _SavedFamily(NamedTuple):
    name: str
    parameter: float | None
    eql: bool
    link: str | None
    link_parameter: float | None


def _split_family(family: Family, functions: Functions) -> _SavedFamily:
    source, link = family.source, family.link_name
    is_builtin = type(source) is getattr(families, family.name)
    validate_condition(is_builtin, f"the family {type(source).__name__} is not from statsmodels")
    is_listed = link in _LINKS or link in _LINK_PARAMETERS
    if not is_listed:
        _register_function(functions, USER_LINK, source.link)
    return _SavedFamily(
        name=family.name,
        parameter=getattr(source, _FAMILY_PARAMETERS.get(family.name, ""), None),
        eql=getattr(source, "eql", False),
        link=link if is_listed else None,
        link_parameter=getattr(source.link, _LINK_PARAMETERS.get(link, ""), None),
    )


def _build_family(saved: _SavedFamily, functions: Functions) -> Family:
    link_options = _make_options(_LINK_PARAMETERS.get(saved.link or ""), saved.link_parameter)
    options = _make_options(_FAMILY_PARAMETERS.get(saved.name), saved.parameter)
    if saved.name == "Tweedie":
        options["eql"] = saved.eql
    if saved.link:
        link = getattr(links, saved.link)(**link_options)
    else:
        link = _get_function(functions, USER_LINK)
    try:
        return Family.from_statsmodels(
            getattr(families, saved.name)(link, check_link=False, **options)
        )
    except (InputError, TypeError) as error:
        raise SchemaError(str(error).rstrip(".")) from None


def _make_options(keyword: str | None, value: float | None) -> dict[str, object]:
    is_valid = (keyword is None) == (value is None)
    validate_condition(is_valid, f"expected {keyword or 'no parameter'}, got {value}")
    return {keyword: value} if keyword else {}


FUNCTIONS = convert_with_functions(
    make_mapping(TEXT, make_nullable(make_choice(*LIBRARY))), _build_functions, _split_functions
)
_FAMILY_FIELDS = {
    "name": make_choice(*_FAMILIES, *_FAMILY_PARAMETERS),
    "parameter": make_nullable(NUMBER),
    "eql": FLAG,
    "link": make_nullable(make_choice(*_LINKS, *_LINK_PARAMETERS)),
    "link_parameter": make_nullable(NUMBER),
}
FAMILY = convert_with_functions(
    make_record(_FAMILY_FIELDS, _SavedFamily), _build_family, _split_family
)
