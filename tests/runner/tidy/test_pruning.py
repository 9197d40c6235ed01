"""`artifacts prune`."""

import json

import pytest

from facejob.records.manifest import FileEntry
from facejob.records.spec import Input
from facejob.runner.history.query import Query
from facejob.runner.runs import artifacts
from facejob.runner.tidy.checkpoints import old_checkpoints
from facejob.runner.tidy.pruning import plan_pruning
from tests.rigs.stored_runs import Shelf


@pytest.mark.parametrize(
    "files",
    [
        "-epoch9.pt epoch10.pt model.pt best.pt",
        "-out/checkpoint-50/model.safetensors -out/checkpoint-50/config.json out/checkpoint-100/model.safetensors",
        "-epoch_1/w.pt epoch_1/sample.png epoch_1/train.log epoch_2/w.pt",
        "model_fold1.pt model_fold2.pt seed_0/model.pt seed_1/model.pt model_1.pt model_2.pt",
        "-fold1/step5.pt fold1/step9.pt fold2/step3.pt -lr0.1_ep1.pt lr0.1_ep2.pt lr0.2_ep1.pt",
        "-model_step1.pt -optim_step1.pt model_step2.pt optim_step2.pt",
        "-epoch=1-val_loss=0.9.ckpt epoch=2-val_loss=0.2.ckpt epoch=3-val_loss=0.5.ckpt",
        "epoch1_acc0.9.pt -epoch2_acc0.5.pt epoch3_acc0.6.pt",
        "best_epoch1.pt best_epoch2.pt epoch_1/best.pt epoch_2/w.pt",
        "eval_epoch1.json eval_epoch2.json preds_epoch1.npz preds_epoch2.npz",
        "-step1.pt step2.pt ?step3.pt",
        "?step1.pt ?step2.pt",
    ],
)
def test_which_files_are_old_checkpoints(files):
    """A minus marks those that go, and a question mark an unfinished one."""
    entries = [
        FileEntry(path=word.lstrip("-?"), size=1, sha256="", key="", complete=word[0] != "?") for word in files.split()
    ]
    assert {entry.path for entry in old_checkpoints(entries, 1)} == {w[1:] for w in files.split() if w[0] == "-"}


def prune(shelf, run_id, keep=1):
    plans, _ = plan_pruning(shelf.client(), [run_id], Query(), keep)
    for plan in plans:
        plan.carry_out()
    return [entry.path for entry in artifacts.fetch(shelf.run(run_id), None).written]


def test_the_best_the_required_and_what_another_run_took_stay(tmp_path):
    shelf, files = Shelf(tmp_path), {}
    for step, best in (10, 10), (20, 20), (30, 20), (40, 20), (50, 20), (100, 20):
        files[f"out/checkpoint-{step}/model.safetensors"] = b"w%d" % step
        state = {"best_model_checkpoint": f"/facejob/work/out/checkpoint-{best}"}
        files[f"out/checkpoint-{step}/trainer_state.json"] = json.dumps(state).encode()
    run_id = shelf.add(files=files, outputs=["out", "out/checkpoint-30"])
    taken = {"prefixes": {"": f"runs/{run_id}/"}, "member": "out/checkpoint-40"}
    shelf.add(inputs=[Input(name="base", kind="stored", source="", **taken)])

    def steps(paths):
        return sorted({int(path.split("/")[1].partition("-")[2]) for path in paths})

    assert steps(prune(shelf, run_id, keep=2)) == [20, 30, 40, 50, 100]
    assert steps(prune(shelf, run_id)) == [20, 30, 40, 100]
    assert len(list(shelf.store.list(f"runs/{run_id}/files/"))) == 8


def test_a_pruning_that_is_cut_off_leaves_a_whole_run_and_can_be_finished(tmp_path, monkeypatch):
    shelf = Shelf(tmp_path)
    run_id = shelf.add(files={"step1.pt": b"1", "step2.pt": b"2"})
    [plan], _ = plan_pruning(shelf.client(), [run_id], Query(), 1)
    monkeypatch.setattr(plan.records.store, "delete", lambda keys: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        plan.carry_out()
    assert prune(shelf, run_id) == ["step2.pt"]
    assert len(list(shelf.store.list(f"runs/{run_id}/files/"))) == 1


@pytest.mark.long
def test_a_pruned_run_still_resumes(user):
    user.script("""
        for epoch in range(3):
            write(f'epoch{epoch}.pt', os.urandom(1_100_000)); write('last.pt', b'%d' % epoch)
            wait_until_stored('last.pt')
    """)
    run_id = user.json("run", "train.py")["run_id"]
    before = user.json("artifacts", "list", run_id)
    asked = user("artifacts", "prune", run_id, expect=2)
    assert "epoch0.pt" in asked.stdout and "--yes" in asked.stderr and user.json("artifacts", "list", run_id) == before
    assert user.json("artifacts", "prune", run_id, "--yes")["size"] >= 2_200_000
    assert [file["path"] for file in user.json("artifacts", "list", run_id)] == ["epoch2.pt", "last.pt"]
    user.script("assert sorted(os.listdir()) == ['epoch2.pt', 'last.pt', 'train.py'] and open('last.pt').read() == '2'")
    user("run", "train.py", "--resume", run_id)
