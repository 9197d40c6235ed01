"""What is left of a batch when one of its files can't be sent, after the job has exited 0."""

import pytest

from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.versions import Save, Verdict, Version
from facejob.providers.host_folder import HostFolder


def saved(folder, names):
    save, versions = Save(), []
    for name in names:
        (path := folder / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b"weights")
        versions.append(version := Version.of(name, str(path), 7, path.stat().st_mtime_ns, path.stat().st_mtime))
        version.verdict, version.save = Verdict.WHOLE, save
    return versions


def sending(folder, names):
    outbox = Outbox(HostFolder(folder), print)
    outbox.add(versions := saved(folder, names))
    outbox.refill({}, needless=lambda: True)
    return outbox, versions


@pytest.mark.parametrize("folders", [("step-1/", "step-2/"), ("", "")])
def test_an_older_save_is_stored_whole_or_not_at_all(tmp_path, folders):
    older, newer = ([f"{folder}model.pt", f"{folder}rng.pt"] for folder in folders)
    outbox, (model, rng) = sending(tmp_path, older)
    model.entry = "sent"
    for version in model, rng:
        version.replaced = older == newer
        if older != newer:
            outbox.delete(version, version.at)
    outbox.add(last := saved(tmp_path, newer))
    outbox.finish(last, succeeded=True)
    outbox.finished.set()
    assert outbox.unsent_of(batch := outbox.next_batch(), {rng: "it has changed"}) == [] and batch.versions == []
    outbox.take_next()
    assert outbox.next_batch().versions == last


def test_a_file_that_cannot_be_read_holds_back_no_other(tmp_path):
    outbox, (model, rng) = sending(tmp_path, ["step-1/model.pt", "step-1/rng.pt"])
    outbox.finish([model, rng], succeeded=True)
    assert outbox.unsent_of(outbox.next_batch(), {rng: "permission denied"}) == [model]
