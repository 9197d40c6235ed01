"""Package indexes and git servers on loopback, with made-up packages that say where they came from."""

import base64
import subprocess
import threading
import zipfile
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.rigs.processes import program

# uv has this back end built in, so it needs no index.
UV_BUILD = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.org", "protocol.file.allow=always"]
    command = [program("git"), *(word for setting in settings for word in ("-c", setting)), *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL).strip()


def commit(folder):
    git(folder, "init", "-q"), git(folder, "add", "--force", "."), git(folder, "commit", "-qm", "Start")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        given = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        if self.server.password and not given.endswith(f":{self.server.password}"):
            return self.send_error(401)
        return super().do_GET()

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.send_error(403)

    def log_message(self, *_):
        pass


class Packages(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._count = folder, 0
        self.tunnels = []
        """The hosts that any server was asked for as an HTTPS proxy. It refuses them all."""

    def serve(self, files, password=None):
        """Also returns its folder."""
        self._count += 1
        root = write(self._folder / f"served{self._count}", {"empty": "", **files})
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root))
        server.password, server.tunnels = password, self.tunnels
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.server_close), self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", root

    def index(self, label, *releases, password=None):
        """A release is `NAME VERSION REQUIREMENT...`. Its module's ORIGIN is `LABEL VERSION`."""
        url, root = self.serve({}, password)
        for name, version, *needs in map(str.split, releases):
            (root / name).mkdir(exist_ok=True)
            with zipfile.ZipFile(root / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in needs)]
                wheel.writestr(f"{name}.py", f"ORIGIN = '{label} {version}'")
                wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *about]))
                wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
                wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
        return url

    def repository(self, files):
        url, root = self.serve(files)
        commit(root)
        git(root, "update-server-info")
        return f"{url}/.git"
