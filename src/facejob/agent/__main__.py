"""The agent's entry point. The launch comes in the environment, or on stdin with `--stdin STORE_SCHEME`."""

import ctypes
import gc
import os
import platform
import signal
import sys
import traceback
from pkgutil import resolve_name

from facejob.base.startup import skip_pydantic_plugins

_M_ARENA_MAX = -8
_PR_SET_PDEATHSIG = 1


def main() -> int:
    gc.disable()
    skip_pydantic_plugins()
    if platform.libc_ver()[0] == "glibc":  # Each thread's own arena would keep the parts that it has sent.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    from facejob.agent.lifecycle import Agent
    from facejob.agent.nodes.variables import own_rank
    from facejob.agent.shell.listener import listen_for_ssh
    from facejob.providers.host_folder import AGENT_LOG
    from facejob.records.launch import Launch
    from facejob.records.manifest import Manifest
    from facejob.records.progress import Ending, Heartbeat, Result
    from facejob.store.registry import STORES

    if sys.argv[1:2] == ["--stdin"]:
        # The client starts us early, so that we both import at the same time.
        if (kind := STORES.built_in.get(sys.argv[2])) and kind.warm_up:
            resolve_name(kind.warm_up)()
        for model in Launch, Heartbeat, Ending, Manifest, Result:
            model.model_rebuild()
        if not (text := sys.stdin.read()):
            return 0
        launch = Launch.decode(text)
        os.dup2(os.open(f"{launch.folder}/{AGENT_LOG}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
    else:
        launch = Launch.pop_from(os.environ)
    gc.freeze()
    gc.enable()
    if rank := own_rank(launch):
        from facejob.agent.nodes.follower import Follower

        return Follower(launch, rank, in_container="--in-container" in sys.argv).live()
    listen_for_ssh(launch.folder)
    if launch.shared and "--stdin" not in sys.argv:
        from facejob.agent.lease.keeper import Keeper

        return Keeper(launch, in_container="--in-container" in sys.argv).live()
    if launch.shared:  # A restarted keeper must not find its agent still at work.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    agent = Agent(launch, in_container="--in-container" in sys.argv)
    if "--stdin" in sys.argv:  # Tells the client that we hold the folder.
        os.dup2(2, 1)
    return agent.live()


if __name__ == "__main__":
    code = 1
    try:
        code = main()
    except BaseException:
        traceback.print_exc()
    os._exit(code)  # Threads may still be waiting for a store that will never answer.
