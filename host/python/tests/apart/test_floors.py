"""This environment is worth testing in only while it holds the oldest version that each extra allows."""

from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.version import Version


@pytest.mark.parametrize("requirement", map(Requirement, metadata.requires("onceguard")), ids=str)
def test_the_floor_is_installed(requirement):
    (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
    assert Version(metadata.version(requirement.name)) == Version(floor)
