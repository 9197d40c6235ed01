"""What `shell` and `forward` must do on every provider that has a way in."""

import json
import os
import pty
import socket
import urllib.request

from tests.rigs.processes import free_port, until

_SECRET = "it's $HOME\n`and` more"


def check_shell_and_forward(user, *flags):
    """`flags` choose the provider. The job's port may be on this machine's network, or on another."""
    port = free_port()
    user.env["PASSWORD"] = _SECRET
    user.script(f"""
        import http.server, threading
        write('note.txt', b'inside'); write('large.bin', bytes(range(256)) * 8192)
        server = http.server.ThreadingHTTPServer(('127.0.0.1', {port}), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print('serving')
        while not os.path.exists('done'):
            time.sleep(0.05)
    """)
    run = user.json("run", "train.py", *flags, "--secret", "PASSWORD", "--timeout", "5m", "--detach")["run_id"]
    del user.env["PASSWORD"]
    until(lambda: "serving" in user("logs", run).stdout, pause=0.5)

    show = "import json, os, sys; print(json.dumps([dict(os.environ), sys.stdin.read(), sys.argv[1:]])); sys.exit(42)"
    env, stdin, argv = json.loads(
        user("shell", run, "--", "python", "-c", show, "a b", "$x", stdin="in", expect=42).stdout
    )
    assert (env["PASSWORD"], env["FACEJOB_RUN_ID"], stdin, argv) == (_SECRET, run, "in", ["a b", "$x"])
    assert not [name for name in env if name.startswith(("FACEJOB_LAUNCH", "FACEJOB_SSH")) or "API_KEY" in name]
    assert "inside-terminal" in _in_a_terminal(user, run, b"[ -t 0 ] && echo $(cat note.txt)-terminal; exit 7\n", 7)

    forward = user.start("forward", run, f"0:{port}", f"0:{free_port()}", "--json")
    served, unserved = (pair["local"] for pair in json.loads(forward.stdout.readline())["ports"])
    with urllib.request.urlopen(f"http://127.0.0.1:{served}/large.bin", timeout=60) as reply:
        assert reply.read() == bytes(range(256)) * 8192
    with socket.create_connection(("127.0.0.1", unserved), 60) as connection:
        assert connection.recv(1) == b""

    user("shell", run, "--", "touch", "done", expect=None)
    receipt = user.json("runs", "wait", run)
    assert [file["path"] for file in receipt["artifacts"]] == ["done", "large.bin", "note.txt"]
    assert "nothing answers" in user.finish(forward).stderr
    assert "has ended" in user.error("shell", run)
    return run


def check_shell_after_a_failure(user, *flags):
    """The kept host has the job's folder and variables until the next run takes it."""
    user.script("write('note.txt', b'inside'); sys.exit(3)")
    failed = user.json("run", "train.py", *flags, "--keep", "10m", "--env", "MODE=first", expect=1)["run_id"]
    assert user("shell", failed, "--", "sh", "-c", "echo $(cat note.txt) $MODE").stdout == "inside first\n"
    user.script("")
    user("run", "train.py", *flags)
    assert "no longer on its host" in user("shell", failed, "--", "true", expect=125).stderr


def _in_a_terminal(user, run, typed, expect):
    ours, theirs = pty.openpty()
    process = user.start("shell", run, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    try:
        while data := os.read(ours, 4096):
            if (prompt := f"[{run}]".encode()) not in shown and prompt in shown + data:
                os.write(ours, typed)
            shown += data
    except OSError:
        pass
    os.close(ours)
    assert process.wait() == expect, shown
    return shown.decode()
