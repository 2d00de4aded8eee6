import pytest

from reference.pages import FOLDER, PAGES


@pytest.mark.parametrize("file", PAGES)
def test_the_reference_is_current(file):
    is_current = (FOLDER / file).read_text(encoding="utf-8") == PAGES[file]()
    assert is_current, "run `make reference`"
