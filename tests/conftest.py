import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests run side by side, and idle threads of BLAS and PyTorch spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def forget_names(monkeypatch):
    """Keeps what a test registers from later ones. Calling it forgets those names at once, as a new process has."""
    from netspec.core import registry

    before = dict(registry._users)

    def forget():
        monkeypatch.setattr(registry, "_users", dict(before))
        monkeypatch.setattr(registry, "_adopted", {})

    forget()
    return forget
