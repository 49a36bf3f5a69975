"""Which sessions are of one project."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_all
from memcli.session.project import project_sessions
from memcli.session.search import search
from memcli.store.codec import NUMBERS


def repository(path, remote=None):
    shutil.rmtree(path, ignore_errors=True)
    subprocess.run(["git", "init", "-q", path], check=True)
    if remote:
        subprocess.run(["git", "-C", path, "remote", "add", "origin", remote], check=True)
    return path


def transcript(path, id, folder, *said, agent=None):
    """Write a Claude Code transcript in which the user and the agent take turns."""
    lines = [
        {
            "type": (role := ("user", "assistant")[n % 2]),
            "uuid": f"{agent or id}-{n}",
            "parentUuid": f"{agent or id}-{n - 1}" if n else None,
            "sessionId": id,
            "cwd": str(folder),
            "gitBranch": "main",
            "timestamp": f"2026-03-04T12:00:{n:02}Z",
            "message": {"role": role, "content": text},
        }
        | ({"isSidechain": True, "agentId": agent} if agent else {})
        for n, text in enumerate(said or ["Hello"])
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture
def catalog(tmp_path):
    with closing(Catalog(tmp_path / "project.db")) as catalog:
        yield catalog


@pytest.fixture
def ran(catalog, tmp_path):
    def ran(id, folder, *said, agent=None):
        name = f"{id}/subagents/agent-{agent}" if agent else id
        path = transcript(tmp_path / "traces" / f"{name}.jsonl", id, folder, *said, agent=agent)
        return catalog.find(import_all(catalog, [path], Options())[0].sessions[0].name)

    return ran


def ids(catalog, of):
    return {each.trace_id for each in project_sessions(catalog, of)}


def test_a_project_has_its_subfolders_worktrees_and_sub_agents(catalog, ran, tmp_path):
    shop, blog = repository(tmp_path / "shop"), repository(tmp_path / "shop-blog")
    (shop / "src").mkdir()
    first = ran("a", shop)
    ran("b", shop / "src")
    ran("c", shop / ".claude/worktrees/gone")
    helper = ran("a", tmp_path / "scratch", agent="h")
    other = ran("d", blog)
    for of in (first, helper, str(shop / "src")):
        assert ids(catalog, of) == {"a", "b", "c", "h"}
    assert ids(catalog, other) == {"d"}


@pytest.mark.parametrize("folder", ["/", "/home/someone", "/root"])
def test_a_home_or_root_folder_is_no_project(catalog, ran, folder):
    ran("a", folder)
    assert ids(catalog, ran("b", folder)) == ids(catalog, folder) == set()


def test_repositories_that_took_turns_at_a_path_are_apart(catalog, ran, tmp_path):
    path = repository(tmp_path / "work")
    ran("before-the-remote", path)
    first = ran("a", repository(path, "git@example.com:us/shop.git"))
    assert ids(catalog, first) == {"before-the-remote", "a"}
    repository(path, "git@example.com:us/blog.git")
    assert ids(catalog, str(path)) == set()
    second = ran("b", path)
    assert (ids(catalog, first), ids(catalog, second)) == ({"a"}, {"b"})


def test_a_new_repository_without_a_remote_is_not_the_one_before_it(catalog, ran, tmp_path):
    ran("a", repository(tmp_path / "work", "git@example.com:us/shop.git"))
    assert ids(catalog, ran("b", repository(tmp_path / "work"))) == {"b"}


def test_a_search_of_a_project_indexes_no_other(catalog, ran, tmp_path):
    first = ran("a", tmp_path / "shop", "A heron")
    ran("b", tmp_path / "blog", "A heron")
    last = ran("c", tmp_path / "shop", "A heron")
    hits = search(catalog.open("a"), "heron", 9, within=project_sessions(catalog, first))
    assert {hit.session for hit in hits} == {"a", "c"}
    with catalog.db.reading as sql:
        indexed = {key // NUMBERS for (key,) in sql.execute("SELECT key FROM search_rows")}
    assert indexed == {first.id, last.id}
