"""Tables to tensors and back. Nothing else knows the user's units or labels."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tedvae import likelihoods
from tedvae.data import cells, propensity
from tedvae.data.arms import arm_code, learn_treatment
from tedvae.data.carried import learn_beside, read_beside, recorded, require_follow_up
from tedvae.data.cells import DataError, listed, nearest
from tedvae.data.columns import Column, Labels, Quantity
from tedvae.data.covariates import PLACEHOLDER, Declared, learn_carried, learn_covariates
from tedvae.data.inputs import Inputs
from tedvae.data.leaks import refuse_leak
from tedvae.data.outcomes import learn_outcome
from tedvae.data.proxies import as_proxy, proxy_names
from tedvae.data.rows import Rows, known
from tedvae.data.table import Table, as_frame, column, own_name, select
from tedvae.settings import Settings
from tedvae.treatments import Arms, Treatment

LEAST_ROWS = 20
LEAST_ARM_ROWS = 5


@dataclass
class Schema:
    covariates: list[Column]
    treatment: Column
    outcome: Column
    kind: Treatment
    given: list[Any]  # the columns of a bare array, with those that were left out
    left_out: list[list[Any]]  # pairs of a name and a reason
    roles: dict[Any, str] = field(default_factory=dict)  # those that the user declared
    # In x, after the covariates: the likelihood's, those of known chances, then the extensions'.
    carried: list[Column] = field(default_factory=list)
    weights: Any = None  # the names of the design's columns; None also if it came as arrays
    cluster: Any = None
    independent: bool = False  # by cluster=False: equal rows are separate units, not copies
    missing: dict[Any, int] = field(default_factory=dict)  # empty cells in training, by column
    proxies: dict[Any, list[Any]] = field(default_factory=dict)  # by hidden factor
    reliability: dict[Any, float] = field(default_factory=dict)  # stated, by proxy
    reach: float = 1e4  # standard deviations; a covariate is held within them

    @classmethod
    def learn(
        cls,
        table: Table,
        control: Any,
        settings: Settings,
        categorical: Any = None,
        roles: Any = None,
        chances: Any = None,
    ) -> Schema:
        declared = Declared.check(table, settings, categorical, roles)
        if len(table.x) < LEAST_ROWS:
            sizes = table.t.value_counts().iloc[:4].items()
            counts = ", ".join(f"{size} with {table.t.name} = {label}" for label, size in sizes)
            raise DataError(
                f"The data has {len(table.x)} rows ({counts}); a fit needs {LEAST_ROWS}."
            )
        case = settings.letter_case
        treatment, kind = learn_treatment(table.t, control, settings.treatment_kind, case)
        own = _own_columns(table, settings.likelihood, chances)
        beside = [learn_beside(table.x[name]) for name in own]
        values = [read_beside(c, table.x[c.name]) for c in beside]
        count = len(beside) - len(propensity.column_names(chances))
        outcome = learn_outcome(table.y, settings.likelihood, case, values[:count])
        published = settings.preset.varying_noise and settings.likelihood is None
        if published and outcome.likelihood == likelihoods.Normal():
            outcome.likelihood = likelihoods.Normal(varying_noise=True)
        schema = cls([], treatment, outcome, kind, table.x.columns.tolist(), [])
        t = schema.encode_t(table.t).numpy()
        schema.covariates, schema.left_out = learn_covariates(table, t, declared)
        extended = (name for name in settings.extension_columns if name in table.carried)
        schema.carried = beside + [learn_carried(table.x[name], declared) for name in extended]
        if isinstance(outcome, Quantity) and (survival := schema.survival):
            arms = {a: t == k for k, a in enumerate(schema.arms)} if schema.has_arms else {}
            require_follow_up(
                outcome.name, survival.horizon, outcome.read(table.y), values[0], arms
            )
        if chances is not None:
            schema._learn_chances(table, chances, len(schema.covariates) + count)
        schema.roles = {name: role for name, role in declared.roles.items() if name in schema.names}
        schema.weights, schema.cluster = table.weights_name, table.cluster_name
        return schema

    def _learn_chances(self, table: Table, chances: Any, first: int) -> None:
        known = propensity.learn_known(chances, self.treatment, first)
        self.kind = Arms(self.kind.size, known)
        x, t, *_ = self.encode(table)
        self.kind = replace(self.kind, known=propensity.with_shares(known, x, t))

    def declare_proxies(self, table: Table, settings: Settings) -> None:
        """Give each of `proxies` a likelihood that suits it."""
        reasons, chosen = (
            {pair[0]: pair[1] for pair in self.left_out},
            settings.covariate_likelihoods or {},
        )
        for name in proxy_names(self.proxies):
            if name not in self.names or self.covariates[self.names.index(name)].optional:
                why = f"it is {reasons[name]}" if name in reasons else "it is no covariate"
                hint = "Remove it." if name in table.x else nearest(name, self.names)
                raise DataError(f"{name!r} cannot be a proxy: {why}. {hint}")
            if name in self.roles:
                raise DataError(f"{name!r} is a proxy, so it has no role. Remove it from roles=.")
            j = self.names.index(name)
            self.covariates[j] = as_proxy(self.covariates[j], table.x[name], chosen.get(name))

    @property
    def proxy_columns(self) -> list[int]:
        return [self.names.index(name) for name in proxy_names(self.proxies)]

    def count_missing(self, x: Tensor) -> None:
        """Add the empty cells of some training rows to `missing`."""
        for name, count in zip(self.names, x.isnan().sum(0).tolist(), strict=False):
            self.missing[name] = self.missing.get(name, 0) + count

    def describe(self) -> pd.DataFrame:
        """How each covariate was read, and why any was left out."""
        rows: dict[Any, tuple] = {}
        for c in self.covariates:
            levels = (
                sum(label != PLACEHOLDER for label in c.labels) if isinstance(c, Labels) else None
            )
            missing = self.missing.get(c.name, None if c.gaps else 0)
            crowded = c.name == self.cluster and not c.optional
            note = "the cluster; it has too many levels to adjust for each" if crowded else c.note
            factors = [factor for factor, own in self.proxies.items() if c.name in own]
            note = f"a proxy of {listed(factors)}" if factors else note
            rows[c.name] = c.read_as, levels, missing, note
        rows |= {name: ("left out", None, None, reason) for name, reason in self.left_out}
        names = pd.Index(list(rows), name="covariate")
        table = pd.DataFrame(list(rows.values()), names, ["read_as", "levels", "missing", "note"])
        return table.astype({"levels": "Int64", "missing": "Int64"})

    @property
    def names(self) -> list[Any]:
        return [covariate.name for covariate in self.covariates]

    def needed(self, available: Container[Any]) -> list[Any]:
        """The columns that `encode_x` reads from a table with the `available` ones."""
        read = (
            c for c in (*self.covariates, *self.carried) if not c.optional or c.name in available
        )
        return list(dict.fromkeys(c.name for c in read))

    @property
    def optional(self) -> list[Any]:
        """The columns that `encode_x` reads only if a table has them."""
        return [c.name for c in self.covariates if c.optional]

    @property
    def observed_with(self) -> list[Any]:
        """The further columns that rows with an outcome need."""
        return list(dict.fromkeys(c.name for c in self.carried if c.optional))

    @property
    def chance_columns(self) -> list[Any]:
        """Those that hold known chances."""
        return [c.name for c in self.carried[len(self.outcome.likelihood.columns) :] if c.optional]

    @property
    def randomised(self) -> bool:
        """Whether the chances of the arms are known."""
        return self.kind.known is not None

    @property
    def survival(self) -> likelihoods.Survival | None:
        likelihood = self.outcome.likelihood
        return likelihood if isinstance(likelihood, likelihoods.Survival) else None

    def require_survival(self, call: str) -> likelihoods.Survival:
        if self.survival is None:
            raise DataError(
                f"{call} needs a time to an event, and {self.outcome.name!r} was not fitted as "
                "one. Fit with likelihood=likelihoods.Survival(event=..., horizon=...)."
            )
        return self.survival

    @property
    def measured(self) -> str:
        """What effects are on, in words."""
        name, likelihood = str(self.outcome.name), self.outcome.likelihood
        if survival := self.survival:
            if survival.time is None:
                return f"{name} up to {survival.horizon:g}"
            return f"chance that {name} exceeds {survival.time:g}"
        if likelihood.per_trial:
            return f"{name} per trial"
        per = f" per unit of {likelihood.columns.get('exposure')}"
        return "uncensored " * likelihood.censored + name + per * ("exposure" in likelihood.columns)

    def cells(self, x: Tensor) -> Tensor:
        """The columns of x that the likelihood reads."""
        return x[:, len(self.covariates) :][:, : len(self.outcome.likelihood.columns)]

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
        levels, gaps = [c.levels for c in self.covariates], [c.gaps for c in self.covariates]
        return Inputs.learn(x[:, : len(levels)], levels, gaps)

    def frame(self, data: Any) -> pd.DataFrame:
        """An array may leave out the columns that only rows with an outcome need."""
        if not isinstance(data, np.ndarray | Tensor) or data.shape[1:] == (len(self.given),):
            return as_frame(data, self.given)
        spare = {*self.observed_with} - {*self.needed(())}
        return as_frame(data, [name for name in self.given if name not in spare])

    def encode_x(self, frame: pd.DataFrame) -> Tensor:
        """The covariates, then the carried columns.

        Infinity marks an unseen category, or a gap in a column that had none in training.
        """
        frame, count = select(frame, self.needed(frame.columns)), len(self.covariates)
        x = np.full((len(frame), len(self.covariates) + len(self.carried)), np.inf, np.float32)
        proxies = self.proxy_columns
        for position, c in enumerate([*self.covariates, *self.carried]):
            if c.optional and position >= count:
                x[:, position] = np.nan
                with suppress(DataError):  # no effect depends on it; `encode` is strict
                    x[:, position] = read_beside(c, frame[c.name]) if c.name in frame else np.nan
                continue
            if c.name not in frame:
                continue
            values = c.encode(frame[c.name])
            if isinstance(c, Quantity) and position < count:
                limit = self.reach if c.likelihood.units == "standardised" else 1e9
                values = values.clip(-limit, limit)
            gaps = c.gaps or position in proxies  # the model of a proxy allows for gaps
            x[:, position] = values if gaps else np.where(np.isnan(values), np.inf, values)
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

    def encode_y(self, given: pd.Series, frame: pd.DataFrame) -> Tensor:
        """`frame` holds any columns that the likelihood reads."""
        if isinstance(self.outcome, Quantity):
            values, likelihood = self.outcome.read(given), self.outcome.likelihood
            if not np.isnan(values).all():
                own = self.carried[: len(likelihood.columns)]
                beside = [read_beside(c, column(frame, c.name, "column")) for c in own]
                values = recorded(given, values, likelihood, beside)[0]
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
        frame, last = table.x, self.covariates[-1]
        apart = last.name not in frame and table.cluster_name in (None, last.name)
        if last.optional and apart and table.cluster is not None:
            frame = frame.copy(deep=False)
            frame[last.name] = table.cluster.array
        x, t, y = self.encode_x(frame), self.encode_t(table.t), self.encode_y(table.y, frame)
        if (known := self.kind.known) and all(name in frame for name in self.chance_columns):
            propensity.require_chances(known, x, t, frame.index)
        weight = torch.ones(len(x)) if table.weights is None else encode_weights(table.weights)
        return Rows(x, t, y, weight)

    def absent(self, x: Tensor) -> Tensor:
        """Which columns of x are optional, and unknown in every row."""
        optional = [c.optional for c in (*self.covariates, *self.carried)]
        return torch.tensor(optional) & ~x.isfinite().any(0)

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
        cluster_name = own_name(frame, extras.get("cluster"), cluster)
        return Table(frame, t, y, weights, cluster, cluster_name=cluster_name)

    def decode_x(self, x: Tensor, index: pd.Index) -> pd.DataFrame:
        values = known(x).numpy()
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
            low, high = dose.decode(np.array([kind.low, kind.high]), observed=True)
            raise DataError(
                f"The doses {listed(outside, 4)} lie outside the data: {dose.name!r} ran from "
                f"{low:.6g} to {high:.6g}."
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
        return [v + 0.0 if isinstance(v, float) else v for v in (control, treated)], t  # no -0.0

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

    def refuse_leaks(self, rows: Rows) -> None:
        """Covariates whose role was declared are taken on trust, as is the cluster."""
        suspects = {
            j: c
            for j, c in enumerate(self.covariates)
            if not c.optional and c.name not in self.roles
        }
        x, columns = known(rows.x[:, list(suspects)]), list(suspects.values())
        # A capped value is no longer the one that a copy would be made from.
        amounts = torch.tensor([not c.levels for c in columns], dtype=torch.bool)
        x = x.masked_fill(amounts & (x.abs() == self.reach), torch.nan)
        refuse_leak(x, columns, rows.y, self.outcome, "outcome")
        for _, response in self.kind.comparisons(rows.t):
            refuse_leak(x, columns, response, self.treatment, "treatment")


def _own_columns(table: Table, likelihood: likelihoods.Likelihood | None, chances: Any) -> list:
    """The names of the likelihood's columns, then of those that hold known chances."""
    names = [
        *(likelihood.columns.values() if likelihood else ()),
        *propensity.column_names(chances),
    ]
    if table.t.name in names:
        raise DataError(
            f"The likelihood or propensity= reads the treatment {table.t.name!r}. Name another "
            "column there."
        )
    if isinstance(likelihood, likelihoods.Survival) and likelihood.event in table.covariates:
        raise DataError(
            f"The event {likelihood.event!r} is among the covariates, but it is a part of the "
            "outcome. Remove it there."
        )
    return names


def encode_weights(given: pd.Series) -> Tensor:
    weight = cells.numbers(given)
    if not (weight >= 0).all():
        raise DataError(
            f"The weights {given.name!r} are missing or negative at rows "
            f"{listed(given.index[~(weight >= 0)])}. Give every row a weight of 0 or more."
        )
    return torch.tensor(weight, dtype=torch.float32)
