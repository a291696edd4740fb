"""Studies beside the effect suites: declared roles, factors, doses, real tables and LOO."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from benchmarks import harness
from benchmarks.simulations import simulate
from tedvae import TEDVAE, datasets, metrics

SEEDS = range(100, 110)
POPULATION = 200_000


def fitted(x, y, t, **options):
    return TEDVAE(random_state=0, progress=False).fit(x, y, t, **options)


def interval(estimate):
    return estimate.mean, estimate.lower, estimate.upper


def declared(group, case, method, data):
    """What naming the instruments in `roles=` gains over the default."""
    study, population = (
        datasets.three_blocks(rows, instrument_strength=2.5, seed=seed)
        for rows, seed in ((1000, case), (POPULATION, 0))
    )
    roles = study.roles[study.roles == "instrument"].to_dict() if method == "declared" else None
    mean, lower, upper = interval(fitted(study.x, study.y, study.t, roles=roles).ate())
    truth = population.effect.mean()
    return {
        "error": abs(mean - truth),
        "coverage": metrics.coverage(lower, upper, truth),
        "width": upper - lower,
    }


def factors(group, case, method, data):
    study = datasets.three_blocks(covariates=group, seed=case)
    fit = fitted(study.x, study.y, study.t)
    explained, roles = metrics.block_recovery(fit.factors(), study.factors), fit.roles()["role"]
    own, others = np.diag(explained), explained.mask(np.eye(3, dtype=bool))
    return {
        **{f"own {block}": value for block, value in zip(explained, own, strict=True)},
        **{f"{block} from another": value for block, value in others.max().items()},
        "right role": (roles == study.roles).mean(),
        "confounders missed": (roles != "confounder")[study.roles == "confounder"].mean(),
    }


def doses(group, case, method, data):
    """Squared error of the average curve of the test rows, at their own doses."""
    train, test = datasets.doses(700, seed=case).split(500)
    grid = test.t.clip(train.t.min(), train.t.max()).to_numpy()
    if method == "tedvae":
        curve = fitted(train.x, train.y, train.t).dose_response(grid, test.x)["mean"]
    else:
        spline = make_pipeline(SplineTransformer(n_knots=5), RidgeCV(np.logspace(-3, 3, 13)))
        model = spline if method == "splines" else LGBMRegressor(n_jobs=1, verbose=-1)
        model.fit(train.x.assign(t=train.t), train.y)
        curve = [model.predict(test.x.assign(t=dose)).mean() for dose in grid]
    truth = [datasets.dose_curve(test.x, dose).mean() for dose in grid]
    return {"squared_error": metrics.pehe(curve, truth) ** 2}


def loo(group, case, method, data):
    """Each estimate of the elpd per row, less that of 20,000 new rows."""
    import arviz

    rows = int(group.split()[0])
    train, test = simulate("loo", rows + 20_000, case).split(rows)
    fit = fitted(train.x, train.y, train.t)
    truth, result = (
        fit.elpd(test.frame).pointwise.mean(),
        arviz.loo(fit.to_arviz(draws=400), pointwise=True),
    )
    return {
        "loo_bias": float(result.elpd_i.mean()) - truth,
        "folds_bias": fit.elpd().pointwise.mean() - truth,
        "pareto_k_above_0.7": float((result.pareto_k > 0.7).mean()),
    }


def real_table(name, folder):
    """The table, its outcome, treatment and covariates, the control, and the question."""
    if name.startswith("NSW"):
        files = ("nsw_dw.csv", f"{name.split()[-1].lower()}_controls.csv")
        trial, controls = (pd.read_csv(folder / file) for file in files)
        table = pd.concat([trial.query("treat == 1"), controls])
        return table, "re78", "treat", table.loc[:, "age":"re75"], None, {"target": "treated"}
    if name.startswith("Hillstrom"):
        table, arm = pd.read_csv(folder / "hillstrom.csv"), f"{name.split()[-1]} E-Mail"
        return table, "visit", "segment", table.loc[:, :"channel"], "No E-Mail", {"treated": arm}
    if name == "RHC":
        table, later = (
            pd.read_csv(folder / "rhc.csv"),
            "sadmdte dschdte dthdte lstctdte death t3d30 dth30 swang1",
        )
        return table, "dth30", "swang1", table.drop(columns=later.split()), "No RHC", {}
    file, outcome, treatment, names = {
        "NHEFS": (
            "NHEFS.csv",
            "wt82_71",
            "qsmk",
            "sex race age education smokeintensity smokeyrs exercise active wt71",
        ),
        "401(k)": (
            "sipp1991.dta",
            "net_tfa",
            "e401",
            "age inc educ fsize marr twoearn db pira hown",
        ),
        "Thornton": ("thornton_hiv.dta", "got", "any", "distvct age hiv2004"),
    }[name]
    table = (pd.read_stata if file.endswith("dta") else pd.read_csv)(folder / file)
    return table, outcome, treatment, names.split(), None, {}


def real(group, case, method, data):
    table, outcome, treatment, names, control, question = real_table(group, data / "real")
    estimate = fitted(table, outcome, treatment, covariates=list(names), control=control).ate(
        **question
    )
    return {"mean": estimate.mean, "lower": estimate.lower, "upper": estimate.upper}


REAL = (
    "NHEFS",
    "401(k)",
    "RHC",
    "NSW PSID",
    "NSW CPS",
    "Hillstrom Mens",
    "Hillstrom Womens",
    "Thornton",
)
STUDIES = {
    "declared": (declared, ("instruments",), SEEDS, ("default", "declared")),
    "factors": (factors, ("linear", "mixed", "direct"), SEEDS, ("tedvae",)),
    "doses": (doses, ("Nie et al.",), SEEDS, ("tedvae", "lightgbm", "splines")),
    "loo": (loo, ("200 rows", "1000 rows"), SEEDS[:3], ("tedvae",)),
    "real": (real, REAL, (0,), ("tedvae",)),
}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("study", choices=STUDIES)
    options = parser.parse_args()
    job, groups, cases, methods = STUDIES[options.study]
    keys = [{"group": g, "case": c, "method": m} for c in cases for g in groups for m in methods]
    path = options.out / f"{options.study}.csv"
    harness.write_table(
        harness.run(path, job, keys, data=options.data),
        ["group", "method"],
        path.with_suffix(".md"),
    )


if __name__ == "__main__":
    main()
