"""The tables that the guide and the docstrings use."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit


def coaching(
    rows: int = 1000,
    *,
    treatment: Literal["coached", "programme", "hours"] = "coached",
    randomised: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """A simulated study of coaching for weight loss, whose true effects are known.

    Younger and heavier people choose coaching more often, and lose more weight even without it.
    Living far from the clinic only keeps people away. Men lose more, and `region` plays no part.
    Coaching adds 2 kg on average, and more for heavier people.

    Args:
        rows: How many people.
        treatment: The treatment's column. "coached" is 0 or 1. "programme" is "none", "app" or
            "coach", and the app has half of the effect. "hours" is a dose from 0 to 20, of which
            the first hours help most.
        randomised: Whether chance alone decides the treatment, with equal chances for all arms.
        seed: The same seed gives the same table.

    Returns:
        The covariates `age`, `bmi`, `sex`, `region` and `distance`; the treatment; the outcomes
            `kg_lost` and `reached_goal` (5 kg or more); and `true_effect`, the kilograms that full
            coaching adds for each person, which no real study has.

    Examples:
        >>> df = datasets.coaching(500)
        >>> df.shape
        (500, 9)
    """
    if treatment not in ("coached", "programme", "hours"):
        raise ValueError(f"treatment must be 'coached', 'programme' or 'hours', not {treatment!r}.")
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(25, 75, rows).round().astype(int),
            "bmi": rng.normal(31, 3, rows).round(1),
            "sex": rng.choice(["female", "male"], rows),
            "region": rng.choice(["north", "south", "west"], rows),
            "distance": rng.gamma(4, 2, rows).round(1),
        }
    )
    age, bmi = (table["age"] - 50) / 15, (table["bmi"] - 31) / 3
    keenness = (0.5 * bmi - 0.6 * age - (table["distance"] - 8) / 8) * (not randomised)
    if treatment == "hours":
        table[treatment] = (20 * expit(0.7 * keenness + rng.normal(size=rows))).round(1)
        share = np.sqrt(table[treatment] / 20)
    elif treatment == "programme":
        arm = (np.outer(keenness, [0, 0.5, 1]) + rng.gumbel(size=(rows, 3))).argmax(1)
        table[treatment], share = np.array(["none", "app", "coach"])[arm], arm / 2
    else:
        table[treatment] = share = rng.binomial(1, expit(keenness))
    effect = 2 + bmi
    lost = 2.5 + 0.8 * bmi - 1.2 * age + (table["sex"] == "male") + share * effect
    lost = (lost + rng.normal(0, 2, rows)).round(1)
    return table.assign(kg_lost=lost, reached_goal=(lost >= 5).astype(int), true_effect=effect)


def frailty(rows: int = 1500, *, classes: bool = False, seed: int = 0) -> pd.DataFrame:
    """A simulated study of surgery, confounded by a frailty that nobody measured.

    Frail patients are operated on less often and recover less. Four noisy tests show their
    frailty, which rises with age. Surgery adds 1 point on average, and less for the frail.

    Args:
        rows: How many patients.
        classes: Whether each is simply frail or not. By default, frailty is a normal scale.
        seed: The same seed gives the same table.

    Returns:
        `age`; the proxies `falls` (a count), `grip`, `gait` (grades from 1 to 5) and `albumin`;
            the treatment `operated`; the outcome `recovery`; and `true_frailty` and `true_effect`,
            which no real study has.

    Examples:
        >>> datasets.frailty(500).shape
        (500, 9)
    """
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    frail = 0.3 * age + rng.normal(0, 0.91**0.5, rows)
    frail = np.sign(frail) if classes else frail
    operated, effect = rng.binomial(1, expit(-1.3 * frail)), 1 - 0.4 * frail
    recovery = 5 - 1.6 * frail - 0.4 * age + operated * effect + rng.normal(size=rows)
    columns = {
        "age": (75 + 6 * age).round().astype(int),
        "falls": rng.poisson(np.exp(0.3 + 0.5 * frail)),
        "grip": (26 - 4 * frail + rng.normal(0, 5, rows)).round(1),
        "gait": np.digitize(rng.normal(-frail, 1.3), [-2, -0.7, 0.7, 2]) + 1,
        "albumin": (39 - 2 * frail + rng.normal(0, 3, rows)).round(1),
        "operated": operated,
        "recovery": recovery.round(2),
    }
    return pd.DataFrame(columns | {"true_frailty": frail, "true_effect": effect})
