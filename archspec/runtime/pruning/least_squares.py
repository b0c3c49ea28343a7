"""Ridge regression on rows that arrive in batches."""

import torch
from torch import Tensor

_LEAST_RIDGE = 1e-4
_RIDGE = 0.1
"""The penalty as a share of a feature's energy, where there are as many rows as features."""


class LeastSquares:
    """Several problems side by side: `x` is problems × rows × features, and `y` has the targets.

    Rows are kept only while they are fewer than the features; from then on, their products are.
    """

    def __init__(self, *, has_intercept: bool) -> None:
        self.rows = 0
        self._has_intercept = has_intercept
        self._pending: list[tuple[Tensor, Tensor]] = []
        self._origin = self._x_sum = self._y_sum = self._gram = self._cross = torch.zeros(())

    def add(self, x: Tensor, y: Tensor) -> None:
        if self._has_intercept:
            if not self.rows:  # Near the mean, so that float32 keeps the variances.
                self._origin = x.mean(1, keepdim=True)
            x = x - self._origin
            self._x_sum = self._x_sum + x.sum(1, keepdim=True)
            self._y_sum = self._y_sum + y.sum(1, keepdim=True)
        self.rows += x.shape[1]
        self._pending.append((x, y))
        if sum(rows.shape[1] for rows, _ in self._pending) >= x.shape[2]:
            self._multiply_pending()

    def solution(self) -> tuple[Tensor, Tensor]:
        """The weights, as problems × features × targets, and the intercepts."""
        x_mean, y_mean = self._x_sum / self.rows, self._y_sum / self.rows
        if self._gram.dim():
            self._multiply_pending()
            gram, cross = self._gram, self._cross
            if self._has_intercept:
                gram, cross = gram - x_mean.mT * self._x_sum, cross - x_mean.mT * self._y_sum
            scales = self._scales(gram.diagonal(dim1=1, dim2=2))
            weights = self._solved(gram * scales * scales.mT, cross * scales, len(scales[0]))
        else:
            x, y = self._joined_pending()
            x = x - x_mean
            scales = self._scales(x.square().sum(1))
            x = x * scales.mT
            weights = x.mT @ self._solved(x @ x.mT, y - y_mean, x.shape[2])
        weights = weights * scales
        if not self._has_intercept:
            return weights, torch.zeros_like(weights[:, :1])
        return weights, y_mean - (self._origin + x_mean) @ weights

    @staticmethod
    def _scales(energies: Tensor) -> Tensor:
        """Brings features to an energy below 1. Rare ones stay small, so they get little weight."""
        floor = energies.mean(1, keepdim=True)
        return (energies + floor).clamp(min=1e-12).rsqrt()[..., None]

    def _solved(self, products: Tensor, right: Tensor, features: int) -> Tensor:
        products.diagonal(dim1=1, dim2=2).add_(_LEAST_RIDGE + _RIDGE * features / self.rows)
        factor, failures = torch.linalg.cholesky_ex(products)
        solved = torch.cholesky_solve(right, factor)
        return torch.where(failures[:, None, None] == 0, solved, 0)

    def _joined_pending(self) -> tuple[Tensor, Tensor]:
        x, y = (torch.cat(each, 1) for each in zip(*self._pending, strict=True))
        self._pending.clear()
        return x, y

    def _multiply_pending(self) -> None:
        if self._pending:
            x, y = self._joined_pending()
            self._gram, self._cross = self._gram + x.mT @ x, self._cross + x.mT @ y
