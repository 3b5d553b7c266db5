import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import cl_delegate as cld
from examples import blur_background, face_landmarks
from tests.manual import code_of, write_model_of_the_docs
from tests.processes import ROOT
from tools import accuracy, operator_table

pytestmark = pytest.mark.slow

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])


def test_the_demo_checks_itself_without_the_hub(tmp_path):
    Image.effect_noise((300, 200), 60).save(tmp_path / "photo.png")
    variables = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    command = [sys.executable, ROOT / "examples/classify_photo.py", tmp_path / "photo.png"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "cannot be reached" in result.stdout and "The result is right" in result.stdout


# test_batch_predictor.py runs the code for Ray, on a cluster that stays on this machine.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if code_of(page) and "import ray" not in code_of(page)],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, shared):
    """The script's own assertions are the test."""
    monkeypatch.chdir(tmp_path)
    write_model_of_the_docs()
    shutil.copy(shared / "models/language/tiny_llama.litertlm", "model.litertlm")
    exec(compile(code_of(page), page.name, "exec"), {})


def test_the_operator_table_is_current():
    assert (ROOT / "docs/operators.md").read_text() == operator_table.page()


def test_every_public_name_exists_and_is_documented():
    text = " ".join(page.read_text() for page in PAGES)
    for module in (cld, cld.cl):
        for name in module.__all__:
            assert getattr(module, name) and re.search(rf"[`.]{name}\b", text), name


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^):#]+)[^):]*\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_landmarks_lie_on_the_face(shared, tmp_path):
    models = [accuracy.model_path(name) for name in ("face_detection_short_range", "face_landmark")]
    face_landmarks.main(*models, shared / "models/inputs/grace_hopper.bmp", tmp_path / "face.png")
    drawn = np.argwhere((np.asarray(Image.open(tmp_path / "face.png")) == (0, 255, 0)).all(-1))
    # Her face, from the brow to the chin and from cheek to cheek.
    np.testing.assert_allclose([*drawn.min(0), *drawn.max(0)], [125, 175, 335, 355], atol=25)


def test_landmarks_turn_with_the_face(shared):
    models = [accuracy.model_path(name) for name in ("face_detection_short_range", "face_landmark")]
    mesh, angle = face_landmarks.FaceMesh(*models), np.radians(30)
    photo = Image.open(shared / "models/inputs/grace_hopper.bmp").convert("RGB")
    upright, tilted = (
        (mesh(np.asarray(image))[0] - np.divide(photo.size, 2)) @ [1, 1j]
        for image in (photo, photo.rotate(30, Image.Resampling.BICUBIC))
    )
    assert np.abs(tilted * np.exp(1j * angle) - upright).mean() < 3  # Pixels, of a face of 200.


def test_only_the_background_is_blurred(shared):
    frame = np.asarray(Image.open(shared / "models/inputs/grace_hopper.bmp").convert("RGB"))
    frames = [frame, frame[:, ::-1]]
    first, second = blur_background.blur_background(
        cld.load(accuracy.model_path("selfie_segmentation")), frames
    )
    for result in (first, second[:, ::-1]):
        change = np.abs(result.astype(int) - frame)
        assert change[180:300, 220:320].max() <= 2 and change[:100, :120].mean() > 10
