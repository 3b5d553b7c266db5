"""Weights go only to the folder that the user named, and only its owner can read them."""

import os
from pathlib import Path

import pytest

import cl_delegate as cld
from tests.support import case, noise, weights

MODEL = case(lambda op, x: op("FULLY_CONNECTED", x, weights(4, 4), None), (1, 4)).model


@pytest.fixture(autouse=True)
def _inside_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def test_a_folder_that_others_could_open_is_closed_to_them():
    plans = Path("made/plans")
    plans.mkdir(parents=True)
    cld.load(MODEL, cache_dir="made", store_plans=True)
    assert {path.stat().st_mode & 0o777 for path in plans.iterdir()} == {0o600}
    assert plans.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_tilde_means_the_home_folder(monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("CL_DELEGATE_CACHE_DIR", "~/cache")
    cld.load(MODEL, cache_dir=None if by_variable else "~/cache", store_plans=True)
    assert any(Path("home/cache/plans").iterdir()) and not Path("~").exists()


@pytest.mark.parametrize("folder", ["", " ", "a\0b", "~no-such-user/cache"])
def test_what_names_no_folder_is_refused(folder):
    with pytest.raises(cld.InputError, match="cache_dir"):
        cld.load(MODEL, cache_dir=folder, store_plans=True)
    assert not os.listdir()


def test_a_relative_folder_stays_where_it_was_at_the_load(monkeypatch, tmp_path):
    builder = cld.ModelBuilder()
    content = builder.build(builder.op("NEG", builder.input((None, 4))))
    model = cld.load(content, cache_dir="cache", store_plans=True)
    stored = len(os.listdir("cache/plans"))
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    model.run(noise((3, 4)))
    assert not os.listdir() and len(os.listdir(tmp_path / "cache/plans")) > stored
