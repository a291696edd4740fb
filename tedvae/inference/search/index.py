"""A single index: one linear combination of the inputs, bent by a curve of each arm's own."""

import torch
from torch import Tensor

from tedvae.inference.search.problem import Problem
from tedvae.model.features import BENDS, bends

CURVE_VARIANCE = 0.1


class Index:
    """Fitted alone first, to learn whether it explains the response as well as wider models."""

    def __init__(self, problem: Problem, inputs: list[int], location: Tensor):
        self.problem, self.inputs = problem, inputs
        values, basis = problem.inputs[inputs], problem.basis
        count, arms = len(inputs), len(basis)
        residual, gain = problem.linearise(location)
        gain, target = gain * problem.weight.sqrt(), location + residual / gain.clamp_min(1e-4)
        precision = torch.cat(
            [
                torch.full((count,), float(count)),
                torch.full((arms * BENDS,), 1 / CURVE_VARIANCE),
                torch.full((arms,), 0.1),
            ]
        )
        self.direction, self.curve = torch.zeros(count), torch.zeros(arms, BENDS)
        self.curve[:, 0] = 0.5
        self.dispersion = 1.0
        for step in range(7):  # Gauss-Newton
            index, shapes, _, slope = self.evaluate()
            shapes = (basis[:, None] * shapes).flatten(0, 1)
            design = (torch.cat([values * slope, shapes, basis]) * gain).double()
            response = ((target + slope * index) * gain).double()
            gram = design @ design.T + self.dispersion * precision.diag()
            solution = torch.linalg.solve(gram, design @ response)
            spare = max(float(problem.weight.sum()) - len(solution), 1)
            self.dispersion = max(
                float((response - solution @ design).square().sum()) / spare, 1e-4
            )
            direction, curve, self.intercept = solution.float().split([count, arms * BENDS, arms])
            self.move(direction, curve.view(arms, BENDS) if step else self.curve, 1.0)

    @property
    def determined(self) -> bool:
        """Whether the data fixes the direction. If not, its posterior is far from normal."""
        slope = self.evaluate()[3]
        return float(self.problem.weight @ slope.square()) > 4 * len(self.inputs) * self.dispersion

    def evaluate(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Per row: the index, its bends, the curve's height and the curve's slope."""
        with torch.enable_grad():
            index = (self.direction @ self.problem.inputs[self.inputs]).requires_grad_()
            shapes = bends(index)
            height = ((self.curve.T @ self.problem.basis) * shapes).sum(0)
            (slope,) = torch.autograd.grad(height.sum(), index)
        return index.detach(), shapes.detach(), height.detach(), slope

    def move(self, direction: Tensor, curve: Tensor, share: float) -> None:
        """Step towards new weights. The index keeps unit variance: only the curve has a scale."""
        direction = self.direction.lerp(direction, share)
        self.direction = direction / (direction @ self.problem.inputs[self.inputs]).std().add(1e-9)
        self.curve = self.curve.lerp(curve, share)

    def keep(self, inputs: list[int]) -> None:
        kept = [index in inputs for index in self.inputs]
        self.inputs = [index for index in self.inputs if index in inputs]
        self.direction = self.direction[kept]
