"""`python -m tests.project.release` records what a release promises, for the tests of later ones."""

from tests.helpers import ROOT
from tests.io.formats.test_module_names import add_new_names
from tests.project.test_docs import RELEASED, copy_examples
from tests.project.test_private_names import add_new_classes

if __name__ == "__main__":
    copy_examples(ROOT, RELEASED)
    add_new_names()
    add_new_classes()
