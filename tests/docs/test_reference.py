import pytest

from tests.docs.reference import FOLDER, PAGES


@pytest.mark.parametrize("file", PAGES)
def test_the_reference_is_current(file):
    is_current = (FOLDER / file).read_text(encoding="utf-8") == PAGES[file]()
    assert is_current, "run `python -m tests.docs.reference`"
