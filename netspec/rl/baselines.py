"""Estimates of a state's value, which are fitted to paths and which `add_advantages` reads."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Positive
from netspec.core.plain import nested
from netspec.core.registry import register
from netspec.regressors import Regressor
from netspec.rl.paths import Path
from netspec.spaces.env_spec import EnvSpecLike

_POWERS_OF_TIME = 4  # from the constant up to the cube


@register
class LinearFeatureBaseline(Serializable):
    """A linear value baseline, fitted by ridge regression (Duan et al., 2016).

    Its features are the observations clipped to ±10, their squares, and the powers of the time step
    up to the third.

    Args:
        env_spec: Not needed. It is accepted for compatibility with rllab.
        reg_coeff: The strength of the L2 penalty.
    """

    def __init__(self, env_spec: EnvSpecLike | None = None, reg_coeff: Positive = 1e-5) -> None:
        self._reg_coeff = reg_coeff
        self._coefficients: NDArray[Any] | None = None

    def fit(self, paths: Sequence[Path]) -> None:
        """Fits the baseline to the `returns` of a list of paths. `add_advantages` adds those."""
        returns = _returns(paths)
        features = np.concatenate([_features(path) for path in paths])
        if not (np.isfinite(features).all() and np.isfinite(returns).all()):
            raise NetspecError(
                "the observations or returns hold NaN or an infinite value; "
                "the baseline is unchanged"
            )
        # The cube of time makes the normal equations ill-conditioned on long paths, so they are
        # scaled to a unit diagonal.
        normal = features.T @ features + self._reg_coeff * np.eye(features.shape[1])
        scale = np.sqrt(np.diag(normal))
        scaled_normal = normal / np.outer(scale, scale)
        solution, *_ = np.linalg.lstsq(scaled_normal, features.T @ returns / scale, rcond=None)
        self._coefficients = solution / scale

    def predict(self, path: Path) -> NDArray[np.float64]:
        """Returns a value for each step of one path, `[time]`; zeros before the first fit."""
        features = _features(path)
        if self._coefficients is None:
            return np.zeros(len(features))
        if features.shape[1] != len(self._coefficients):
            fitted_length = (len(self._coefficients) - _POWERS_OF_TIME) // 2
            raise NetspecError(
                f"fitted to observations of length {fitted_length}, "
                f"found shape {np.shape(path['observations'])}"
            )
        return features @ self._coefficients

    def _get_state(self) -> State:
        return super()._get_state() | {"coefficients": self._coefficients}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._coefficients = state.get("coefficients")


@register
class RegressorBaseline(Serializable):
    """A value baseline that predicts returns with a regressor.

    Args:
        regressor: A regressor or its spec, with one output and `observation_space.flat_dim + 1`
            inputs: the flattened observation, and then the time step divided by 100.
    """

    def __init__(self, regressor: Annotated[Any, nested(Regressor, "a regressor")]) -> None:
        self.regressor: Regressor = regressor

    def fit(self, paths: Sequence[Path]) -> None:
        """Fits the regressor to the `returns` of a list of paths. `add_advantages` adds those."""
        self.regressor.fit(
            np.concatenate([self._inputs_along(path) for path in paths]), _returns(paths)
        )

    def predict(self, path: Path) -> NDArray[Any]:
        """Returns a value for each step of one path, `[time]`."""
        return self.regressor.predict(self._inputs_along(path))[:, 0]

    def _inputs_along(self, path: Path) -> NDArray[Any]:
        """Each observation, followed by its time step."""
        inputs = np.column_stack([path["observations"], _time(path)])
        size = inputs.shape[1]
        if math.prod(self.regressor.input_shape) != size:
            raise NetspecError(
                f"the regressor needs {size} inputs, for the observation and the time step, "
                f"but has the input_shape {self.regressor.input_shape}"
            )
        return inputs


def _returns(paths: Sequence[Path]) -> NDArray[Any]:
    if not paths or not all(map(_has_returns, paths)):
        raise NetspecError("expected paths with `returns` for each step; add_advantages adds them")
    return np.concatenate([path["returns"] for path in paths])


def _has_returns(path: Path) -> bool:
    return "returns" in path and len(path["returns"]) == len(path["observations"])


def _time(path: Path) -> NDArray[np.float64]:
    """`[time, 1]`, in hundreds of steps."""
    return np.arange(len(path["observations"]))[:, None] / 100


def _features(path: Path) -> NDArray[np.float64]:
    clipped = np.clip(np.asarray(path["observations"], np.float64), -10, 10)
    rows = clipped.reshape(len(clipped), -1)
    return np.concatenate([rows, rows**2, _time(path) ** np.arange(_POWERS_OF_TIME)], axis=1)
