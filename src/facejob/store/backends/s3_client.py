"""Connecting to S3, and telling its transient errors from its permanent ones."""

import gzip
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.loaders import JSONFileLoader
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.base.units import MIB
from facejob.records.launch import Credentials
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError, TransientError

_OPTIONS = ("endpoint", "profile", "region", "timeout")
_TRANSIENT_CODES = {"RequestTimeout", "IncompleteBody", "SlowDown", "InternalError", "OperationAborted"}
_CHECKSUM_CODES = {"BadDigest", "XAmzContentChecksumMismatch", "InvalidDigest", "ChecksumMismatch"}
_NEXT_STEPS = {
    "NoSuchBucket": "Create the bucket, or correct the store's URL.",
    "AccessDenied": "Use credentials that may list, read, write and delete there.",
    "InvalidAccessKeyId": "Check AWS_ACCESS_KEY_ID or AWS_PROFILE, and the endpoint.",
    "SignatureDoesNotMatch": "Check AWS_SECRET_ACCESS_KEY.",
    "ExpiredToken": "Renew the credentials.",
}
_loaders: dict[str, Any] = {}


class Refused(ServiceError):
    """The store understood the request and said no."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.bad_checksum = status, code in _CHECKSUM_CODES
        self.is_unsupported = status in (400, 405, 501) and code != "ExpiredToken"


@dataclass(frozen=True)
class S3Address:
    bucket: str
    prefix: str
    """Empty, or ending in a slash."""
    endpoint: str | None = None
    profile: str | None = None
    region: str | None = None
    timeout: str | None = None
    """Seconds of silence after which a request is tried again."""

    @classmethod
    def parse(cls, url: str) -> "S3Address":
        location, _, query = url.removeprefix("s3://").partition("?")
        bucket, _, prefix = location.partition("/")
        options = dict(parse_qsl(query))
        if "@" in bucket + options.get("endpoint", ""):
            raise FacejobError("the S3 URL holds a password. Use AWS_* variables or ?profile=NAME instead.")
        if not bucket:
            raise FacejobError(f"{url} names no bucket. Write s3://BUCKET/PREFIX.")
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise FacejobError(f"an S3 URL has no option {unknown[0]}. {nearest(unknown[0], _OPTIONS)}")
        return cls(bucket, "".join(f"{part}/" for part in prefix.split("/") if part), **options)

    @property
    def timeout_seconds(self) -> float:
        return float(self.timeout or 30)

    def __str__(self) -> str:
        query = urlencode({name: value for name in _OPTIONS if (value := getattr(self, name))}, safe=":/")
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/") + (query and f"?{query}")


def connect(address: S3Address, credentials: Credentials | None, service: str = "s3") -> tuple[Any, Any]:
    """A session and a client that never retries: `RetryBudget` does."""
    try:
        timeout = address.timeout_seconds
        session = botocore.session.Session(profile=address.profile)
        # Parsing the service's model is most of the cost of a client.
        loader = _loaders.setdefault("loader", session.get_component("data_loader"))
        loader.list_available_services = partial(_service_names, loader)
        loader.file_loader = _PlainJson()
        session.register_component("data_loader", loader)
        if credentials:
            session.register_component("credential_provider", _Renewable(credentials))
        client = session.create_client(
            service,
            endpoint_url=address.endpoint,
            region_name=address.region or os.environ.get("AWS_REGION"),
            verify=trusted_certificates(session),
            config=Config(
                signature_version="s3v4" if service == "s3" else None,
                retries={"total_max_attempts": 1},
                connect_timeout=timeout,
                read_timeout=timeout,
                max_pool_connections=64,
                # We send our own checksum as a header, since some stores refuse trailers.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                s3={"payload_signing_enabled": False},
            ),
        )
    except (exceptions.BotoCoreError, ValueError) as error:
        raise ServiceError(f"can't use {address}: {error}") from None
    client.meta.events.register_last("before-call.s3", _skip_expect_for_small_bodies)
    return session, client


def trusted_certificates(session: Any) -> str | None:
    return session.get_config_variable("ca_bundle") or os.environ.get("SSL_CERT_FILE")


def _service_names(loader: Any, _: str) -> list[str]:
    """botocore looks into each of some 400 folders, twice."""
    return [name for folder in loader.search_paths if os.path.isdir(folder) for name in os.listdir(folder)]


class _PlainJson(JSONFileLoader):
    """botocore's own makes an OrderedDict of every object, which is slow."""

    def load_file(self, file_path: str) -> Any:
        for suffix, opener in (".json", open), (".json.gz", gzip.open):
            with suppress(FileNotFoundError, NotADirectoryError), opener(file_path + suffix, "rb") as file:
                return json.load(file)
        return None


class _Renewable:
    """Credentials that the agent may replace in place. It is also their provider."""

    method, account_id = "explicit", None

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    def load_credentials(self) -> "_Renewable":
        return self

    def get_deferred_property(self, name: str) -> Callable[[], None]:
        return lambda: None

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        now = dict(vars(self._credentials))  # One copy, so never half of a renewal.
        return ReadOnlyCredentials(now["key_id"], now["secret"], now["token"])


def _skip_expect_for_small_bodies(params: dict[str, Any], **_: Any) -> None:
    """Waiting for `100 Continue` costs a round trip."""
    if "Expect" in params["headers"] and len(params["body"].getvalue()) < MIB:
        del params["headers"]["Expect"]


@contextmanager
def translating(url: str, key: str | None) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or str(status)
        message = f"{url} answered {code} ({error.response.get('Error', {}).get('Message') or status})."
        if status == 404 and code != "NoSuchBucket":
            raise NotFound(f"{url} has no {key}") from None
        if code in _TRANSIENT_CODES or status in (200, 408, 409, 429) or (status >= 500 and status != 501):
            raise TransientError(message) from None
        raise Refused(f"{message} {_NEXT_STEPS.get(code, '')}".strip(), status, code) from None
    except exceptions.NoCredentialsError:
        raise ServiceError(
            f"there are no credentials for {url}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        ) from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        ResponseParserError,
        HTTPError,
        OSError,
    ) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise ServiceError(f"the certificate of {url} is not trusted. Set SSL_CERT_FILE.") from None
        raise TransientError(f"can't reach {url} ({type(error).__name__}).") from None
    except exceptions.BotoCoreError as error:
        raise ServiceError(f"can't use {url}: {error}") from None


def warm_up() -> None:
    """Load the service's model before the store is known. It makes no request."""
    with suppress(ServiceError):
        connect(S3Address("", ""), Credentials(key_id="none", secret="none"))
