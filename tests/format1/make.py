"""How stores.tar.gz was written: `python -m tests.format1.make FACEJOB_OF_ca4d9c5 OUT.tar.gz`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rigs import user as users
from tests.rigs.processes import until

ROOT = Path("/var/tmp/facejob-format1")
JOBS = {
    "finished": r"""
        write('model.pt', b'weights 1'); wait_for('finished'); write('model.pt', b'weights 2')
        os.mkdir('.partial-samples')
        for n in range(40): write(f'.partial-samples/{n}.txt', b'sample %d' % n)
        os.rename('.partial-samples', 'samples')
        for name in b'two words.txt', 'gesicht-\u00e4-\u9854.txt'.encode(), b'latin-\xe9.txt': write(name, name)
        write('empty', b'')
        write('metrics.jsonl', b'{"step": 1, "loss": 0.75}\n{"step": 2, "loss": 0.25}\n')
        write('metrics.json', b'{"accuracy": 0.9375}')
        print('trained for 2 steps')
    """,
    "failed": """
        write('model.pt', b'whole before the crash'); wait_for('failed')
        file = open('model.pt', 'wb'); file.write(b'torn'); file.flush()
        print('about to crash', flush=True); os.kill(os.getpid(), 9)
    """,
    "lost": "print('still training', flush=True); write('model.pt', b'whole before the loss'); time.sleep(100)",
    "cell": """
        lr = json.loads(os.environ['FACEJOB_PARAMS'])['lr']
        write('model.pt', b'weights at lr %d' % lr); write('metrics.json', b'{"accuracy": 0.%d25}' % lr)
    """,
    "prepare": "os.mkdir('faces'); write('faces/a.txt', b'face a'); write('labels.csv', b'a,1')",
    "consumer": "write('seen.txt', open('data/faces/a.txt', 'rb').read())",
    "held": """
        print('saving', flush=True); write('notes.txt', b'stored before the outage'); wait_for('held')
        write('model.pt', b'whole in the spool'); time.sleep(3)
        file = open('model.pt', 'wb'); file.write(b'torn'); file.flush(); os.kill(os.getpid(), 9)
    """,
}


def write_runs(user):
    ids, store, away = {}, ROOT / "store", ROOT / "away"

    def only_script(name):
        for path in user.project.iterdir():
            path.unlink()
        return user.script(JOBS[name], f"{name}.py").name

    def start(name, *flags):
        ids[name] = user.json("run", only_script(name), "--detach", *flags)["run_id"]

    def end(name, expect):
        user.tell(name)
        user("runs", "wait", ids[name], expect=expect)

    start("finished", "--output", "model.pt", "--gate", "accuracy>=0.9", "-p", "lr=0.5")
    user.stored("model.pt")
    end("finished", 0)

    start("failed")
    user.stored("model.pt")
    end("failed", 1)

    start("lost")
    user.stored("model.pt")
    until(lambda: any((store / "runs" / ids["lost"]).glob("logs/*")))
    user.clean_up()
    until(lambda: not user.processes())
    shutil.rmtree(user.home / "hosts" / ids["lost"])
    end("lost", 1)

    sweep = user.json("sweep", only_script("cell"), "--grid", "lr=1,2")
    ids |= {"sweep": sweep["sweep_id"], **{f"cell{run['params']['lr']}": run["run_id"] for run in sweep["runs"]}}

    # The outputs of a run in another store are uploaded to inputs/, as a folder is for a remote host.
    start("prepare", "--store", ROOT / "other-store")
    end("prepare", 0)
    start("consumer", "--input", f"data=run:{ids['prepare']}")
    end("consumer", 0)

    start("held", "--hold", "0")
    user.stored("notes.txt")
    store.rename(away)
    store.touch()
    end("held", 4)
    store.unlink()
    away.rename(store)
    return ids


def main(facejob, out):
    users.FACEJOB = facejob
    ROOT.mkdir()
    user = users.User(ROOT, FACEJOB_STORE=str(ROOT / "store"))
    try:
        (ROOT / "ids.json").write_text(json.dumps(write_runs(user)))
        kept = ["ids.json", "store", "other-store", "home/ledger", "home/hosts"]
        options = ["--format=posix", "--pax-option=delete=atime,delete=ctime", "--numeric-owner", "--sort=name"]
        subprocess.run(["tar", *options, "-czf", out, "-C", ROOT, *kept], check=True)
    finally:
        user.clean_up()
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(*sys.argv[1:])
