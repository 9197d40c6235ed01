"""The driver's next move."""

from types import SimpleNamespace

import pytest

from facejob.runner.drive.moves import Cell, Move, next_move
from facejob.runner.runs.state import RunState

LOST, DONE = RunState("lost", teardown="confirmed"), RunState("succeeded", teardown="confirmed")


def cell(state=None, *, retries=0, publish=None, spot=False, exit=None, published=(), **fields):
    run = SimpleNamespace(spec=SimpleNamespace(retries=retries, publish=publish, spot=spot))
    receipt = None if exit is None else SimpleNamespace(exit=exit, published=published)
    return Cell(run.spec, **{"run": run, "state": state, "followed": bool(state), "receipt": receipt, **fields})


@pytest.mark.parametrize(
    ("given", "flags", "move"),
    [
        (cell(run=None, wants_run=True), "", Move.START),
        (cell(run=None), "", None),
        (cell(boot=object()), "only_start", Move.BOOT),
        (cell(), "", Move.FOLLOW),
        (cell(), "only_start", None),
        (cell(), "only_start cancelled", Move.FOLLOW),
        (cell(LOST, retries=1), "", Move.RETRY),
        (cell(LOST, retries=1), "cancelled", Move.MAKE_RECEIPT),
        (cell(LOST, retries=1, may_retry=False), "", Move.MAKE_RECEIPT),
        (cell(LOST), "", Move.MAKE_RECEIPT),
        (cell(RunState("failed", teardown="confirmed"), retries=1), "", Move.MAKE_RECEIPT),
        (cell(RunState("held", teardown="parked"), retries=1), "", Move.MAKE_RECEIPT),
        (cell(LOST, spot=True), "", Move.LEAVE_SPOT_HOST),
        (cell(RunState("queued", is_outbid=True), spot=True), "cancelled", Move.LEAVE_SPOT_HOST),
        (cell(LOST, spot=True, retries=1, may_retry=False), "", Move.MAKE_RECEIPT),
        (cell(DONE, exit=0), "", None),
        (cell(DONE, exit=0, publish="me/model"), "", Move.PUBLISH),
        (cell(DONE, exit=5, publish="me/model"), "", None),
        (cell(DONE, exit=0, publish="me/model", published=["commit"]), "", None),
    ],
)
def test_next_move(given, flags, move):
    assert next_move(given, cancelled="cancelled" in flags, only_start="only_start" in flags) is move
