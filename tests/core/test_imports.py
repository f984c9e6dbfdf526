"""Packages that are imported on first use."""

import pytest

from netspec.core.errors import MissingDependencyError
from netspec.core.imports import require
from tests.helpers import run_python


def test_tensorflow_is_imported_quietly_even_with_standard_error_closed(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    # The real one takes seconds to import.
    (tmp_path / "tensorflow.py").write_text("import os; level = os.environ['TF_CPP_MIN_LOG_LEVEL']")
    code = """
        import os, sys
        sys.path.insert(0, sys.argv[1])
        from netspec.core.imports import tf
        os.close(2)
        print(tf.level, os.environ.get("TF_CPP_MIN_LOG_LEVEL"))
    """
    assert run_python(code, tmp_path) == "3 None\n"


def test_a_missing_package_is_named_unless_it_is_another_s_dependency(tmp_path, monkeypatch):
    with pytest.raises(MissingDependencyError, match="flying needs wings; .*pip install wings"):
        require("absent_package.module", "flying", "wings")
    (tmp_path / "present_package.py").write_text("import absent_package")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="absent_package"):
        require("present_package", "flying")
