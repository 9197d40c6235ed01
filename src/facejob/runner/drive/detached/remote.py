"""`--driver ssh://`: an order is planned and confirmed here, and carried out on a machine that stays on."""

import base64
import io
import math
import os
import time
import zipfile
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import Field

import facejob
from facejob.base.errors import Exit, FacejobError
from facejob.base.secrets import find_secret
from facejob.base.threads import in_background
from facejob.base.units import duration
from facejob.images.recipe import digest_of
from facejob.providers.registry import key_of, key_variable, traits_of
from facejob.records.base import Record
from facejob.records.ids import next_run_id
from facejob.records.launch import Credentials
from facejob.records.order import Order
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.drive.detached.background import ENTRY_POINT, settings_as_text
from facejob.runner.drive.follow import watch
from facejob.runner.drive.orders import Progress
from facejob.runner.hosts.provisioning.runtime import PULL_TOKEN, PULL_USER
from facejob.runner.plan.plan import Plan
from facejob.runner.runs.lookup import open_run
from facejob.store.backends.s3_credentials import HOST_KEY_ID, HOST_SECRET
from facejob.store.backends.ssh import SshHost
from facejob.store.registry import HOST_HF_TOKEN, STORES, scheme_of, store_kind
from facejob.store.retry import RetryBudget, ServiceError

