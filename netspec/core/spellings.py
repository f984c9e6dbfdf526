"""The spellings of a name that count as one: `GaussianMLPPolicy` and `gaussian_mlp_policy`."""

import functools
import re
import unicodedata
from collections.abc import Iterable


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """The form that all spellings of a name share: lower case, with no space, `-` or `_`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).lower()


def is_among(name: str, names: Iterable[str]) -> bool:
    """Whether one of `names` is a spelling of `name`."""
    return fold(name) in map(fold, names)
