"""A client on another system, as far as Linux can imitate one.

facejob's own modules see that system's `sys.platform`, and miss the modules and functions that it lacks. Its paths,
its file locking and other packages' behaviour there are not imitated.
"""

_LACKS = {
    "darwin": {
        "modules": "inotify_simple",
        "os": "copy_file_range fdatasync getxattr memfd_create O_PATH O_TMPFILE pipe2 posix_fadvise posix_fallocate "
        "sched_getaffinity waitid",
        "signal": "",
    },
    "win32": {
        "modules": "fcntl grp inotify_simple pty pwd resource termios tty",
        "os": "copy_file_range fchmod fdatasync fork getgid getpgid getuid killpg memfd_create mkfifo O_DIRECTORY "
        "O_NOFOLLOW O_NONBLOCK posix_fadvise posix_fallocate pread preadv pwrite sched_getaffinity setsid statvfs "
        "sync sysconf uname",
        "signal": "alarm setitimer SIGALRM SIGHUP SIGKILL SIGPIPE SIGUSR1 SIGWINCH",
    },
}
_SITECUSTOMIZE = """\
import builtins, fcntl, sys, types
platform, lacks, real_import = {platform!r}, {lacks!r}, builtins.__import__

class Partial:
    def __init__(self, module):
        vars(self)["module"] = module
    def __getattr__(self, name):
        if name in lacks.get(self.module.__name__, "").split():
            raise AttributeError(f"{{platform}} has no {{name}}")
        return platform if (self.module, name) == (sys, "platform") else getattr(self.module, name)
    def __setattr__(self, name, value):
        setattr(self.module, name, value)

def imitating(name, globals=None, locals=None, fromlist=(), level=0):
    if not str((globals or {{}}).get("__name__")).startswith("facejob"):
        return real_import(name, globals, locals, fromlist, level)
    if name in lacks["modules"].split():
        raise ModuleNotFoundError(f"{{platform}} has no {{name}}")
    if name == "msvcrt":
        return types.SimpleNamespace(LK_NBLCK=fcntl.LOCK_EX | fcntl.LOCK_NB, locking=lambda *a: fcntl.flock(*a[:2]))
    module = real_import(name, globals, locals, fromlist, level)
    return Partial(module) if name in ("os", "signal", "sys") else module

builtins.__import__ = imitating
"""


def imitate(user, platform):
    folder = user.folder / platform
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(platform=platform, lacks=_LACKS[platform]))
    user.env["PYTHONPATH"] = str(folder)
