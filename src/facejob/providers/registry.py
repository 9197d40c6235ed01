"""From --on to a provider."""

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.base.settings import Settings
from facejob.base.text import nearest
from facejob.providers.protocol import Provider

KEYS = {"runpod": "RUNPOD_API_KEY", "vast": "VAST_API_KEY", "hf": "HF_TOKEN"}
"""The providers that rent hosts, and the key that each needs."""
PULL_IMAGES = (*KEYS, "kubernetes")
"""The providers whose hosts we can't reach: they pull their image, and talk only to the store."""
_NAMES = ["local", "docker", "ssh://USER@HOST", *PULL_IMAGES]


def check_name(name: str) -> str:
    if not name.startswith("ssh://") and name not in _NAMES:
        raise FacejobError(f"there is no provider {name}. {nearest(name, _NAMES)}")
    return name.rstrip("/")


def key_of(name: str) -> str | None:
    key = find_secret(KEYS[name])
    if name == "hf" and not key:
        from huggingface_hub import get_token

        return get_token()
    return key


def configured() -> list[str]:
    return [name for name in KEYS if key_of(name)]


def open_provider(name: str, settings: Settings) -> Provider:
    if check_name(name) == "local":
        from facejob.providers.local.provider import LocalProvider

        return LocalProvider(settings)
    if name == "docker":
        from facejob.providers.docker.provider import DockerProvider

        return DockerProvider(settings)
    if name.startswith("ssh://"):
        from facejob.providers.ssh import SshProvider

        return SshProvider(name, settings)
    if name == "kubernetes":
        from facejob.providers.kubernetes.provider import KubernetesProvider

        return KubernetesProvider(settings)
    if not (key := key_of(name)):
        raise FacejobError(f"{name} is not set up. Set {KEYS[name]}, or run `facejob setup`.")
    if name == "runpod":
        from facejob.providers.runpod import RunPodProvider

        return RunPodProvider(settings.runpod_url, key)
    if name == "vast":
        from facejob.providers.vast import VastProvider

        return VastProvider(settings.vast_url, key)
    from facejob.providers.hf import HfJobsProvider

    return HfJobsProvider(key)
