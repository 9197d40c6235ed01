"""The ways to a bucket that go round botocore's client."""

import itertools
import re
from urllib.parse import unquote

import httpx
import pytest
from botocore.awsrequest import AWSResponse

from facejob.records.launch import Credentials
from facejob.store.backends.s3 import S3Store
from facejob.store.retry import ServiceError
from tests.rigs.s3 import KEY_ID, SECRET, FaultyProxy

ODD = ["a b+c", "é~%20", "x=&?#"]


class Body:
    def __init__(self, data):
        self.stream = lambda: [data]


@pytest.mark.parametrize("configured", ["", "?region=us-west-2"])
def test_a_link_names_the_region_that_aws_redirects_to(configured):
    """No request leaves the process: each is answered before it is sent."""
    store = S3Store(f"s3://models/team{configured}", Credentials(key_id="id", secret="secret"))

    def like_aws(request, **_):
        if b"/eu-north-1/s3/" in request.headers["Authorization"]:
            return AWSResponse(request.url, 200, {}, Body(b"<ListBucketResult/>"))
        moved = b"<Error><Code>PermanentRedirect</Code></Error>"
        return AWSResponse(request.url, 301, {"x-amz-bucket-region": "eu-north-1"}, Body(moved))

    store.client.meta.events.register("before-send.s3", like_aws)
    link = unquote(store.link("runs/a/agent.zip")[0])
    assert re.match(r"https://models\.s3\.eu-north-1\.amazonaws\.com/team/runs/a/agent\.zip\?.*/eu-north-1/s3/", link)
    assert store.region() == "eu-north-1"


def test_odd_keys_are_listed_read_and_linked_without_the_client(s3, prefix, monkeypatch):
    keys = sorted([*(f"{number:03}" for number in range(100)), *ODD])
    for key in keys:
        s3.write(f"{prefix}/{key}", key.encode())
    store = S3Store(s3.url(prefix))
    listing = store.list("")
    first_page = list(itertools.islice(listing, 100))
    monkeypatch.setattr(store, "request", None)
    assert [*first_page, *listing] == [(key, len(key.encode())) for key in keys]
    assert list(store.find_many([*ODD, "none"])) == [*(key.encode() for key in ODD), None]
    assert [httpx.get(store.link(key)[0]).text for key in ODD] == ODD


@pytest.mark.parametrize("fault", ["503", "reset", "lost-reply", "403"])
def test_trouble_is_left_to_the_client(s3, prefix, fault):
    with FaultyProxy(s3) as proxy:
        store = S3Store(s3.url(prefix, through=proxy))
        store.put("k", data := bytes(2**20))
        for read in lambda: store.get("k", 0, len(data)), lambda: next(store.find_many(["k"])):
            proxy.rule = lambda _, faults=iter([fault]): next(faults, None)  # noqa: B008
            assert read() == data


def test_credentials_can_be_renewed_in_place(minio, prefix):
    credentials = Credentials(key_id=KEY_ID, secret="expired")
    store = S3Store(minio.url(prefix), credentials)
    with pytest.raises(ServiceError, match="SignatureDoesNotMatch"):
        store.put("k", b"x")
    credentials.secret = SECRET
    store.put("k", b"x")
    assert list(store.find_many(["k"])) == [b"x"] and store.own_credentials().secret == SECRET
