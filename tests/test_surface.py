import pytest
from support import surface


@pytest.fixture(scope="module")
def found():
    return set(surface.surface())


def lines_of(path):
    return set(path.read_text(encoding="utf-8").splitlines())


@pytest.mark.parametrize("promised", surface.RELEASED, ids=lambda path: path.parent.name)
def test_all_that_was_released_is_still_there(promised, found):
    assert sorted(lines_of(promised) - found) == [], "What was released must keep working."


def test_the_snapshot_is_current(found):
    assert sorted(lines_of(surface.SNAPSHOT) ^ found) == [], "If this is meant, run: python tests/support/surface.py"


def test_the_command_reference_is_current():
    assert surface.REFERENCE.read_text(encoding="utf-8") == surface.reference(), "Run: python tests/support/surface.py"


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda a, b=1, new=None, *, c=2: None, True),
        (lambda a, b=1, *, new=None, c=2: None, True),
        (lambda a=None, b=1, c=2: None, True),
        (lambda a, new=None, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=1, *, c=3: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
    ],
)
def test_only_a_change_that_breaks_a_caller_removes_a_line(changed, is_compatible):
    before = set(surface.calls("f", lambda a, b=1, *, c=2: None))
    assert (before <= set(surface.calls("f", changed))) is is_compatible


def test_an_internal_method_is_not_promised():
    class Base:
        def inherited(self):
            """For anyone."""

    class Kind(Base):
        def ours(self):
            """Internal: for the front ends."""

    assert list(surface.members(Kind)) == ["Kind.inherited()"]
