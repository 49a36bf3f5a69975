"""A project is a repository: with real git, and after its folders are gone."""

import itertools
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from memcli.store.migrations import MIGRATIONS
from memcli.system.projects import project_of, remote_key

KEY = "ghp_" + "a1B2" * 9
SHOP = "git@example.com:team/shop.git"


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", "-C", folder, *who, *words], check=True, capture_output=True)
    return done.stdout.decode().strip()


def repository(folder, *worktrees, remote=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q")
    git(folder, "commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    for each in worktrees:
        git(folder, "worktree", "add", "-q", "--detach", each)
    return folder


@pytest.fixture
def ran(cli, tmp_path):
    """Import a Codex session that ran in a folder. Importing it again adds a turn."""

    def run(name, folder, remote=None, *options):
        file = tmp_path / f"{name}.jsonl"
        head = {"id": f"id-{name}", "cwd": str(folder), "git": {"repository_url": remote}}
        said = {"type": "message", "role": "user", "content": f"Job {name}."}
        lines = [] if file.exists() else [{"type": "session_meta", "payload": head}]
        with file.open("a") as out:
            for line in [*lines, {"type": "response_item", "payload": said}]:
                print(json.dumps({"timestamp": "2026-06-10T09:00:00Z", **line}), file=out)
        assert cli("import", file, *options).status == 0

    return run


def projects(cli, *options):
    return {each["name"]: each["project"] for each in cli("sessions", "--json", *options).json}


def test_a_repository_and_its_worktrees_are_one_project(cli, ran, tmp_path, monkeypatch):
    trees = [tmp_path / "orchard.worktrees/feat/prune", tmp_path / "orchard/.claude/worktrees/x"]
    main = repository(tmp_path / "orchard", *trees)
    nested = repository(main / "vendor/press")
    for name, folder in zip("abcd", [main, *trees, nested], strict=True):
        ran(name, folder)
    assert projects(cli) == dict.fromkeys("abc", str(main)) | {"d": str(nested)}
    for folder in (main, *trees):
        monkeypatch.chdir(folder)
        assert sorted(projects(cli, "--here")) == ["a", "b", "c"]
    monkeypatch.chdir(tmp_path)
    assert projects(cli, "--here") == {}


def test_a_folders_project_is_the_one_that_git_names(tmp_path):
    main = repository(tmp_path / "the shop", tmp_path / "anywhere")
    (main / "src/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "anywhere")
    git(tmp_path, "clone", "-q", "--bare", main, "bare.git")
    git(tmp_path / "bare.git", "worktree", "add", "-q", "--detach", tmp_path / "of-bare")
    for name in ("the shop", "the shop/src/deep", "anywhere", "link", "of-bare"):
        common = git(tmp_path / name, "rev-parse", "--path-format=absolute", "--git-common-dir")
        assert project_of(str(tmp_path / name)) == common.removesuffix("/.git")
    git(main, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "bare.git", "lib")
    assert project_of(str(main / "lib")) == str(main / "lib")


@pytest.mark.parametrize(
    ("folder", "project"),
    [
        ("/gone/cli/.worktrees/me/fix", "/gone/cli"),
        ("/gone/cli.worktrees/fix/src", "/gone/cli"),
        (r"C:\code\cli\.claude\worktrees\fix", r"C:\code\cli"),
        ("/gone/conductor/workspaces/cli/oslo", "/gone/conductor/workspaces/cli"),
        ("/Users/me/.worktrees/cli/fix", None),
        ("/home/me/.claude/worktrees/fix", None),
        ("/Users/me/.codex/worktrees/1f2e/cli", None),
        ("/gone/cli-old", None),
        (".", None),
        ("/a\0b/" + "x" * 5000, None),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_folder_that_is_gone_goes_by_the_usual_paths(folder, project):
    assert project_of(folder) == (project or folder)


def test_nothing_is_joined_by_the_folder_that_it_lies_in(tmp_path, monkeypatch):
    home = repository(tmp_path / "home")
    monkeypatch.setenv("HOME", str(home))
    (home / "notes").mkdir()
    (tmp_path / "code").mkdir()
    outer = repository(tmp_path / "outer")
    for folder in (home / "notes", outer / "deleted-clone", tmp_path / "code/.worktrees/fix"):
        assert project_of(str(folder)) == str(folder)


def test_a_project_outlasts_its_worktree(cli, ran, tmp_path):
    main = repository(tmp_path / "shop", tree := tmp_path / "fix")
    ran("a", tree)
    git(main, "worktree", "remove", tree)
    ran("a", tree)
    ran("b", tree)
    assert projects(cli) == dict.fromkeys("ab", str(main))
    assert {each["folder"] for each in cli("sessions", "--json").json} == {str(tree)}


def test_a_folder_that_was_used_again_for_another_remote_joins_nothing(cli, ran, tmp_path):
    main = repository(tmp_path / "shop", tree := tmp_path / "fix", remote=SHOP)
    ran("a", tree)
    git(main, "worktree", "remove", tree)
    ran("b", tree, "https://example.com/other/thing")
    assert projects(cli) == {"a": str(main), "b": str(tree)}


@pytest.mark.parametrize("order", list(itertools.permutations("abcd"))[::5], ids="".join)
def test_a_remote_joins_deleted_worktrees_in_any_order(cli, ran, tmp_path, order):
    main = repository(tmp_path / "shop", remote=SHOP)
    places = {
        "a": (main, None),
        "b": ("/gone/.codex/worktrees/1/shop", f"https://me:{KEY}@example.com/team/shop"),
        "c": ("/gone/.codex/worktrees/2/shop", SHOP),
        "d": ("/gone/.codex/worktrees/3/shop", "git@example.com:rival/shop.git"),
    }
    for name in order:
        ran(name, *places[name])
    assert projects(cli) == dict.fromkeys("abc", str(main)) | {"d": places["d"][0]}


def test_a_remote_that_names_nothing_joins_nothing():
    for address in (None, "", "../shop", "https://github.com/..git", "origin"):
        assert remote_key(address) is None


@pytest.mark.parametrize("order", ["abc", "bca"])
def test_one_workspace_that_exists_tells_the_project_of_the_others(cli, ran, tmp_path, order):
    spaces = tmp_path / "conductor/workspaces/shop"
    main = repository(tmp_path / "shop", spaces / "a")
    nested = repository(spaces / "a/lib")
    ran("d", nested)
    for name in order:
        ran(name, spaces / name)
    assert projects(cli) == dict.fromkeys("abc", str(main)) | {"d": str(nested)}


def test_an_export_has_the_folder_and_masking_covers_it(cli, ran, db):
    ran("a", "/gone/shop/.worktrees/fix")
    assert '"/gone/shop/.worktrees/fix"' in cli("export", "-s", "a").out
    ran("b", f"/gone/{KEY}", f"https://{KEY}@example.com/team/shop")
    ran("b", None, None, "--redact")
    assert projects(cli)["b"] == "/gone/[REDACTED]"
    assert not any(KEY.encode() in file.read_bytes() for file in db.parent.glob(f"{db.name}*"))


def test_sessions_of_the_last_release_get_their_project_without_their_files(cli, db, tmp_path):
    from sqlite_utils import Database

    main = repository(tmp_path / "shop", tmp_path / "fix")
    folders = {"a": str(tmp_path / "fix"), "b": str(main / ".worktrees/gone"), "c": None}
    with closing(sqlite3.connect(db)) as sql, sql:
        for migration in MIGRATIONS[:5]:
            migration(Database(sql))
        sql.executemany(
            "INSERT INTO sessions (name, project, steps, calls, size) VALUES (?, ?, 0, 0, 0)",
            folders.items(),
        )
        sql.execute("PRAGMA user_version = 5")
        sql.execute(f"PRAGMA application_id = {int.from_bytes(b'memc')}")
    assert projects(cli) == {"a": str(main), "b": str(main), "c": None}
    assert {each["name"]: each["folder"] for each in cli("sessions", "--json").json} == folders
