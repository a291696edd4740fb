"""Tables to tensors and back. Nothing else knows the user's units or labels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae import likelihoods
from tedvae.data import cells, columns
from tedvae.data.arms import arm_code, learn_treatment
from tedvae.data.cells import DataError, listed, nearest
from tedvae.data.columns import Column, Labels, Quantity
from tedvae.data.inputs import Inputs
from tedvae.data.leaks import refuse_leak
from tedvae.data.rows import Rows
from tedvae.data.table import Table, as_frame, column, select
from tedvae.settings import Settings
from tedvae.treatments import Arms, Treatment

LEAST_ROWS = 20
LEAST_ARM_ROWS = 5
MOST_INPUTS = 5000
ROLES = ("instrument", "confounder", "risk", "none")


@dataclass
class Schema:
    covariates: list[Column]
    treatment: Column
    outcome: Column
    kind: Treatment
    given: list[Any]  # the covariates as they were passed, with those that were left out
    left_out: list[list[Any]]  # pairs of a name and a reason
    absurd: list[float]  # outcomes that are treated as missing
    roles: dict[Any, str] = field(default_factory=dict)  # those that the user declared
    carried: list[Column] = field(default_factory=list)  # in x, after the covariates
    weights: Any = None  # the names of the design's columns; None also if it came as arrays
    cluster: Any = None
    missing: dict[Any, int] = field(default_factory=dict)  # empty cells in training, by column

    @classmethod
    def learn(
        cls,
        table: Table,
        control: Any,
        settings: Settings,
        categorical: Any = None,
        roles: Any = None,
    ) -> Schema:
        roles = dict(roles or {})
        categorical = [categorical] if isinstance(categorical, str) else list(categorical or ())
        for name in {*roles, *categorical} - set(table.x.columns):
            raise DataError(f"{name!r} is no covariate. {nearest(name, table.x.columns)}")
        for name, role in roles.items():
            if role not in ROLES:
                raise DataError(
                    f"The role of {name!r} must be one of {listed(ROLES)}, not {role!r}."
                )
        table = table._replace(x=table.x.astype(dict.fromkeys(categorical, "category")))
        if len(table.x) < LEAST_ROWS:
            arms = table.t.value_counts().iloc[:4].items()
            counts = ", ".join(f"{size} with {table.t.name} = {label}" for label, size in arms)
            raise DataError(
                f"The data has {len(table.x)} rows ({counts}); a fit needs {LEAST_ROWS}."
            )
        case, chosen = settings.letter_case, settings.covariate_likelihoods or {}
        treatment, kind = learn_treatment(table.t, control, settings.treatment_kind, case)
        far = (
            columns.absurd(table.y) if settings.likelihood is None else np.zeros(len(table.y), bool)
        )
        outcome = columns.learn_outcome(table.y[~far], settings.likelihood, case)
        published = settings.architecture == "paper" and settings.likelihood is None
        if published and outcome.likelihood == likelihoods.Normal():
            outcome.likelihood = likelihoods.Normal(varying_noise=True)

        for name in chosen.keys() - set(table.x.columns):
            hint = nearest(name, table.x.columns)
            raise DataError(f"covariate_likelihoods names {name!r}, which is no covariate. {hint}")
        covariates, left_out = [], []
        for name, values in table.x.items():
            try:
                covariates.append(columns.learn_covariate(values, chosen.get(name), case))
                covariates[-1].name = cells.plain(name) if not isinstance(name, str) else name
            except columns.Useless as reason:
                left_out.append([name, str(reason)])
        if not covariates:
            reasons = "; ".join(f"{name!r} is {reason}" for name, reason in left_out[:8])
            raise DataError(f"No covariate can be used: {reasons}.")
        if (size := sum(max(c.levels, 1) for c in covariates)) > MOST_INPUTS:
            raise DataError(
                f"The covariates make {size:,} inputs, counting each category; the limit is "
                f"{MOST_INPUTS:,}. Group categories, or use fewer covariates."
            )
        absurd = cells.numbers(table.y[far]).tolist() if far.any() else []
        return cls(
            covariates,
            treatment,
            outcome,
            kind,
            table.x.columns.tolist(),
            left_out,
            absurd,
            roles,
            [],
            table.weights_name,
            table.cluster_name,
            table.x.isna().sum().to_dict(),
        )

    def describe(self) -> pd.DataFrame:
        """How each covariate was read, and why any was left out."""
        rows = {c.name: (c.read_as, c.levels or None, "") for c in self.covariates}
        rows |= {name: ("left out", None, reason) for name, reason in self.left_out}
        table = pd.DataFrame(
            list(rows.values()), pd.Index(rows, name="covariate"), ["read_as", "levels", "note"]
        )
        table.insert(2, "missing", [self.missing.get(name) for name in rows])
        return table.astype({"levels": "Int64", "missing": "Int64"})

    @property
    def names(self) -> list[Any]:
        return [covariate.name for covariate in self.covariates]

    @property
    def arms(self) -> list[Any]:
        """The treatment's labels, the control first."""
        if not isinstance(self.treatment, Labels):
            raise DataError(
                f"The treatment {self.treatment.name!r} is a dose, and this needs arms. "
                "See dose_response(), and treated= and control= in cate() and ate()."
            )
        return self.treatment.labels

    @property
    def has_arms(self) -> bool:
        return isinstance(self.kind, Arms)

    def learn_inputs(self, x: Tensor) -> Inputs:
        return Inputs.learn(
            x, [c.levels for c in self.covariates], [c.gaps for c in self.covariates]
        )

    def frame(self, data: Any) -> pd.DataFrame:
        return as_frame(data, self.given)

    def encode_x(self, frame: pd.DataFrame) -> Tensor:
        """Infinity marks an unseen category, or a gap in a column that had none in training."""
        frame = select(frame, self.names)
        x = np.empty(frame.shape, np.float32)
        for position, covariate in enumerate(self.covariates):
            values = covariate.encode(frame.iloc[:, position])
            if isinstance(covariate, Quantity):
                limit = (
                    columns.COVARIATE_RANGE if covariate.likelihood.units == "standardised" else 1e9
                )
                values = values.clip(-limit, limit)
            x[:, position] = (
                values if covariate.gaps else np.where(np.isnan(values), np.inf, values)
            )
        return torch.from_numpy(x)

    def encode_t(self, given: pd.Series) -> Tensor:
        if isinstance(self.treatment, Quantity):
            return self.doses(self.treatment.read(given))
        t = self.treatment.encode(given)
        if np.isinf(t).any():
            if cells.kind_of(given) == "number":  # words such as "n/a" among numbers
                t[np.isnan(cells.numbers(given))] = np.nan
            for label in given[np.isinf(t)].iloc[:1]:
                arm_code(self.treatment, label)
        return torch.tensor(t, dtype=torch.float32)

    def encode_y(self, given: pd.Series) -> Tensor:
        if isinstance(self.outcome, Quantity):
            values = self.outcome.read(given)
            values = np.where(np.isin(values, self.absurd), np.nan, values)
            self.outcome.check(values)
            return torch.tensor(self.outcome.to_model(values), dtype=torch.float32)
        y = self.outcome.encode(given)
        if np.isinf(y).any():
            raise DataError(
                f"The outcome {self.outcome.name!r} has new labels, "
                f"{listed(given[np.isinf(y)].unique())}. "
                f"It was fitted on {listed(self.outcome.labels)}."
            )
        return torch.tensor(y, dtype=torch.float32)

    def encode(self, table: Table) -> Rows:
        x, t, y = self.encode_x(table.x), self.encode_t(table.t), self.encode_y(table.y)
        weight = torch.ones(len(x)) if table.weights is None else encode_weights(table.weights)
        return Rows(x, t, y, weight)

    def absent(self, x: Tensor) -> Tensor:
        """Which columns of x are optional, and unknown in every row."""
        optional = [c.optional for c in (*self.covariates, *self.carried)]
        return torch.tensor(optional) & x.isinf().all(0)

    def observed(
        self, data: Any, outcome: Any = None, treatment: Any = None, **extras: Any
    ) -> Table:
        """New rows with their treatment and outcome, found by name unless they are given."""
        frame, bare = self.frame(data), not isinstance(data, pd.DataFrame)
        t = column(
            frame, self.treatment.name if treatment is None else treatment, "treatment", bare
        )
        y = column(frame, self.outcome.name if outcome is None else outcome, "outcome", bare)
        weights, cluster = (
            None if extras.get(role) is None else column(frame, extras[role], role, bare)
            for role in ("weights", "cluster")
        )
        return Table(frame, t, y, weights, cluster)

    def decode_x(self, x: Tensor, index: pd.Index) -> pd.DataFrame:
        values = x.where(~x.isinf(), torch.nan).numpy()
        return pd.DataFrame(
            {c.name: c.decode(values[:, j], observed=True) for j, c in enumerate(self.covariates)},
            index=index,
        )

    def doses(self, doses: Any) -> Tensor:
        """Doses in the model's units. Those outside the training data's range are refused."""
        dose, kind = self.treatment, self.kind
        if not isinstance(dose, Quantity) or isinstance(kind, Arms):
            raise DataError(
                f"The treatment {dose.name!r} has arms, not doses. Use cate() or ate()."
            )
        doses = np.atleast_1d(np.asarray(doses, float))
        t = dose.to_model(doses)
        outside = doses[(t < kind.low - 1e-6) | (t > kind.high + 1e-6)]
        if len(outside):
            raise DataError(
                f"The doses {listed(outside, 4)} lie outside the data: {dose.name!r} ran from "
                f"{dose.to_user(kind.low):.6g} to {dose.to_user(kind.high):.6g}."
            )
        return torch.tensor(t, dtype=torch.float32)

    def values(self, treatments: list[Any]) -> Tensor:
        """The model's numbers for some arms or doses."""
        if isinstance(self.treatment, Labels):
            return torch.tensor(
                [arm_code(self.treatment, t) for t in treatments], dtype=torch.float32
            )
        if pd.isna(treatments).any():
            raise DataError(
                f"{self.treatment.name!r} is a dose. Give doses, such as treated= and control=."
            )
        return self.doses(treatments)

    def pair(self, treated: Any, control: Any) -> tuple[list[Any], Tensor]:
        """The control and the treated arm or dose, as labels and as the model's numbers."""
        if self.has_arms:
            if len(self.arms) > 2 and treated is None:
                raise DataError(f"Say which arm to compare with treated=: {listed(self.arms, 20)}.")
            if control is None:
                control = self.arms[
                    int(
                        len(self.arms) == 2
                        and treated is not None
                        and self.values([treated])[0] == 0
                    )
                ]
            if treated is None:
                treated = self.arms[1 - int(self.values([control])[0])]
        t = self.values([control, treated])
        if self.has_arms and t[0] == t[1]:
            raise DataError(f"treated= and control= are both {treated!r}. Name two arms.")
        return [control, treated], t

    def require_counts(self, t: Tensor, y: Tensor, weight: Tensor) -> None:
        """Refuse too few rows with both a treatment and an outcome."""
        t = t[~(t.isnan() | y.isnan()) & (weight > 0)]
        sizes = {a: int((t == k).sum()) for k, a in enumerate(self.arms)} if self.has_arms else {}
        if len(t) < LEAST_ROWS or min(sizes.values(), default=len(t)) < LEAST_ARM_ROWS:
            arms = "".join(f", {size} in arm {label!r}" for label, size in sizes.items())
            raise DataError(
                f"{len(t)} rows have both {self.treatment.name!r} and {self.outcome.name!r}{arms}. "
                f"A fit needs {LEAST_ROWS}, and {LEAST_ARM_ROWS} in each arm."
            )

    def refuse_leaks(self, rows: Rows, inputs: Inputs) -> None:
        values, owners = inputs.read(rows.x), [self.names[j] for j in inputs.covariate]
        refuse_leak(values, owners, rows.y, f"The outcome {self.outcome.name!r}")
        for _, response in self.kind.comparisons(rows.t):
            refuse_leak(values, owners, response, f"The treatment {self.treatment.name!r}")


def encode_weights(given: pd.Series) -> Tensor:
    weight = cells.numbers(given)
    if not (weight >= 0).all():
        raise DataError(
            f"The weights {given.name!r} are missing or negative at rows "
            f"{listed(given.index[~(weight >= 0)])}. Give every row a weight of 0 or more."
        )
    return torch.tensor(weight, dtype=torch.float32)
