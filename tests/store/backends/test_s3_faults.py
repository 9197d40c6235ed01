import itertools
import random
import time

import pytest

from facejob.store.protocol import BLOCK, Source
from facejob.store.registry import open_store
from facejob.store.retry import ServiceError
from tests.rigs import s3 as servers
from tests.rigs.s3 import BUCKET, FaultyProxy, is_data_upload

LARGE = random.Random(0).randbytes(2 * BLOCK + 5)


@pytest.fixture(name="faulty")
def faulty_minio(minio):
    with FaultyProxy(minio) as proxy:
        yield proxy


def probed(minio, faulty, prefix):
    store = open_store(minio.url(prefix, through=faulty))
    store.retry_budget.reset(3)
    store.probe("")
    faulty.requests.clear()
    return store


def first_upload(fault, then=None):
    turns = itertools.count()
    return lambda request: fault if is_data_upload(request) and next(turns) == 0 else then


def test_a_store_that_enforces_checksums_is_not_read_back(minio, faulty, prefix):
    store = probed(minio, faulty, prefix)
    store.upload("files/a", Source.of(LARGE))
    store.put("files/b", b"small")
    assert store.checksums and store.part_checksums
    assert "GET" not in {method for method, *_ in faulty.requests}


@pytest.mark.parametrize("habit", ["lax", "picky"])
def test_other_stores_are_read_back(minio, faulty, prefix, habit):
    faulty.always(habit)
    store = probed(minio, faulty, prefix)
    store.upload("files/a", Source.of(LARGE))
    assert not store.checksums and not store.part_checksums
    assert faulty.requests[-1][0] == "GET"
    assert minio.read(f"{prefix}/files/a") == LARGE


@pytest.mark.parametrize("data", [b"small file", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("fault", ["flip", "ok-with-error", "lost-reply", "503", "reset", "lax-flip", "short"])
def test_wrong_or_missing_bytes_are_sent_again(minio, faulty, prefix, fault, data):
    usual = "lax" if fault == "lax-flip" or (fault == "short" and data is LARGE) else None
    faulty.always(usual)
    store = probed(minio, faulty, prefix)
    faulty.rule = first_upload(fault, usual)
    store.upload("files/a", Source.of(data))
    assert fault in {happened for *_, happened in faulty.requests}
    assert minio.read(f"{prefix}/files/a") == data


def test_a_failed_part_is_resent_alone(minio, faulty, prefix):
    store = probed(minio, faulty, prefix)
    faulty.rule = first_upload("503")
    store.upload("files/a", Source.of(LARGE))
    assert sum(method == "PUT" for method, *_ in faulty.requests) == 3 + 1


def test_a_lost_reply_to_the_completion_is_settled_by_looking(minio, faulty, prefix):
    store = probed(minio, faulty, prefix)
    faults = iter(["lost-reply"])
    faulty.rule = lambda request: (
        next(faults, None) if request.command == "POST" and "uploadId" in request.path else None
    )
    store.upload("files/a", Source.of(LARGE))
    assert minio.read(f"{prefix}/files/a") == LARGE


def test_an_upload_that_is_given_up_is_aborted(minio, faulty, prefix):
    store = probed(minio, faulty, prefix)
    faulty.rule = lambda request: "403" if is_data_upload(request) else None
    started = time.monotonic()
    with pytest.raises(ServiceError, match="AccessDenied"):
        store.upload("files/a", Source.of(LARGE))
    assert time.monotonic() - started < 3, "a permanent error was retried"
    assert "Uploads" not in minio.client.list_multipart_uploads(Bucket=BUCKET, Prefix=f"{prefix}/files/a")


def test_a_store_that_always_damages_is_never_believed(minio, faulty, prefix):
    faulty.always("lax")
    store = probed(minio, faulty, prefix)
    store.retry_budget.reset(0.3)
    faulty.always("lax-flip")
    with pytest.raises(ServiceError, match="holds other bytes"):
        store.put("files/a", b"weights")


def test_an_unknown_certificate_is_refused_at_once(tmp_path):
    with servers.minio(tmp_path, tls=True) as server, pytest.raises(ServiceError, match="SSL_CERT_FILE"):
        open_store(server.url("x")).probe("")
