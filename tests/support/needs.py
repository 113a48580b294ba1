"""What some tests need beyond the core: a program that `make test` cannot install, or one of tooldeck's extras."""

import os

import pytest

from tooldeck.extras import has_extra

core_only = False  # set by pytest's --core


def need(found, advice):
    """Skip the test if its program is missing, but fail it in CI. With --core, skip it even if the program is there."""
    if core_only:
        pytest.skip("It needs Postgres, a browser or Node.")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    return found


def need_extra(name):
    """With --core, skip the test if the extra is not installed."""
    if core_only and not has_extra(name):
        pytest.skip(f'It needs the "{name}" extra.')
