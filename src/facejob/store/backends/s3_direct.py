"""GETs in bulk, at a quarter of the CPU time that botocore's client takes for each.

botocore still finds the way and signs. Whatever is not a plain success is left to its client, which knows why.
"""

import http.client
import ssl
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from facejob.store.backends.s3_client import S3Address, trusted_certificates


@dataclass(frozen=True)
class Route:
    """How a request reached the bucket, after any redirect to its region."""

    url: str
    region: str

    @classmethod
    def of(cls, url: str, key: str, context: dict[str, Any]) -> "Route | None":
        signing, url = context.get("signing", {}), url.partition("?")[0]
        is_plain = context.get("auth_type") in ("v4", "s3v4") and signing.get("signing_name", "s3") == "s3"
        region = signing.get("region") or context["client_region"]
        if not is_plain or not url.endswith(quote(key)):
            return None
        return cls(url.removesuffix(quote(key)).rstrip("/"), "us-east-1" if region == "aws-global" else region)

    def presigned(self, credentials: Any, key: str, seconds: int) -> str:
        request = AWSRequest("GET", f"{self.url}/{quote(key)}")
        S3SigV4QueryAuth(credentials.get_frozen_credentials(), "s3", self.region, seconds).add_auth(request)
        return str(request.url)


class Reply(NamedTuple):
    status: int
    body: bytes


class Direct:
    def __init__(self, address: S3Address, session: Any, route: Route) -> None:
        self._session, self._route, self._timeout = session, route, address.timeout_seconds
        self._url, self._is_proxied = urlsplit(route.url), bool(get_environ_proxies(route.url))
        self._idle: deque[http.client.HTTPConnection] = deque()

    def get(self, key: str, headers: dict[str, str], most: int, query: str = "") -> Reply | None:
        """None if anything goes wrong, or the reply has more than `most` bytes."""
        if self._is_proxied:
            return None
        request = AWSRequest("GET", f"{self._route.url}{key and '/'}{quote(key)}{query}", headers)
        connection = None
        with suppress(OSError, http.client.HTTPException, BotoCoreError, ClientError):
            connection = self._connection()
            credentials = self._session.get_credentials().get_frozen_credentials()
            S3SigV4Auth(credentials, "s3", self._route.region).add_auth(request)
            path = f"{self._url.path}{key and '/'}{quote(key)}" or "/"
            connection.request("GET", path + query, headers=dict(request.headers))
            response = connection.getresponse()
            body = response.read(most + 1) if response.length is None or response.length > most else response.read()
            if response.isclosed() and len(body) <= most:
                self._idle.append(connection)
                return Reply(response.status, body)
        if connection:
            connection.close()
        return None

    def list_page(self, **arguments: Any) -> dict[str, Any] | None:
        """As `list_objects_v2` takes and gives it."""
        names = {"Prefix": "prefix", "StartAfter": "start-after", "ContinuationToken": "continuation-token"}
        query = {"list-type": 2, "encoding-type": "url"} | {names[name]: value for name, value in arguments.items()}
        reply = self.get("", {}, 1 << 24, f"?{urlencode(query, quote_via=quote)}")
        with suppress(ElementTree.ParseError, KeyError, ValueError):
            if reply and reply.status == 200:
                root = ElementTree.fromstring(reply.body)
                page: dict[str, Any] = _fields(root)
                decoded = unquote_plus if page.get("EncodingType") == "url" else str
                items = [_fields(item) for item in root.iterfind("{*}Contents")]
                contents = [item | {"Key": decoded(item["Key"]), "Size": int(item["Size"])} for item in items]
                return page | {"Contents": contents, "IsTruncated": page["IsTruncated"] == "true"}
        return None

    def _connection(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            return self._idle.pop()
        if self._url.scheme == "https":
            return http.client.HTTPSConnection(self._url.netloc, timeout=self._timeout, context=self._tls)
        return http.client.HTTPConnection(self._url.netloc, timeout=self._timeout)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=trusted_certificates(self._session) or get_cert_path(True))


def _fields(element: ElementTree.Element) -> dict[str, str]:
    return {child.tag.rpartition("}")[2]: child.text or "" for child in element}
