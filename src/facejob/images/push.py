"""Pushing images, and never putting code where anyone can pull it."""

import re
from collections.abc import Callable

import httpx
from docker.auth import resolve_repository_name

from docker import APIClient
from facejob.base.errors import FacejobError
from facejob.images.build import Image
from facejob.images.engine import read_stream, translating
from facejob.store.tar import TAR_END

_PROBE_TAG = "facejob-visibility"
_MANIFESTS = "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"


def push(engine: APIClient, image: Image, repository: str, show: Callable[[str], None]) -> str:
    """Returns the reference by digest."""
    tag, doing = image.tag.removeprefix("facejob/").replace(":", "-"), f"push to {repository}"
    show(f"pushing to {repository}")
    with translating(doing):
        engine.tag(image.id, repository, tag)
        events = engine.push(repository, tag, stream=True, decode=True)
        digests = [
            extra["Digest"]
            for extra in read_stream(events, doing, lambda text: show(f"pushing\t{text}"))
            if "Digest" in extra
        ]
        digest = digests[-1] if digests else engine.inspect_distribution(f"{repository}:{tag}")["Descriptor"]["digest"]
    return f"{repository}@{digest}"


def is_loopback(repository: str) -> bool:
    return re.match(r"(localhost|127\.[0-9.]+)[:/]", repository) is not None


def anyone_can_pull(engine: APIClient, repository: str) -> bool:
    """A repository that doesn't exist yet may be created public, so an empty image goes first."""
    with translating("make an empty image"):
        engine.import_image_from_data(TAR_END, "facejob/empty", _PROBE_TAG)
        empty = Image(_PROBE_TAG, engine.inspect_image(f"facejob/empty:{_PROBE_TAG}")["Id"])
        try:
            push(engine, empty, repository, lambda _: None)
        finally:
            engine.remove_image(empty.id, force=True)
    server, name = resolve_repository_name(repository)
    scheme = "http" if is_loopback(repository) else "https"
    server = "registry-1.docker.io" if server == "docker.io" else server
    url, headers = f"{scheme}://{server}/v2/{name}/manifests/{_PROBE_TAG}", {"Accept": _MANIFESTS}
    try:
        reply = httpx.head(url, headers=headers, timeout=30)
        challenge = reply.headers.get("WWW-Authenticate", "")
        if reply.status_code == 401 and challenge.startswith("Bearer"):
            terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
            reply = httpx.get(terms.pop("realm"), params=terms | {"scope": f"repository:{name}:pull"}, timeout=30)
            if reply.is_success:
                token = reply.json().get("token") or reply.json().get("access_token")
                reply = httpx.head(url, headers=headers | {"Authorization": f"Bearer {token}"}, timeout=30)
    except (httpx.HTTPError, KeyError, ValueError) as error:
        raise FacejobError(f"can't tell whether {repository} is private ({error}).") from None
    return reply.status_code not in (401, 403, 404)
