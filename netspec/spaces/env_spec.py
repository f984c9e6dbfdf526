"""An environment's two spaces, without the environment."""

from collections.abc import Mapping
from typing import Annotated, Any

from netspec.copies.descriptions import Value
from netspec.core import plain
from netspec.core.errors import SpecError, expected, printable, show
from netspec.core.imports import require
from netspec.core.kinds import Kind, publish_kinds
from netspec.core.registry import register
from netspec.spaces.base import Space, SpaceLike


@register
class EnvSpec(Value):
    """The observation space and the action space of an environment.

    Wherever an `env_spec` is expected, you can also pass an environment or a Gymnasium id.
    """

    def __init__(self, observation_space: SpaceLike, action_space: SpaceLike) -> None:
        self.observation_space: Space = observation_space
        self.action_space: Space = action_space

    @staticmethod
    def convert(value: Any) -> "EnvSpec":
        """Makes an `EnvSpec` from a dict, a Gymnasium id, or any object with the two spaces.

        For a vector environment, it uses the spaces of a single environment.
        """
        if isinstance(value, EnvSpec):
            return value
        if isinstance(value, Mapping):
            return plain.build(value, EnvSpec, default=EnvSpec)
        if isinstance(value, str):
            with make_env(value) as env:
                return EnvSpec.convert(env)
        for prefix in ("single_", ""):
            observations = prefix + "observation_space"
            actions = prefix + "action_space"
            if hasattr(value, observations) and hasattr(value, actions):
                return EnvSpec(getattr(value, observations), getattr(value, actions))
        what = "a Gymnasium id, an environment, or its observation_space and action_space"
        raise expected(what, value)

    def __repr__(self) -> str:
        return f"EnvSpec({self.observation_space!r}, {self.action_space!r})"


def make_env(env_id: Any, **options: Any) -> Any:
    """A registered Gymnasium environment. The id may be any value that a file holds."""
    if not isinstance(env_id, str) or len(env_id) > 1000:
        raise expected("a Gymnasium id", env_id)
    if ":" in env_id:
        hint = "a spec never imports; import it yourself first"
        raise expected("a Gymnasium id without a module", env_id, hint)
    gymnasium = require("gymnasium", f"the environment id {show(env_id)}")
    try:
        return gymnasium.make(env_id.strip(), **options)
    except (gymnasium.error.Error, ImportError) as error:
        reason = printable(str(error))[:300]
        raise SpecError(f"Gymnasium cannot make {show(env_id)}: {reason}") from error


def _dump(env_spec: EnvSpec) -> plain.Spec:
    """Its spec without `type`. Stored pickles name this function."""
    return {key: value for key, value in env_spec.to_spec().items() if key != "type"}


EnvSpecLike = Annotated[Any, Kind(EnvSpec.convert, {"$ref": "#/$defs/EnvSpec"}, _dump)]

publish_kinds(__name__)
