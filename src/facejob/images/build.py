"""Building images. Each layer's tag is a hash of all that is in it, so nothing is built twice."""

import hashlib
import json
import os
import re
import tarfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from docker import APIClient
from facejob.base.errors import FacejobError
from facejob.images import installer, recipe
from facejob.images.buildkit import build_with_buildkit, needs_buildkit
from facejob.images.bundle import Bundle
from facejob.images.engine import proxy_variables, read_stream, run_and_commit, translating
from facejob.images.installer import CODE_VARIABLE, FROM_SOURCE
from facejob.images.recipe import PREFIX, Variables, digest_of
from facejob.records.spec import Environment
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError
from facejob.store.tar import TAR_END, tar_header, tar_padding

_CA_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO")
_INSTALLING = f"{PREFIX}/installing"
_AGENT_IMPORTS = (
    "import compileall, facejob, inotify_simple; from facejob.store.backends import hub, s3;"
    "compileall.compile_dir(facejob.__path__[0], quiet=1)"
)


class Image(NamedTuple):
    tag: str
    id: str


@dataclass
class Builder:
    engine: APIClient
    network: str | None
    show: Callable[[str], None]
    platform: str | None = None
    """Of the host, if it may differ from the engine's."""
    built: list[str] = field(default_factory=list)
    """The layers that were not there yet."""

    def runtime(self, environment: Environment, code: Bundle, variables: Variables, *, gpu: bool) -> Image:
        """Base, the agent's packages, the job's, and the agent: all but the code."""
        own_base = environment.dockerfile
        image = self._own_base(own_base, code, variables) if own_base else self._base(environment)
        settings = "NVIDIA_DRIVER_CAPABILITIES=compute,utility PIP_ROOT_USER_ACTION=ignore"
        files = {"packages.sh": recipe.agent_packages_script().encode()}
        if authority := os.environ.get("SSL_CERT_FILE"):
            settings += "".join(f" {name}={PREFIX}/ca.pem" for name in _CA_VARIABLES)
            files["ca.pem"] = Path(authority).read_bytes()
        # One COPY: Docker's legacy builder fails on a second if the first changed nothing.
        steps = f"USER root\nENV {settings}\nCOPY {' '.join(files)} {PREFIX}/\nRUN sh {PREFIX}/packages.sh"
        image = self._layer("agent-packages", image, steps, files)
        if script := recipe.install_script(environment, gpu=gpu, run_with="python3 -B -m installer"):
            image = self._dependencies(image, environment, script, code, variables)
        # With no launch the agent exits, and leaves bytecode that a user other than root could not write later.
        python = f"{recipe.AGENT_COMMAND[0]} -I"
        warm = f"{python} -c '{_AGENT_IMPORTS}' && {python} -m facejob.agent --stdin s3 </dev/null"
        script = f"ZIP={PREFIX}/agent.zip\n{recipe.agent_source_script()}{warm}\n"
        files = {"agent.zip": recipe.agent_zip(), "agent.sh": script.encode()}
        return self._layer("agent", image, f"COPY agent.* {PREFIX}/\nRUN sh -e {PREFIX}/agent.sh", files)

    def _dependencies(
        self, parent: Image, environment: Environment, script: str, code: Bundle, variables: Variables
    ) -> Image:
        """Made by a container and not by a build, so that neither the code nor a secret is in any layer."""
        shared, own = recipe.environment_keys(environment, variables, digest_of(parent.id, script))
        repository = "facejob/dependencies"
        if image := self._existing(f"{repository}:{shared}") or self._existing(f"{repository}:{own}"):
            return image
        given = {**proxy_variables(self.engine), "UV_COMPILE_BYTECODE": "1", **variables.plain, **variables.secret}
        given[CODE_VARIABLE] = f"{_INSTALLING}/code.tar"
        script = f"cd {_INSTALLING}\n{recipe.exports(given)}{script}cd /\nrm -r {_INSTALLING}\n"
        files = {f"installer/{path.name}": path.read_bytes() for path in Path(installer.__path__[0]).glob("*.py")}
        files |= {"run.sh": script.encode(), "code.tar": code.path.read_bytes() if environment.files_digest else b""}
        doing = "building the dependencies layer"
        self.show(doing)
        with translating("build the dependencies layer"):
            made, said = run_and_commit(
                self.engine,
                parent.id,
                _tar({f"{_INSTALLING[1:]}/{name}": data for name, data in files.items()}),
                f"{_INSTALLING}/run.sh",
                self.network,
                lambda line: self.show(f"{doing}\t{variables.masked(line)}"),
            )
            if not made:
                raise FacejobError(recipe.unmet(variables.masked(said)))
            key = own if FROM_SOURCE in said else shared
            self.engine.tag(made, repository, key)
        self.built.append("dependencies")
        return Image(f"{repository}:{key}", made)

    def with_code(self, runtime: Image, job: str, code: Bundle) -> Image:
        name = re.sub(r"[^a-z0-9]+", "-", job.lower()).strip("-")[-60:].strip("-") or "job"
        tag = f"facejob/{name}:{digest_of(runtime.id, code.sha256)}"
        if image := self._existing(tag):
            return image
        archive = code.path.read_bytes()
        with suppress(ServiceError), translating("load the code layer"):
            self._load_layer(runtime, tag, {recipe.CODE_IN_IMAGE.lstrip("/"): archive})
        return self._layer("code", runtime, f"COPY code.tar {recipe.CODE_IN_IMAGE}", {"code.tar": archive}, tag)

    def _load_layer(self, parent: Image, tag: str, files: Mapping[str, bytes]) -> None:
        """A build compares whole file systems, which takes seconds. Loading needs only the new layer.

        Only Docker's classic image store takes an archive that leaves out the layers that it has.
        """
        known = self.engine.inspect_image(parent.id)
        if not (known.get("GraphDriver") or {}).get("Data"):
            return
        layer = _tar(files)
        layers = [*known["RootFS"]["Layers"], f"sha256:{hashlib.sha256(layer).hexdigest()}"]
        config = {"architecture": known["Architecture"], "os": known["Os"], "config": known["Config"]}
        config |= {"created": known["Created"], "rootfs": {"type": "layers", "diff_ids": layers}}
        manifest = {"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"] * len(layers)}
        records = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps([manifest]).encode()}
        self.show("building the code layer")
        read_stream(
            self.engine.load_image(_tar({**records, "layer.tar": layer})), "load the code layer", lambda _: None
        )
        self.built.append("code")

    def _base(self, environment: Environment) -> Image:
        tag = environment.base_image or recipe.DEFAULT_BASE
        if image := self._existing(tag):
            return image
        doing = f"pull the base image {tag}"
        self.show(f"pulling {tag}")
        try:
            with translating(doing):
                read_stream(self.engine.pull(tag, stream=True, decode=True, platform=self.platform), doing, self.show)
        except ServiceError as error:
            raise ServiceError(f"{error}\nSet FACEJOB_BASE_IMAGE to an image with python3 and pip.") from None
        if image := self._existing(tag):
            return image
        raise ServiceError(f"{tag} has no build for {self.platform}. Set FACEJOB_BASE_IMAGE to one that has.")

    def _own_base(self, dockerfile: str, code: Bundle, variables: Variables) -> Image:
        """Docker's own cache decides which of its steps an edit repeats."""
        identity = digest_of(code.sha256, dockerfile, str(self.platform), json.dumps(variables.plain, sort_keys=True))
        if image := self._existing(tag := f"facejob/dockerfile:{identity}"):
            return image
        with tarfile.open(code.path) as tar:
            text = (tar.extractfile(dockerfile) or BytesIO()).read().decode(errors="replace")
        arguments = {
            name: value for name, value in variables.plain.items() if re.search(rf"(?i:ARG).*\b{name}\b", text)
        }
        if not needs_buildkit(text):
            with code.path.open("rb") as context:
                return self._build("Dockerfile", tag, context, dockerfile, arguments)
        options = [f"--tag={tag}", f"--file={dockerfile}", *(f"--build-arg={k}={v}" for k, v in arguments.items())]
        options += [f"--{name}={value}" for name in ("network", "platform") if (value := getattr(self, name))]
        self.show(doing := "building the Dockerfile layer")
        build_with_buildkit(self.engine, code.path, options, variables, lambda line: self.show(f"{doing}\t{line}"))
        self.built.append("Dockerfile")
        with translating(f"inspect {tag}"):
            return Image(tag, self.engine.inspect_image(tag)["Id"])

    def _layer(self, name: str, parent: Image, steps: str, files: Mapping[str, bytes], tag: str = "") -> Image:
        tag = tag or f"facejob/{name}:{digest_of(parent.id, steps, *files.values())}"
        if image := self._existing(tag):
            return image
        members = {"Dockerfile": f"FROM {parent.tag}\n{steps}\n".encode(), **files}
        return self._build(name, tag, BytesIO(_tar(members)), None)

    def _build(
        self, name: str, tag: str, context: IO[bytes], dockerfile: str | None, arguments: Mapping[str, str] = {}
    ) -> Image:
        doing = f"build the {name} layer"
        self.show(f"building the {name} layer")
        with translating(doing):
            events = self.engine.build(
                fileobj=context,
                custom_context=True,
                dockerfile=dockerfile,
                buildargs=dict(arguments),
                tag=tag,
                rm=True,
                forcerm=True,
                decode=True,
                network_mode=self.network,
                platform=self.platform,
                use_config_proxy=True,
            )
            read_stream(events, doing, lambda text: self.show(f"building the {name} layer\t{text}"))
            self.built.append(name)
            return Image(tag, self.engine.inspect_image(tag)["Id"])

    def _existing(self, tag: str) -> Image | None:
        with suppress(NotFound), translating(f"inspect {tag}"):
            found = self.engine.inspect_image(tag)
            if self.platform in (None, f"{found['Os']}/{found['Architecture']}"):
                return Image(tag, found["Id"])
        return None


def _tar(files: Mapping[str, bytes]) -> bytes:
    return (
        b"".join(tar_header(name, len(data)) + data + tar_padding(len(data)) for name, data in files.items()) + TAR_END
    )
