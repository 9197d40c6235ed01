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
from facejob.records.launch import Credentials
from facejob.store.backends.s3_client import connect, translating
from facejob.store.layout import CLIENT_ONLY
from facejob.store.retry import ServiceError

if TYPE_CHECKING:
    from facejob.store.backends.s3 import S3Store

HOST_KEY_ID, HOST_SECRET = "FACEJOB_HOST_ACCESS_KEY_ID", "FACEJOB_HOST_SECRET_ACCESS_KEY"
_LONGEST_POLICY = 2048
_LONGEST_ROLE_SESSION = 12 * 3600
_USUAL_ROLE_SESSION = 3600
"""All that AWS gives the root user, a chained role such as SSO's, and a role that was left at its default."""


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
    return str(replace(store.address, endpoint=endpoint, region=store.region(), profile=None))


def host_credentials(
    store: "S3Store", settings: Settings, *, writes: str | None, reads: Sequence[str], seconds: float
) -> Credentials:
    """They last twice `seconds` where the store allows. If it allows less than once, the caller must renew them."""
    key_id, secret = find_secret(HOST_KEY_ID), find_secret(HOST_SECRET)
    least = max(math.ceil(seconds), 900)
    lifetimes = {least, max(min(2 * least, _LONGEST_ROLE_SESSION), _USUAL_ROLE_SESSION, least), _USUAL_ROLE_SESSION}
    failure = None
    for lifetime in sorted(lifetimes, reverse=True):
        try:
            credentials = _scoped(store, settings, writes, reads, lifetime)
        except ServiceError as error:
            failure = error
            continue
        if not (key_id and secret) or (credentials.expires_at or 0) > time.time() + seconds - 60:
            return credentials
    if key_id and secret:
        return Credentials(key_id=key_id, secret=secret)
    raise FacejobError(
        f"{store.url} gave no credentials that are confined to this run: {failure} Your own keys are never sent "
        "to a rented host. With AWS SSO or a role, set FACEJOB_STORE_ROLE to a role that you may assume and that "
        f"may use the bucket. Or make a key for hosts, limited to this bucket, and set {HOST_KEY_ID} and {HOST_SECRET}."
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
            role = settings.store_role
            if not role and _is_aws(endpoint):
                if not own_credentials(store).token:
                    return sts.get_federation_token(Name="facejob", **request)
                role = _role_behind(sts.get_caller_identity()["Arn"], _sso_region(store))
            role = role or "arn:aws:iam::000000000000:role/facejob"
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


def _sso_region(store: "S3Store") -> str:
    profile = store.session.get_scoped_config()
    shared = store.session.full_config.get("sso_sessions", {}).get(profile.get("sso_session"), {})
    return str(profile.get("sso_region") or shared.get("sso_region") or "us-east-1")


def _role_behind(session: str, region: str) -> str:
    """A session can't federate, but its role may be one that can assume itself."""
    found = re.fullmatch(r"(arn:[\w-]+):sts::(\d+):assumed-role/([^/]+)/.*", session)
    if not found:
        raise ServiceError("these temporary credentials belong to no role.")
    is_sso = found[3].startswith("AWSReservedSSO_")
    path = "aws-reserved/sso.amazonaws.com/" + f"{region}/" * (region != "us-east-1") if is_sso else ""
    return f"{found[1]}:iam::{found[2]}:role/{path}{found[3]}"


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
    if _is_aws(store.client.meta.endpoint_url):  # For objects under a customer's key. Only S3 can use this right.
        through_s3 = {"StringLike": {"kms:ViaService": "s3.*.amazonaws.com*"}}
        actions = ["kms:Decrypt", "kms:GenerateDataKey"]
        statements.append({"Effect": "Allow", "Action": actions, "Resource": "*", "Condition": through_s3})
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
