"""A driver with no terminal: `drive` is for this machine, and the other verbs for a command on another."""

import base64
import os
import sys
import time
import traceback
from collections.abc import Callable

from facejob.base.errors import FacejobError
from facejob.base.settings import home_folder
from facejob.runner.client import Client
from facejob.runner.drive.detached.background import LogReporter, leave_driver, settings_from
from facejob.runner.drive.detached.remote import Answer, Handover
from facejob.runner.drive.driver import Driver
from facejob.runner.drive.orders import Progress, carry_out, cells_of
from facejob.runner.ledger import Ledger
from facejob.store.retry import ServiceError

_DESERTED_LOOKS = 120
_PAUSES = (5, 15, 60, *[300] * 288)
"""A day of them. Nobody is there to type the command again when the network is back."""


def drive(order_id: str) -> None:
    client = Client(settings_from(sys.stdin.read()), LogReporter())
    with client.ledger.driving(order_id, wait=True):
        for pause in _PAUSES:
            if not (order := client.ledger.order(order_id)):
                return
            driver, cells = Driver(client, order, logs=False, unwatched=True), []
            try:
                progress = carry_out(driver, cells := cells_of(client, order))
            except FacejobError as error:
                client.reporter.note(str(error))
                progress = Progress([None] * len(order.cells), [error])
            if cells and not any(isinstance(problem, ServiceError) for problem in progress.problems):
                break
            if client.ledger.is_cancelled(order_id):
                break
            time.sleep(pause)
        for receipt in filter(None, progress.runs):
            client.reporter.note(f"run {receipt.run_id} {receipt.status}: {receipt.reason}")
        if client.ledger.answer(order_id) is not None:
            client.ledger.leave_answer(order_id, Answer.of(progress).to_bytes())
        driver.close(cells)


def receive(order_id: str) -> None:
    """What `--detach` would do here. The driver that stands by goes on if the connection breaks."""
    handover, reporter = Handover.parse(sys.stdin.buffer.read(), "the order"), LogReporter()
    os.environ.update(handover.variables)
    client, order = Client(settings_from(handover.settings, home_folder()), reporter), handover.order
    with client.ledger.driving(order_id) as free:
        try:
            progress = _begin(client, handover) if free else Progress([None] * len(order.cells))
        except FacejobError as error:
            progress = Progress([None] * len(order.cells), [error])
            if not client.ledger.read(order.spec.run_id):
                client.ledger.remove_order(order_id)
    answer = Answer.of(progress, reporter.notes if free else ["its driver had this order already."])
    sys.stdout.buffer.write(b"\n" + answer.to_bytes())


def _begin(client: Client, handover: Handover) -> Progress:
    order, code = handover.order, client.cache / "orders" / f"{handover.order.spec.code.sha256}.tar"
    code.parent.mkdir(0o700, parents=True, exist_ok=True)
    code.write_bytes(base64.b64decode(handover.code))
    order.code = str(code)
    client.ledger.save_order(order)
    client.ledger.leave_answer(order.order_id, b"")
    leave_driver(client, order.order_id)
    return carry_out(Driver(client, order, logs=False), cells_of(client, order), only_start=True)


def wait(order_id: str) -> None:
    ledger, deserted = Ledger(home_folder()), 0
    while not (answer := ledger.answer(order_id)):
        with ledger.driving(order_id) as free:
            if free and not ledger.answer(order_id) and (deserted := deserted + 1) > _DESERTED_LOOKS:
                sys.exit(f"its driver has died. Go on with the same command, or see {ledger.driver_log(order_id)}.")
        time.sleep(0.5)
        sys.stdout.write("\n")  # This fails once nobody listens.
        sys.stdout.flush()
    sys.stdout.buffer.write(answer)


def cancel(order_id: str) -> None:
    Ledger(home_folder()).cancel_order(order_id)


VERBS: dict[str, Callable[[str], None]] = {verb.__name__: verb for verb in (drive, receive, wait, cancel)}

if __name__ == "__main__":
    code = 0
    try:
        VERBS[sys.argv[1]](sys.argv[2])
        sys.stdout.flush()
    except SystemExit as leaving:
        print(leaving, file=sys.stderr, flush=True)
        code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    os._exit(code)  # Threads may still be waiting for a store that will never answer.
