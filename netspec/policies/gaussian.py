"""Policies for a Box of actions."""

from typing import Annotated, Any

from netspec import ops
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Function, NonNegative, Number, Positive, Size, Sizes, SomeSizes, one_of
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian, SquashedGaussian
from netspec.distributions.base import Info
from netspec.networks import MLP, GRUNetwork, LSTMNetwork
from netspec.networks.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS, STACK_SUPERSEDES
from netspec.ops import Array
from netspec.ops.arrays import to_tensor
from netspec.policies.base import Policy
from netspec.policies.reach import warn_if_out_of_reach
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike


class _GaussianPolicy(Policy):
    """A network gives the mean of a diagonal Gaussian.

    Args:
        output_nonlinearity: Applied to the mean.
        learn_std: Whether the standard deviation, where it is a parameter of its own, is trainable.
        init_std: The first standard deviation.
        squash: Passes each sample through tanh, so that actions lie in [-1, 1]; log-likelihoods allow for that.
    """

    distribution: DiagonalGaussian

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_nonlinearity: Function | None = ops.tanh,
        output_nonlinearity: Function | None = None,
        learn_std: Flag = True,
        init_std: Positive = 1.0,
        squash: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use a categorical policy for choices")
        self._learn_std, self._init_std = learn_std, init_std
        self._stack: dict[str, Any] = self._inits | {
            "output_dim": self.action_space.flat_dim,
            "hidden_nonlinearity": hidden_nonlinearity,
            "output_nonlinearity": output_nonlinearity,
        }
        self.distribution = (SquashedGaussian if squash else DiagonalGaussian)(env_spec.action_space.shape)

    @no_autograph
    def get_reparam_action_sym(
        self, observations: Any, actions: Any, old_dist_info: Info, params: Array | None = None, **mode: Any
    ) -> Array:
        """The actions that this policy would take with the noise that gave `actions` under `old_dist_info`.

        `old_dist_info` is a batch's `agent_infos`. The result is differentiable in the parameters.
        """
        new = self.dist_info_sym(observations, old_dist_info, params, **mode)
        old = self.distribution._read(old_dist_info, to_tensor)
        return self.distribution._with_same_noise(to_tensor(actions), old, new)


@register
class GaussianMLPPolicy(_GaussianPolicy):
    """An MLP gives the mean. The standard deviation is a parameter, or depends on the observation.

    Args:
        min_std: A floor on the standard deviation.
        std_parametrization: Whether the standard deviation is the `exp` or the `softplus` of what is learned.
        adaptive_std: Gives it an MLP of its own, of `std_hidden_sizes` and `std_hidden_nonlinearity`.
        std_share_network: Makes it a second output on the mean's last hidden layer.
        mean_network: Takes the place of the MLP.
        std_network: Takes the place of the standard deviation's MLP.
    """

    _supersedes = {  # noqa: RUF012
        "mean_network": ("hidden_sizes", "hidden_nonlinearity", "output_nonlinearity", *INITIALIZERS),
        "adaptive_std": ("learn_std",),
        "std_share_network": ("learn_std", "std_hidden_sizes", "std_hidden_nonlinearity"),
        "std_network": ("learn_std", "init_std", "std_share_network", "std_hidden_sizes", "std_hidden_nonlinearity"),
    }
    _needs = {"std_hidden_sizes": "adaptive_std", "std_hidden_nonlinearity": "adaptive_std"}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        min_std: NonNegative | None = 1e-6,
        std_parametrization: Annotated[str, one_of("exp", "softplus")] = "exp",
        adaptive_std: Flag = False,
        std_share_network: Flag = False,
        std_hidden_sizes: Sizes = (32, 32),
        std_hidden_nonlinearity: Function | None = ops.tanh,
        mean_network: NetworkLike | None = None,
        std_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        features, size, softplus = self._features(), self.action_space.flat_dim, std_parametrization == "softplus"
        mean = self._attach_to(
            "mean_network", mean_network or MLP(hidden_sizes=hidden_sizes, **self._stack), features, size
        )
        if std_network:
            raw = self._attach_to("std_network", std_network, features, size)
        else:
            own = {"hidden_sizes": std_hidden_sizes, "hidden_nonlinearity": std_hidden_nonlinearity}
            initial = std_to_raw(self._init_std, softplus)
            raw = raw_std(
                self,
                mean,
                features,
                initial=initial,
                learn=self._learn_std,
                shared=std_share_network,
                adaptive=own if adaptive_std else None,
            )
        self._complete(self.distribution, [mean, LogStd(raw, min_std, softplus)])
        warn_if_out_of_reach(self, isinstance(self.distribution, SquashedGaussian))


class _GaussianRecurrentPolicy(_GaussianPolicy):
    """Cells give the mean.

    Args:
        hidden_dim: The cell's size.
        hidden_dims: The sizes of a stack of cells.
        state_include_action: Whether the previous action is an input.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        network: Any,
        cell: dict[str, Any],
        *,
        hidden_dim: Size = 32,
        hidden_dims: SomeSizes | None = None,
        state_include_action: Flag = True,
        layer_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        features = self._recurrent_features(state_include_action)
        stack = network(
            hidden_dim=hidden_dim,
            hidden_dims=hidden_dims,
            layer_normalization=layer_normalization,
            **cell,
            **self._stack,
        )
        mean = self._attach("mean_network", stack, features)
        initial = std_to_raw(self._init_std, softplus=False)
        log_std = raw_std(self, mean, features, initial=initial, learn=self._learn_std, name="output_log_std")
        self._complete(self.distribution, [mean, log_std])
        warn_if_out_of_reach(self, isinstance(self.distribution, SquashedGaussian))


@register
class GaussianGRUPolicy(_GaussianRecurrentPolicy):
    """A GRU gives the mean; the standard deviation is a parameter."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, **options: Forwarded) -> None:
        super().__init__(env_spec, GRUNetwork, {}, **options)


@register
class GaussianLSTMPolicy(_GaussianRecurrentPolicy):
    """An LSTM gives the mean; the standard deviation is a parameter."""

    _supersedes = STACK_SUPERSEDES

    def __init__(
        self, env_spec: EnvSpecLike, *, forget_bias: Number = 1.0, use_peepholes: Flag = False, **options: Forwarded
    ) -> None:
        super().__init__(env_spec, LSTMNetwork, {"forget_bias": forget_bias, "use_peepholes": use_peepholes}, **options)
