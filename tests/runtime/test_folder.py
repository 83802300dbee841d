import json
import shutil

import pytest

import sdk
from runtime.folder import GRAPH, MANIFEST
from runtime.shipped import MODELS


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MODELS / "pyramid", tmp_path / "engine")


@pytest.mark.parametrize("name", [GRAPH, MANIFEST])
def test_a_damaged_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(sdk.EngineError, match=f"{name} is damaged"):
        sdk.NormalEstimator(folder)


def test_a_newer_format_is_refused(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(sdk.EngineError, match="a newer Plumbscan"):
        sdk.NormalEstimator(folder)
