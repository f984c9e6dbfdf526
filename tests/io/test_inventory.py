"""What the writer of a file knows of the objects that constructors made."""

import netspec
from netspec.io.inventory import Inventory


class Average:
    pass


class Agent(netspec.Serializable):
    def __init__(self):
        self.average = Average()


def test_a_new_object_is_not_taken_for_one_of_the_constructor_s_that_is_freed_during_a_save():
    """It would be restored into the constructor's, and so overwrite whatever that is a view of."""
    agent = Agent()
    replaced = agent.average
    agent.average = None
    inventory = Inventory({"": agent})
    assert inventory.was_made(replaced)
    del replaced  # as the garbage collector may do at any time; the next object gets its address
    assert not any(inventory.was_made(x) for x in [Average() for _ in range(1000)])
