"""The names that no user could register while formats 1 and 2 were written.

Files of those formats do not say whose a name is. These are netspec's there, and any other is the
user's if the user has registered it. The table describes files that exist, so it never changes.
"""

from collections.abc import Container

from netspec.core.spellings import is_among

_NAMES = """
Bernoulli BernoulliMLPRegressor Categorical CategoricalConvPolicy CategoricalGRUPolicy
CategoricalLSTMPolicy CategoricalMLPPolicy CategoricalMLPRegressor ConjugateGradientOptimizer
ConstantSchedule ContinuousMLPQFunction ConvNetwork DeterministicMLPPolicy DeterministicMLPRegressor
DiagonalGaussian DiscreteMLPQFunction EnvSpec EpsilonGreedy ExponentialSchedule FiniteDifferenceHvp
FirstOrderOptimizer GRUNetwork GaussianGRUPolicy GaussianLSTMPolicy GaussianMLPPolicy
GaussianMLPRegressor GaussianNoise InverseTimeSchedule JointParameterized LSTMNetwork LbfgsOptimizer
LinearFeatureBaseline MLP MultiCategorical NaturalExponentialSchedule Network OrnsteinUhlenbeckNoise
ParameterNoise PenaltyLbfgsOptimizer PiecewiseSchedule PolynomialSchedule PopArt
PrioritizedReplayBuffer Product RecurrentCategoricalPolicy RegressorBaseline ReplayBuffer
SquashedGaussian avg_pool avg_pool2d batch_norm box concat constant conv2d conv2d_transpose dense
dict dimshuffle discrete dropout dueling elu embedding flatten gelu glorot_uniform gru
gumbel_softmax he he_uniform identity input layer_norm leaky_relu lstm max_pool max_pool2d
multi_binary multi_discrete nonlinearity normal op orthogonal param product relu rescale reshape
sigmoid silu slice softmax softplus spatial_softmax sum tanh transposed_conv2d tuple uniform xavier
xavier_uniform
"""
RESERVED = tuple(_NAMES.split())


def could_be_users(name: str, users_names: Container[str]) -> bool:
    """Whether `name` in a file of those formats may mean a class or function of the user's.

    Only the exact spellings were reserved. So if the user has registered `Dense` and `mish`:

        dense    False: it is reserved
        Dense    True: the user has exactly this spelling
        DENSE    False: any other spelling of a reserved name meant netspec's
        mish     True: it is not reserved in any spelling
    """
    if name in RESERVED:
        return False
    return name in users_names or not is_among(name, RESERVED)
