"""S3 credentials for a host: confined to its run and short-lived, or else named for the purpose."""

import json
import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.base.settings import Settings
from facejob.base.units import duration
from facejob.records.launch import Credentials
from facejob.store.backends.s3_client import connect, translating
from facejob.store.layout import CLIENT_ONLY
from facejob.store.retry import ServiceError

if TYPE_CHECKING:
    from facejob.store.backends.s3 import S3Store

HOST_KEY_ID, HOST_SECRET = "FACEJOB_HOST_ACCESS_KEY_ID", "FACEJOB_HOST_SECRET_ACCESS_KEY"
_LONGEST_POLICY = 2048
_LONGEST_ROLE_SESSION = 12 * 3600


def own_credentials(store: "S3Store") -> Credentials:
    with translating(store.url, None):
        found = store.session.get_credentials()
        if found is None:
            raise ServiceError(f"there are no credentials for {store.url}. Set AWS_PROFILE, or the AWS keys.")
        frozen, expiry = found.get_frozen_credentials(), getattr(found, "_expiry_time", None)
    return Credentials(
        key_id=frozen.access_key,
        secret=frozen.secret_key,
        token=frozen.token,
        expires_at=expiry and expiry.timestamp(),
    )


def portable_url(store: "S3Store") -> str:
    meta = store.client.meta
    endpoint = None if _is_aws(meta.endpoint_url) else meta.endpoint_url
    region = None if meta.region_name == "aws-global" else meta.region_name
    return str(replace(store.address, endpoint=endpoint, region=region, profile=None))


def host_credentials(
    store: "S3Store", settings: Settings, *, writes: str | None, reads: Sequence[str], seconds: float
) -> Credentials:
    """They last at least `seconds`, and twice that where the store allows."""
    key_id, secret = find_secret(HOST_KEY_ID), find_secret(HOST_SECRET)
    wanted = (max(math.ceil(seconds), 900), max(min(math.ceil(2 * seconds), _LONGEST_ROLE_SESSION), 3600))
    failure = None
    for lifetime in sorted({wanted[0], max(wanted)}, reverse=True):
        try:
            credentials = _scoped(store, settings, writes, reads, lifetime)
            if (credentials.expires_at or 0) < time.time() + seconds - 60:
                raise ServiceError(f"they last only {duration((credentials.expires_at or 0) - time.time())}.")
            return credentials
        except ServiceError as error:
            failure = error
    if key_id and secret:
        return Credentials(key_id=key_id, secret=secret)
    raise FacejobError(
        f"{store.url} gave no credentials that are confined to this run and last {duration(seconds)}: "
        f"{failure} Your own keys are never sent to a rented host. On AWS, set FACEJOB_STORE_ROLE or shorten "
        f"--timeout. Or make a key for hosts, limited to this bucket, and set {HOST_KEY_ID} and {HOST_SECRET}."
    )


def _scoped(
    store: "S3Store", settings: Settings, writes: str | None, reads: Sequence[str], lifetime: int
) -> Credentials:
    endpoint = store.client.meta.endpoint_url
    if account := re.fullmatch(r"https://(\w+)\.(?:\w+\.)?r2\.cloudflarestorage\.com/?", endpoint):
        return _from_r2(store, settings, account[1], writes, reads, lifetime)
    address = replace(store.address, endpoint=None if _is_aws(endpoint) else endpoint)
    _, sts = connect(
        replace(address, region=address.region or store.session.get_config_variable("region") or "us-east-1"),
        None,
        "sts",
    )
    request = {"Policy": _policy(store, writes, reads), "DurationSeconds": lifetime}

    def ask() -> Any:
        with translating(store.url, None):
            if _is_aws(endpoint) and not settings.store_role:
                return sts.get_federation_token(Name="facejob", **request)
            role = settings.store_role or "arn:aws:iam::000000000000:role/facejob"
            return sts.assume_role(RoleArn=role, RoleSessionName="facejob", **request)

    with suppress(KeyError):
        granted = store.retry_budget.call(ask)["Credentials"]
        return Credentials(
            key_id=granted["AccessKeyId"],
            secret=granted["SecretAccessKey"],
            token=granted["SessionToken"],
            expires_at=granted["Expiration"].timestamp(),
        )
    raise ServiceError("it has no STS.")


def _policy(store: "S3Store", writes: str | None, reads: Sequence[str]) -> str:
    bucket, root = f"arn:aws:s3:::{store.address.bucket}", store.address.prefix
    own = [writes] if writes else []
    patterns = [f"{root}{prefix}*" for prefix in (*own, *reads)]
    statements: list[dict[str, Any]] = [
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": [f"{bucket}/{p}" for p in patterns]},
        {
            "Effect": "Allow",
            "Action": "s3:ListBucket",
            "Resource": bucket,
            "Condition": {"StringLike": {"s3:prefix": patterns}},
        },
    ]
    if writes:
        changes, folder = ["s3:PutObject", "s3:DeleteObject"], f"{bucket}/{root}{writes}"
        statements += [
            {"Effect": "Allow", "Action": [*changes, "s3:AbortMultipartUpload"], "Resource": f"{folder}*"},
            {"Effect": "Deny", "Action": changes, "Resource": [folder + name for name in CLIENT_ONLY]},
        ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))
    if len(policy) > _LONGEST_POLICY:
        raise ServiceError("the run reads too many other runs to name them in one policy.")
    return policy


def _from_r2(
    store: "S3Store",
    settings: Settings,
    account: str,
    writes: str | None,
    reads: Sequence[str],
    lifetime: int,
) -> Credentials:
    from facejob.store.http import JsonApi

    token, parent = find_secret("CLOUDFLARE_API_TOKEN"), own_credentials(store)
    if not token:
        raise ServiceError("R2 makes them only with CLOUDFLARE_API_TOKEN, which is not set.")
    request = {
        "bucket": store.address.bucket,
        "parentAccessKeyId": parent.key_id,
        "permission": "object-read-write" if writes else "object-read-only",
        "ttlSeconds": lifetime,
        "prefixes": [store.address.prefix + name.partition("*")[0] for name in (writes, *reads) if name is not None],
    }
    api = JsonApi("Cloudflare", settings.cloudflare_url, token)
    granted = api.call("POST", f"/client/v4/accounts/{account}/r2/temp-access-credentials", request)["result"]
    return Credentials(
        key_id=granted["accessKeyId"],
        secret=granted["secretAccessKey"],
        token=granted["sessionToken"],
        expires_at=time.time() + lifetime,
    )


def _is_aws(endpoint: str) -> bool:
    return re.search(r"//s3[.a-z0-9-]*\.amazonaws\.com(\.cn)?/?$", endpoint) is not None
