"""The half with real outcomes. Each kind gives a table's covariates, its outcome and an effect.

The real outcome is taken as the untreated one. The treatment is drawn from the covariates alone
and the effect is added, so the true CATE is known exactly. Binary outcomes get no effect.
"""

from importlib.resources import files

import numpy as np
import pandas as pd

from benchmarks.broad.functions import linear, network, process, some_columns, standardised, trees
from tedvae.datasets import Dataset
from tedvae.datasets.simulators import assign

AVERAGE, FAINT, CLEAR = 0.3, 0.1, 0.4  # the effect's mean and sd, in sds of the outcome


def experiment(x, y, effect_of, rows, rng):
    """Up to `rows` complete rows, with a confounded treatment and the effect added."""
    complete = np.flatnonzero(x.notna().all(axis=1) & y.notna())
    x, y = x.iloc[complete], y.iloc[complete].to_numpy(float)
    numbers = x.select_dtypes("number").astype(float)
    x = x.astype(str).assign(**numbers)
    # A nearly constant column would single out a few rows rather than modify the effect.
    numbers = numbers.loc[:, (numbers != numbers.median()).mean() > 0.1]
    z, ranks = standardised(numbers.to_numpy()).clip(-3, 3), standardised(numbers.rank().to_numpy())

    prognosis = standardised(ranks @ (ranks.T @ standardised(y)))
    t = assign(0.8 * prognosis + 0.5 * linear(some_columns(z, 3, rng), rng), 0.4, rng)
    effect = np.zeros(len(y)) + y.std() * effect_of(z, rng)
    keep = rng.permutation(len(y))[:rows]
    table = x.iloc[keep].reset_index(drop=True)
    return Dataset.from_arrays(table, t[keep], (y + t * effect)[keep], effect[keep])


def no_effect(z, rng):
    return 0


def constant(z, rng):
    return AVERAGE


def varying(size, function, inputs, **options):
    return lambda z, rng: AVERAGE + size * function(some_columns(z, inputs, rng), rng, **options)


def bundled(package, path):
    file = files(package) / path
    return pd.read_stata(file) if path.endswith(".dta") else pd.read_csv(file)


def columns(table, names):
    return table[names.split()]


def pension_assets_null(folder):
    """Skewed money: net financial assets in the 401(k) table."""
    table = pd.read_stata(folder / "real/sipp1991.dta")
    return columns(table, "age inc educ fsize marr twoearn db pira hown"), table.net_tfa, no_effect


def icu_deaths_null(folder):
    """Binary, and wide: death within 30 days in the right heart catheterisation study."""
    table = pd.read_csv(folder / "real/rhc.csv")
    others = "X ptid sadmdte dschdte dthdte lstctdte death t3d30 dth30 swang1 cat2 adld3p urin1"
    return table.drop(columns=others.split()), table.dth30 == "Yes", no_effect


def shop_spending_constant(folder):
    """Zero-heavy: spending by those in Hillstrom's experiment who visited the shop."""
    table = pd.read_csv(folder / "real/hillstrom.csv").query("visit == 1")
    x = columns(table, "recency history mens womens zip_code newbie channel segment")
    return x, table.spend, constant


def doctor_visits_faint(_):
    """A count, from the RAND health insurance experiment."""
    table = bundled("statsmodels", "datasets/randhie/randhie.csv")
    return table.drop(columns="mdvis"), table.mdvis, varying(FAINT, linear, 2)


def weight_change(folder):
    table = pd.read_csv(folder / "real/NHEFS.csv")
    x = columns(table, "sex race age education smokeintensity smokeyrs exercise active wt71 ht")
    return x, table.wt82_71, varying(CLEAR, network, 3)


def log_wages(_):
    table = bundled("causaldata", "close_college/close_college.dta")
    return table.drop(columns="lwage"), table.lwage, varying(CLEAR, trees, 4, count=1, depth=2)


def district_incomes(_):
    """Skewed money: the median household income of legislative districts."""
    table = bundled("causaldata", "black_politicians/black_politicians.csv")
    x = table.loc[:, "blackpercent":].join(columns(table, "totalpop leg_black"))
    return x, table.medianhhincom, varying(CLEAR, process, 2, length=2)


def card_bills_null(_):
    """Skewed money: credit card bills."""
    table = bundled("causaldata", "credit_cards/credit_cards.dta")
    return table.drop(columns="BillApril"), table.BillApril, no_effect


def custody_null(_):
    """Binary, and wide: prison sentences for drug offences."""
    table = bundled("causaldata", "ccdrug/ccdrug.dta")
    x = table.drop(columns="custody")
    # Only numbers move the treatment, so three categories become codes.
    coded = ("age", "prev_convictions", "drg_culpability")
    x = x.assign(**{name: x[name].astype("category").cat.codes for name in coded})
    return x, table.custody, no_effect


def affairs_constant(_):
    """Zero-heavy: time spent in affairs, from Fair's survey."""
    table = bundled("statsmodels", "datasets/fair/fair.csv")
    return table.drop(columns="affairs"), table.affairs, constant


def jobless_graduates_faint(_):
    """A skewed count, from each college's last year in the College Scorecard."""
    table = bundled("causaldata", "scorecard/scorecard.dta").dropna()
    table = table.sort_values(["year", "unitid"]).drop_duplicates("unitid", keep="last")
    x = columns(table, "pred_degree_awarded_ipeds year earnings_med count_working")
    return x, table.count_not_working, varying(FAINT, network, 2)


def earnings(folder):
    """Money with a mass at zero: the CPS controls of the LaLonde study."""
    table = pd.read_csv(folder / "real/cps_controls.csv")
    return table.loc[:, "age":"re75"], table.re78, varying(CLEAR, process, 3, length=2.5)


def voting_scores(_):
    table = bundled("causaldata", "close_elections_lmb/close_elections_lmb.dta")
    x = columns(table, "year district demvoteshare democrat lagdemocrat lagdemvoteshare")
    return x, table.score, varying(CLEAR, trees, 4, count=2, depth=1)


def hourly_prices(_):
    """Skewed money: prices in Cunningham and Kendall's survey."""
    table = bundled("causaldata", "adult_services/adult_services.dta")
    x = table.drop(columns=["id", "session", "lnw", "asq", "asq_cl"])
    return x, np.exp(table.lnw), varying(CLEAR, linear, 3)


# Each kind with its training rows.
TUNING = {
    pension_assets_null: 2000,
    icu_deaths_null: 1500,
    shop_spending_constant: 2000,
    doctor_visits_faint: 2000,
    weight_change: 1000,
    log_wages: 1500,
    district_incomes: 1000,
}
UNSEEN = {
    card_bills_null: 2000,
    custody_null: 1500,
    affairs_constant: 2000,
    jobless_graduates_faint: 2000,
    earnings: 1500,
    voting_scores: 1000,
    hourly_prices: 1000,
}
