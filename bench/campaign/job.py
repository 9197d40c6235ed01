"""The job of every trial. It saves seeded files in one of several styles, and tells an outside journal."""

import hashlib
import io
import json
import os
import random
import sys
import time
import zipfile

params = json.loads(os.environ["FACEJOB_PARAMS"])
chance = random.Random(params["seed"])
journal = os.open(params["journal"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
by_rename, keep, variant = chance.random() < 0.35, chance.choice([1, 1, 2]), chance.random() < 0.5
kept, open_files = [], {}
slept = 0  # The job's clock, so that a seed does the same on a busy machine.


def note(event, **facts):
    os.write(journal, (json.dumps({"event": event, "at": time.time(), **facts}) + "\n").encode())


def append(path, text, times=1, *, stays_open=True):
    note("appending", path=path, text=text, times=times)
    file = open_files.pop(path, None) or os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, text.encode() * times)
    if stays_open:
        open_files[path] = file
    else:
        os.close(file)
    note("appended", path=path)


def work(seconds):
    global slept
    while seconds > 0:
        time.sleep(pause := min(seconds, 0.15))
        slept, seconds = slept + pause, seconds - pause
        append("train.log", f"{slept:.2f} loss {chance.random()}\n")


def tensors(size):
    data = chance.randbytes(size)
    if params["files"] == "raw":
        return data
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data/0"), data)
    return buffer.getvalue()


def write(path, data, *, rename=False):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    note("opening", path=path, digest=hashlib.sha256(data).hexdigest())
    with open(path + ".tmp" * rename, "wb") as file:
        if not rename:
            note("appeared", path=path)
        file.write(data[: len(data) // 2])
        file.flush()
        if len(data) > 1000:
            work(chance.uniform(0, 0.1))
        last_write = time.time()
        file.write(data[len(data) // 2 :])
    if rename:
        os.replace(path + ".tmp", path)
        note("appeared", path=path)
    note("closed", path=path, last_write=last_write)


def save(step, names, folder="", *, marker=None, known_library=False):
    paths = [folder + name for name in [*names, *filter(None, [marker])]]
    note("saving", step=step, paths=paths, folder=folder, known_library=known_library)
    # Nothing shows that a first save is unfinished, unless its library is known.
    gaps = [0, 0.05, 0.2, 0.3] if step == 1 and not known_library else [0, 0.1, 0.3, 0.7, 1.3]
    gap, before = chance.choice(gaps), chance.randrange(1, max(2, len(paths)))
    for number, path in enumerate(paths):
        work(gap if number == before else 0)
        if number == len(names):
            write(path, f"step {step}\n".encode(), rename=by_rename or known_library)
        else:
            write(path, tensors(params["size"] // len(names)), rename=by_rename)
    kept.append((folder, paths))


def delete_all_but(count):
    while len(kept) > count:
        folder, paths = kept.pop(0)
        for path in paths:
            note("deleting", path=path)
            os.remove(path)
            note("deleted", path=path)
        if folder:
            os.rmdir(folder)


def delete_last(step):
    save(step, ["weights.pt", "optimizer.pt", "rng.pt"], f"out/step-{step}/")
    delete_all_but(keep)


def delete_first(step):
    delete_all_but(keep - 1)
    work(chance.choice([0, 0, 0.3]))
    save(step, ["weights.pt", "optimizer.pt", "rng.pt"], f"out/step-{step}/")


def pairs(step):
    save(step, ["weights.pt", "optimizer.pt"])


def shards(step):
    name, marker = ("__{}_0.distcp", ".metadata") if variant else ("shard-{}.pt", "DONE")
    save(step, [name.format(rank) for rank in range(3)], f"out/step-{step}/", marker=marker, known_library=variant)
    delete_all_but(keep)


def pointer(step):
    save(step, ["weights.pt", "optimizer.pt"], f"out/step-{step}/")
    work(chance.choice([0, 0.1, 0.3]))
    note("pointing", path="out/latest", step=step)
    write("out/latest", f"step-{step}".encode(), rename=by_rename)
    delete_all_but(keep)


def best_only(step):
    if step == 1 or chance.random() < 0.7:
        save(step, [f"best-{step}.pt" if variant else "best.pt"])
        if variant:
            delete_all_but(1)


def append_only(step):
    for _ in range(3):
        row = json.dumps({"step": step, "score": chance.random()}) + "\n"
        append("results.jsonl", row, params["size"] // 3 // len(row), stays_open=variant)
        work(0.1)


note("started", pid=os.getpid())
style, length, step = globals()[params["style"].replace("-", "_")], chance.uniform(1.8, 2.8), 0
while slept < length or step < 2:
    step += 1
    print("step", step)
    style(step)
    pause = chance.choice([0.2, 0.2, 0.6, 1.2])
    work(before_samples := chance.choice([0, pause / 2, pause]))
    for number in range(chance.choice([0, 2, 2, 30])):
        write(f"samples/{step}-{number}.png", chance.randbytes(chance.randint(1, 900)))
    work(pause - before_samples)
if params["ending"] != "forgets":
    write("model.pt", tensors(50_000), rename=by_rename)
note("finished")
sys.exit(3 if params["ending"] == "fails" else 0)
