"""What is shipped as a job's code."""

import os

import pytest

from facejob.base.errors import FacejobError
from facejob.images.bundle import bundle_code
from facejob.images.contents import look_into
from facejob.images.selection import select_code
from facejob.store.unpack import unpack, unpack_our_tar
from tests.rigs.packages import commit, git, write

HUB_TOKEN = "hf_" + "aB3dE5fG7hI9jK1lM2nO4pQ6rS8tU0vWxy"
PRIVATE_KEY = "-----BEGIN " + "PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n"


def names(folder, **options):
    return {file.name for file in select_code(folder, **options).files}


def test_without_git_the_ignore_files_are_followed(tmp_path):
    ignoring = {".gitignore": b"# r\xe9sultats\nodd\\\n*.log\n!logs/keep.log\n", "pkg/.gitignore": "/local\n"}
    ignoring[".dockerignore"] = "build\ndocs\n!docs/needed.md\n"
    kept = ["train.py", "pkg/build/kept.py", "logs/keep.log", "docs/needed.md"]
    dropped = [".git/config", "env/pyvenv.cfg", "env/a.py", "a.log", "pkg/local", "build/x.py", "docs/x", ".ssh/config"]
    write(tmp_path, dict.fromkeys(kept + dropped, "") | ignoring)
    assert names(tmp_path) == {*kept, *ignoring}
    assert select_code(tmp_path).notes[0].startswith(".dockerignore drops build/x.py.")


def test_git_says_what_belongs_with_submodules_worktrees_and_global_ignores(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(write(tmp_path / "config", {"git/ignore": "*.mine"})))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    commit(write(tmp_path / "library", {"nets.py": "", ".gitignore": "*.out"}))
    main = write(tmp_path / "main", {".gitignore": "data/", "app/data/loader.py": "", "gone.py": ""})
    commit(main)
    git(main, "worktree", "add", tree := tmp_path / "tree")
    git(tree, "submodule", "add", tmp_path / "library", "vendor/library")
    write(tree, dict.fromkeys(["new/é.py", "app/data/dump.csv", "keys.mine", "vendor/library/x.out"], ""))
    (tree / "gone.py").unlink()
    ours = {".gitignore", ".gitmodules", "app/data/loader.py", "new/é.py"}
    assert names(tree) == {*ours, "vendor/library/nets.py", "vendor/library/.gitignore"}
    assert names(write(tree / "data/ignored-as-a-whole", {"train.py": ""})) == {"train.py"}


@pytest.mark.parametrize("unpacking", [unpack, unpack_our_tar])
def test_links_empty_folders_and_modes_arrive(tmp_path, unpacking):
    long = "d" * 120
    files = {"common/shared.py": "shared", "common/.env": "", "app/run.sh": "a\r\nb\r\n", f"app/{long}/x.py": "x"}
    app = write(tmp_path / "repository", files) / "app"
    (app / "run.sh").chmod(0o755)
    big = write(tmp_path / "big-disk", {"old.pt": ""})
    links = {"alias.py": f"{long}/x.py", "common": "../common", "out": big, "data": big, "loop": ".", "lost": "x"}
    for name, target in links.items():
        (app / name).symlink_to(target)
    commit(app.parent)
    (app / "empty/inner").mkdir(parents=True)
    look_into(selection := select_code(app), tmp_path, app, [], needed=(), allowed=())
    (work := tmp_path / "work").mkdir()
    unpacking(bundle_code(selection, tmp_path).path, work)
    assert sorted(os.listdir(work)) == ["alias.py", "common", long, "empty", "out", "run.sh"]
    assert (work / "alias.py").is_symlink() and (work / "alias.py").read_text() == "x"
    assert [os.listdir(work / name) for name in ("common", "out", "empty")] == [["shared.py"], [], ["inner"]]
    assert (work / "run.sh").read_bytes() == b"a\nb\n" and os.access(work / "run.sh", os.X_OK)
    assert "not shipped: data, loop, lost." in " ".join(selection.notes)


