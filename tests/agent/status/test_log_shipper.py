from facejob.agent.job.log import Log
from facejob.agent.status.log_shipper import LogShipper
from facejob.store.backends.folder import FolderStore
from facejob.store.layout import Records
from facejob.store.logs import chunks_after, read_log


def test_an_hour_of_log_is_followed_with_no_gap_while_its_chunks_are_merged(tmp_path):
    log, records = Log(tmp_path / "log", []), Records(FolderStore(tmp_path / "store", durable=False), "run/")
    shipper, followed = LogShipper(log, records, fresh=True), b""
    for second in range(3600):
        log.say(str(second))
        shipper.flush()
        if second == 1000:
            shipper = LogShipper(log, records, fresh=False)
        if second % 47 == 0:
            followed += b"".join(read_log(records, len(followed)))
    followed += b"".join(read_log(records, len(followed)))
    assert followed == (tmp_path / "log").read_bytes() == b"".join(read_log(records))
    assert len(chunks_after(records, 0)) < 200