_FOR_HOSTS = (HOST_KEY_ID, HOST_SECRET, HOST_HF_TOKEN, PULL_USER, PULL_TOKEN)
_PLAIN_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION", "HF_ENDPOINT")
_SWITCHES = ("AWS_EC2_METADATA_DISABLED", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET")
_ROOT = 'umask 077; root="${FACEJOB_HOME:-$HOME/.local/share/facejob}/drivers"\n'
_INSTALL = """
set -e; code="$root/code-$1"; python="$root/python-$2"; shift 2
mkdir -p "$root"; work="$(mktemp -d "$root/new-XXXXXX")"; trap 'rm -rf "$work"' EXIT; cat > "$work/facejob.zip"
command -v python3 >/dev/null || { echo "it has no python3." >&2; exit 1; }
if [ ! -e "$python/ready" ]; then
    PATH="$PATH:$HOME/.local/bin:$work/tools/bin"
    command -v uv || python3 -m pip install -q -t "$work/tools" uv ||
        { rm -rf "$work/tools"; python3 -m venv "$work/tools" && "$work/tools/bin/pip" install -q uv; }
    uv venv -q --clear --python '>=3.11' "$python" && uv pip install -q --python "$python/bin/python" "$@"
    touch "$python/ready"
fi
[ -d "$code" ] || { python3 -m zipfile -e "$work/facejob.zip" "$work/code" && mv "$work/code" "$code"; }
"""
_CALL = f'cd "$root" && PYTHONPATH="$root/code-$1" exec "$root/python-$2/bin/python" -P -m {ENTRY_POINT} "$3" "$4"'


class Handover(Record):
    """It travels on ssh's stdin, and is never stored."""

    order: Order
    settings: str
    variables: dict[str, str] = Field(repr=False)
    code: str = Field(repr=False)


class Answer(Record):
    runs: list[Receipt | None]
    problems: list[tuple[str, int]]
    notes: list[str]

    @classmethod
    def of(cls, progress: Progress, notes: list[str] | None = None) -> Self:
        problems = [(str(problem), int(problem.exit_code)) for problem in progress.problems]
        return cls(runs=progress.runs, problems=problems, notes=notes or [])

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


class RemoteDriver:
    def __init__(self, client: Client, plan: Plan, url: str) -> None:
        """It checks the plan, says which keys would go there, and sends nothing yet."""
        if scheme_of(url) != "ssh":
            raise FacejobError(f"--driver is {url}. Give a machine of your own, as ssh://USER@HOST.")
        self._client, self._host, self._versions = client, SshHost(url), ("", "")
        spec = plan.spec
        if traits_of(spec.provider).shares_our_disk:
            raise FacejobError(f"--on {spec.provider} runs on this machine, so its driver does too. Use --detach.")
        if any(url and store_kind(url).on_this_machine for url in (spec.store, spec.fallback_store)):
            raise FacejobError(f"{self._host.url} can't reach a folder on this machine. Give a bucket with --store.")

    def disclose(self, plan: Plan) -> None:
        """Before the user agrees."""
        self._keys = _keys_for(self._client, plan)
        self._client.reporter.note(
            f"the driver runs on {self._host.url}, and these keys go there, in its memory only: "
            f"{', '.join(sorted(self._keys)) or 'none'}."
        )

    def hand_over(self, order: Order, *, detach: bool) -> Progress:
        client, reporter = self._client, self._client.reporter
        self._install(order)
        assert order.code
        settings = {name: os.environ[name] for name in (*_PLAIN_SETTINGS, *_SWITCHES) if name in os.environ}
        spec = order.spec.model_copy(
            update={name: client.store(url).portable_url() for name, url in _stores_of(order.spec).items()}
        )
        handover = Handover(
            order=order.model_copy(update={"spec": spec}),
            settings=settings_as_text(replace(client.settings, store=spec.store, fallback_store=spec.fallback_store)),
            variables=settings | self._keys,
            code=base64.b64encode(Path(order.code).read_bytes()).decode(),
        )
        reporter.step(f"starting on {self._host.url}")
        progress = self._progress(self._call("receive", order, handover.to_bytes()))
        if progress.problems and not any(progress.runs):
            raise progress.problems[0]
        reporter.note(f"{self._host.url} has the order, and goes on without this machine.")
        return progress if detach else self._follow(order)

    def _install(self, order: Order) -> None:
        archive, pins = _package(), _requirements(order.providers)
        self._versions = digest_of(archive), digest_of(*pins)
        self._client.reporter.step(f"setting up the driver on {self._host.url}")
        b"".join(self._host.run(_ROOT + _INSTALL, *self._versions, *pins, stdin=[archive]))

    def _call(self, verb: str, order: Order, data: bytes = b"") -> bytes:
        return b"".join(self._host.run(_ROOT + _CALL, *self._versions, verb, order.order_id, stdin=[data]))

    def _progress(self, said: bytes) -> Progress:
        answer = Answer.parse(said.strip().rpartition(b"\n")[2], f"the answer of {self._host.url}")
        for note in answer.notes:
            self._client.reporter.note(note)
        problems = [FacejobError(text) for text, _ in answer.problems]
        for problem, (_, code) in zip(problems, answer.problems, strict=True):
            problem.exit_code = Exit(code)
        return Progress(answer.runs, problems)

    def _follow(self, order: Order) -> Progress:
        reporter, told = self._client.reporter, False
        answer = in_background(lambda: RetryBudget(600).call(lambda: self._call("wait", order)))
        showing = in_background(lambda: self._show(order, answer))
        with reporter.cancelling_on_interrupt():
            while wait([answer], 0.2).not_done:
                if reporter.cancelled.is_set() and not told:
                    reporter.note("cancelling: the outputs are saved first. Ctrl-C again only stops waiting.")
                    told = self._call("cancel", order) is not None
        wait([showing], 10)
        return self._progress(answer.result())

    def _show(self, order: Order, answer: Future[bytes]) -> None:
        """A run's log comes from the store, try after try. A sweep has only its final table."""
        run_id = order.spec.run_id
        while not order.spec.sweep:
            was_over = answer.done()
            with suppress(ServiceError):
                if run := open_run(self._client, run_id):
                    watch(run)
                    run_id = next_run_id(run_id)
                    continue
            if was_over:
                return
            wait([answer], 2)


def _stores_of(spec: Spec) -> dict[str, str]:
    return {name: url for name in ("store", "fallback_store") if (url := getattr(spec, name))}


def _keys_for(client: Client, plan: Plan) -> dict[str, str]:
    """No more than the order needs."""
    spec, rents = plan.spec, traits_of(plan.spec.provider).rents
    keys = {name: find_secret(name) for name in (*spec.secrets, *(_FOR_HOSTS if rents else ()))}
    keys |= {key_variable(name): key_of(name) for name in plan.providers if key_variable(name)}
    urls = [*_stores_of(spec).values(), *(given.source for given in spec.inputs if "://" in given.source)]
    pairs: list[Credentials] = []
    for url in [*urls, *["hf://"] * bool(spec.publish)]:
        if not (kind := STORES.find(scheme_of(url))):
            continue
        if kind.token_variable:
            keys[kind.token_variable] = kind.own_token()
        elif (own := client.store(url).own_credentials()) and own not in pairs:
            pairs.append(own)
            if rents and "r2.cloudflarestorage.com" in client.store(url).portable_url():
                keys["CLOUDFLARE_API_TOKEN"] = find_secret("CLOUDFLARE_API_TOKEN")
    if len({own.key_id for own in pairs}) > 1:
        raise FacejobError("with --driver, the S3 stores and inputs must share one pair of keys. Or use --detach.")
    for own in pairs[:1]:
        keys |= {"AWS_ACCESS_KEY_ID": own.key_id, "AWS_SECRET_ACCESS_KEY": own.secret, "AWS_SESSION_TOKEN": own.token}
        if own.expires_at and (left := own.expires_at - time.time()) < (spec.timeout or math.inf):
            raise FacejobError(
                f"your S3 credentials end in {duration(max(left, 0))}, and can't be renewed from the driver's "
                "machine. Use keys that last, or --detach."
            )
    return {name: value for name, value in keys.items() if value}


def _package() -> bytes:
    root, buffer = Path(facejob.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts):
            name = zipfile.ZipInfo(path.relative_to(root.parent).as_posix())
            archive.writestr(name, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _requirements(providers: list[str]) -> list[str]:
    """Ours, at the versions that are installed here, with any extra that is named for a provider."""
    from importlib.metadata import PackageNotFoundError, requires, version

    from packaging.requirements import Requirement

    pins = []
    for needed in map(Requirement, requires("facejob") or ()):
        on_linux = ({"extra": extra, "sys_platform": "linux"} for extra in ("", *providers))
        if not needed.marker or any(map(needed.marker.evaluate, on_linux)):
            name = needed.name + (f"[{','.join(sorted(needed.extras))}]" if needed.extras else "")
            try:
                pins.append(f"{name}=={version(needed.name)}")
            except PackageNotFoundError:
                pins.append(f"{name}{needed.specifier}")
    return pins
