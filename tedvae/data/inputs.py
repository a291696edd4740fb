"""Encoded covariates as the numbers that regressions and networks read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MOST_INDICATORS = 100  # of one column; the model gives all levels of a wider one intercepts
REACH = 4.0
VALUE, MISSING = -1, -2


class Inputs(NamedTuple):
    """Covariates as numbers: one input per quantity, per category and per "is missing" flag."""

    covariate: Tensor  # the column of x that each input reads
    code: Tensor  # the category that it indicates, or VALUE or MISSING
    centre: Tensor
    spread: Tensor
    reach: Tensor  # standard deviations; beyond it an input grows logarithmically

    @classmethod
    def learn(cls, x: Tensor, levels: Sequence[int], gaps: Sequence[bool]) -> Inputs:
        """`levels` counts each column's categories, 0 for a quantity. `gaps`: it has NaNs."""
        pairs: list[tuple[int, int]] = []
        for column, count in enumerate(levels):
            codes = list(range(count)) if count > 2 else [VALUE]
            if count > MOST_INDICATORS:
                sizes = x[:, column][x[:, column].isfinite()].long().bincount()
                common = sizes >= min(len(x) / MOST_INDICATORS, int(sizes.max()))
                codes = common.nonzero()[:MOST_INDICATORS, 0].tolist()
            pairs += [(column, code) for code in [*codes, *[MISSING] * gaps[column]]]
        covariate, code = torch.tensor(pairs).T
        ones = torch.ones(len(code), 1, dtype=x.dtype)
        values = cls(covariate, code, ones, ones, ones).read(x)
        centre, spread = values.nanmean(1, keepdim=True).nan_to_num(), ones.clone()
        # Indicators keep their unit step, so a rare category is not expected to matter more.
        far = []
        for index in ((code == VALUE) & (torch.tensor(levels)[covariate] == 0)).nonzero()[:, 0]:
            seen = values[index][values[index].isfinite()]
            if len(seen) > 1 and seen.std() > 0:
                centre[index], spread[index] = robust_moments(seen)
                if (extent := (seen - centre[index]).abs().max() / REACH) > REACH * spread[index]:
                    far.append((index, extent))
        # Where a few values lie very far out, a second input spans them all, on a straight line.
        every = [*range(len(code)), *(int(index) for index, _ in far)]
        spread = torch.cat([spread, torch.tensor([extent for _, extent in far])[:, None]])
        return cls(covariate[every], code[every], centre[every], spread, torch.tensor(REACH))

    def without(self, columns: Sequence[int]) -> Inputs:
        """Those that read other columns. If there are none, one that is always zero."""
        kept = ~torch.isin(self.covariate, torch.tensor(columns, dtype=torch.long))
        if not kept.any():
            one = Inputs(*(part[:1] for part in self[:4]), self.reach)  # type: ignore[call-arg]
            return one._replace(spread=one.spread * torch.inf)
        return Inputs(*(part[kept] for part in self[:4]), self.reach)  # type: ignore[call-arg]

    def categories(self, least: int) -> list[list[int]]:
        """The indicators of each covariate that has at least `least` levels."""
        columns = (self.covariate[self.code >= 0].bincount() >= least).nonzero()[:, 0]
        return [(self.covariate == column).nonzero()[:, 0].tolist() for column in columns]

    def read(self, x: Tensor) -> Tensor:
        values, code = x.T[self.covariate], self.code[:, None]
        coded = torch.where(values.isnan() | (code == VALUE), values, values == code)
        return torch.where(code == MISSING, values.isnan(), coded)

    def __call__(self, x: Tensor) -> Tensor:
        """(rows, covariates) to (inputs, rows). A missing value reads as its column's centre."""
        values = ((self.read(x) - self.centre) / self.spread).nan_to_num()
        inner = values.clamp(-self.reach, self.reach)
        excess = values - inner
        return inner + excess.sign() * excess.abs().log1p()


def robust_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation, with far values pulled in: to beyond each end of the middle
    95% by as much as it spans."""
    ordered = values.sort().values
    trim = len(values) // 40 + (len(values) > 20)
    low, high = ordered[trim], ordered[-1 - trim]
    values = values.clamp(2 * low - high, 2 * high - low) if high > low else values
    return values.mean(), values.std()
