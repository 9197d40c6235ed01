import subprocess
import sys

SLOW_TO_IMPORT = {"botocore", "cryptography", "docker", "httpx", "huggingface_hub", "numpy", "paramiko", "rich"}


def imported(profile):
    return {line.rpartition("|")[2].strip() for line in profile.splitlines() if line.startswith("import time:")}


def test_help_lists_every_command_without_loading_the_runner(user):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = user("runs", "--help")
    assert "Show a run's receipt." in done.stdout
    assert "typer" in imported(done.stderr) and not imported(done.stderr) & {"facejob.runner", *SLOW_TO_IMPORT}


def test_a_deferred_library_is_loaded_when_it_is_used():
    script = "import sys, facejob.base.startup as startup; startup.defer_import('paramiko'); import docker, paramiko;"
    script += "assert 'paramiko.transport' not in sys.modules and paramiko.Transport.__name__ == 'Transport'"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_plain_run_and_its_agent_load_no_library_that_they_do_not_use():
    both = "import facejob.base.startup as startup; startup.skip_pydantic_plugins();"
    both += "import facejob.agent.lifecycle, facejob.cli.app, facejob.runner.drive.start;"
    both += "facejob.records.spec.Spec.model_rebuild()"
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", both], capture_output=True, text=True, check=True)
    assert "pydantic" in imported(done.stderr) and not imported(done.stderr) & {"importlib.metadata", *SLOW_TO_IMPORT}
