"""The check that no part of the package imports another's private names."""

import pytest
from import_contract import private_imports


@pytest.mark.parametrize(
    ("line", "faults"),
    [
        ("from lib.low._inner import thing", 1),
        ("from lib.low import _inner, fine", 1),
        ("from lib.low.open import _thing as thing", 1),
        ("def late():\n    import lib.low._inner", 1),
        ("from lib.high._own import _thing", 0),
        ("from lib._inputs import check", 0),
        ("from numpy._core import _thing", 0),
    ],
)
def test_private_names_stay_in_their_part(line, faults, tmp_path):
    (tmp_path / "lib/high").mkdir(parents=True)
    (tmp_path / "lib/high/user.py").write_text(line)
    assert len(list(private_imports(tmp_path / "lib"))) == faults