def test_an_allow_list_for_another_image_is_refused(tmp_path):
    commit(write(tmp_path, {".dockerignore": "*\n!serve/", "serve/app.py": "", "app/train.py": ""}))
    with pytest.raises(FacejobError, match=r"would drop app/train\.py.*--no-dockerignore"):
        select_code(tmp_path)
    assert "app/train.py" in names(tmp_path, dockerignore=False) and names(tmp_path, dockerignore=True) == {
        "serve/app.py"
    }


def test_a_huge_folder_is_refused_by_its_largest_paths(tmp_path):
    os.truncate(write(tmp_path, {"datasets/faces.bin": ""}) / "datasets/faces.bin", 5 * 2**30)
    with pytest.raises(FacejobError, match=r"datasets/ \(5.0 GiB.*--input"):
        select_code(tmp_path)
    assert select_code(tmp_path, [tmp_path / "datasets"]).files == []


def scanned(folder, secrets=(), allowed=()):
    look_into(selection := select_code(folder / "code"), folder / "cache", folder, secrets, needed=(), allowed=allowed)
    return selection


def test_credentials_are_left_out_and_code_with_such_names_is_not(tmp_path):
    credentials = {
        ".env": "",
        ".env-prod": "WANDB_API_KEY=0123456789",
        "prod.env": "DATABASE=postgres://me:hunter2@db".encode("utf-16"),
        "web/.npmrc": "//example.org/:_authToken=0123456789",
        "token": "0123456789abcdef\n",
        "notes.txt": f"the Hub: {HUB_TOKEN}",
        "lab-4f2a.json": '{"private_key": "' + PRIVATE_KEY.replace("\n", "\\n") + '"}',
        "deploy": PRIVATE_KEY,
        "conf/secrets.yaml": "db:\n  password: correct-horse",
        "x.pem": "",
        "id_rsa": "",
        "scratch.ipynb": f'"login({HUB_TOKEN!r})"',
        "tests/test_login.py": f"TOKEN = {HUB_TOKEN!r}",
        "run.log": "logged in with declared-secret",
    }
    code = {
        "env.py": "",
        "secrets.py": "password = os.environ['PASSWORD']",
        "id_rsa_parser.py": "HEADER = '-----BEGIN " + "PRIVATE KEY-----'",
        "small.env": "LR=0.001\nMAX_TOKENS=1000000\nDATA=/mnt/datasets/imagenet2012",
        ".env.example": "HF_TOKEN=hf_" + "x" * 34 + "\nAPI_KEY=",
        ".npmrc": "save-exact=true",
        "metric_keys.yaml": "key: validation_accuracy",
        "env_lift.yaml": "obs_key: agentview_image_0\nreward_key: Dense-Reward-v2",
        "tokens.txt": "a\nb\n",
        "special_tokens_map.json": '{"eos_token": "<|endoftext|>", "unk_token": "[UNKNOWN]"}',
        "ca.pem": "-----BEGIN CERTIFICATE-----",
        "gym.env/maze.py": "",
        "requirements.txt": "git+https://example.org/wandb/wandb@" + "0123456789abcdef" * 2 + "01234567",
    }
    write(tmp_path / "code", credentials | code)
    selection = scanned(tmp_path, ["declared-secret"])
    assert {file.name for file in selection.files} == code.keys()
    assert selection.notes[0].startswith("credentials are not shipped: .env, .env-prod")


@pytest.mark.parametrize("name", ["train.py", "config.yaml"])
def test_code_that_holds_a_credential_is_refused_even_after_it_was_seen_clean(tmp_path, name, monkeypatch):
    monkeypatch.setattr("facejob.images.contents.SETTLED_NS", 0)
    write(tmp_path / "code", {name: "clean"})
    scanned(tmp_path)
    write(tmp_path / "code", {name: f"\nlogin: {HUB_TOKEN}"})
    with pytest.raises(FacejobError, match=f"line 2.*--ship {name}") as error:
        scanned(tmp_path)
    assert HUB_TOKEN not in str(error.value) and len(scanned(tmp_path, allowed=[name]).files) == 1
