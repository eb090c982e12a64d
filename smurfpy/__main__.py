"""Price a simulated motor portfolio, and show the bands found beside the true ones."""

from importlib.util import find_spec

import smurfpy

FORMULA = "claims ~ age + bonus_malus + power + region + fuel + cover + colour"


def main() -> None:
    policies = smurfpy.datasets.motor_portfolio()
    results = smurfpy.fit_auto(FORMULA, policies, smurfpy.Poisson(), exposure="exposure")
    assert results.model is not None
    print(f"{len(policies):,} simulated motor policies\nChosen: {results.model.formula}")
    tariff = results.tariff(base={"region": "central", "fuel": "diesel"}, max_bands=15)
    print(f"\nBands found:\n{tariff}")
    print("\nTrue bands of the simulation (a number's level is where its band begins):")
    print(smurfpy.datasets.motor_bands().to_string(index=False))
    has_sql = find_spec("sqlglot") is not None
    print("\nAs SQL:", tariff.round(2).to_sql("sqlite") if has_sql else "install the 'sql' extra.")


if __name__ == "__main__":
    main()
