"""Several containers that share the run's folder."""

import json

import pytest

from tests.rigs import engine as engines
from tests.rigs.processes import until

MEET = """
    import socket
    rank, place = int(os.environ["FACEJOB_NODE_RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if rank == 0:
        socket.create_server(("", place[1])).accept()
    while rank and socket.socket().connect_ex(place):
        time.sleep(0.05)
"""


@pytest.fixture
def trier(user, engine):
    user.env |= engines.ENV | {"FACEJOB_ON": "docker"}
    return user


def test_the_nodes_meet_and_make_one_run(trier, engine):
    del trier.env["FACEJOB_DOCKER_NETWORK"]
    trier.env["TOKEN"] = "hush-hush"
    trier.write("data/x", "input")
    trier.script(f"""{MEET}
    print("I am", rank, "of", os.environ["PET_NNODES"], "with", os.environ["TOKEN"])
    time.sleep(rank)
    write(f"shard{{rank}}.bin", open("data/x", "rb").read() + os.environ["TOKEN"].encode())
    """)
    receipt = trier.json("run", "train.py", "--nodes", 2, "--input", "data=data", "--secret", "TOKEN")
    assert trier.files() == dict.fromkeys(["shard0.bin", "shard1.bin"], b"inputhush-hush")
    assert sorted(trier("logs", "last").stdout.splitlines()) == [
        "I am 0 of 2 with ***",
        "[node 1] I am 1 of 2 with ***",
    ]
    assert receipt["teardown"] == "confirmed" and not engines.containers_of(engine, receipt["run_id"])


def test_when_one_node_fails_the_others_save_and_stop(trier):
    trier.script(f"""
    signal.signal(15, lambda *_: (write("last.pt", b"saved"), sys.exit(1))){MEET}
    if rank:
        raise KeyError("label")
    time.sleep(200)
    """)
    receipt = trier.json("run", "train.py", "--nodes", 2, expect=1)
    assert receipt["reason"] == "on node 1, the job exited 1: KeyError: 'label'"
    assert trier.files() == {"last.pt": b"saved"}


def test_a_save_that_a_lost_node_was_writing_is_not_resumed_from(trier, engine):
    trier.script(f"""{MEET}
    if os.environ.get("FACEJOB_RESUMED"):
        print("found", sorted(os.listdir("ckpt"))); sys.exit()
    for step in 1, 2:
        os.makedirs(f"ckpt/step{{step}}", exist_ok=True)
        with open(f"ckpt/step{{step}}/rank{{rank}}.bin", "wb", buffering=0) as file:
            file.write(b"w" * 100)
            if (rank, step) == (1, 2):
                time.sleep(2); print("midway"); time.sleep(200)
        time.sleep(3)
    time.sleep(200)
    """)
    process = trier.start("run", "train.py", "--nodes", 2, "--retries", 1, "--json")
    assert any(b"midway" in line for line in iter(process.stderr.readline, b""))
    run_id = trier.json("runs", "show", "last")["run_id"]
    engine.containers.get(f"facejob-{run_id}-1").kill()
    done = trier.finish(process)
    assert "node 1 was lost" in done.stderr and done.stderr.count("found ['step1']") == 2
    assert json.loads(done.stdout)["earlier_tries"] == [run_id]
    until(lambda: not engines.containers_of(engine, run_id))
