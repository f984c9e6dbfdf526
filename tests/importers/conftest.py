import pytest


@pytest.fixture
def file(tmp_path):
    """Writes bytes to "old.pkl", and gives its path."""

    def write(data):
        path = tmp_path / "old.pkl"
        path.write_bytes(data)
        return path

    return write
