"""The job of every trial. It writes seeded files, and tells an outside journal what it has closed."""

import hashlib
import json
import os
import random
import sys
import time

params = json.loads(os.environ["FACEJOB_PARAMS"])
chance = random.Random(params["seed"])
journal = os.open(params["journal"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(event, path="", data=b""):
    os.write(journal, (json.dumps([event, path, hashlib.sha256(data).hexdigest(), os.getpid()]) + "\n").encode())


def write(path, size, *, atomic):
    data = chance.randbytes(size)
    note("opening", path, data)
    with open(".partial-x" if atomic else path, "wb") as file:
        file.write(data[: size // 2])
        file.flush()
        if size > 1000:
            time.sleep(chance.uniform(0, 0.1))
        file.write(data[size // 2 :])
    if atomic:
        os.replace(".partial-x", path)
    note("closed", path, data)


note("started")
atomic, size = chance.random() < 0.5, chance.choice([2000, 300_000, 300_000, 300_000, 9_000_000])
os.mkdir("samples")
for epoch in range(chance.randint(1, 3)):
    print("epoch", epoch)
    write("last.pt", size, atomic=atomic)
    for number in range(chance.choice([0, 2, 30])):
        write(f"samples/{epoch}-{number}", chance.randint(1, 900), atomic=False)
    time.sleep(chance.choice([0, 0.1, 0.3, 1.2]))
if params["ending"] != "forgets":
    write("model.pt", 50_000, atomic=atomic)
note("finished")
sys.exit(3 if params["ending"] == "fails" else 0)
