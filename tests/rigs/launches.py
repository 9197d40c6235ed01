"""A launch with nothing behind it."""

from facejob.records.ids import new_run_id
from facejob.records.launch import Launch
from facejob.records.spec import Code, Environment, Spec


def launch_for(provider, **launch):
    fields = {"created_at": 0, "job": "j", "command": [], "provider": provider, "store": "s3://b", "disk_gb": 20}
    spec = Spec(run_id=new_run_id(), code=Code(sha256="0" * 64, files=1, size=1), environment=Environment(), **fields)
    return Launch(spec=spec, folder="/f", stores=[], **launch)
