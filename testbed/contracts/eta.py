"""How `test_conformance.py` trains and asks `eta`, with the table as its own pool and reference."""

from testbed.contracts.predict import CALL, TAKES_ROWS, answer, answer_unit

__all__ = ["CALL", "TAKES_ROWS", "answer", "answer_unit", "quick_options"]


def quick_options(method):
    return {"target": "y", "steps": 40, "members": 2, "width": 16}
