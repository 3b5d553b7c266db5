import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cl_delegate as cld
from tests.cli.commands import document, invoke
from tests.support import case
from tools.fuzz.corpus import own_models

RAW = "--mean", 0, "--std", 1
NAMES = [f"photos/{number:02}.png" for number in range(40)]


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    """The model gives a photo's mean colour, and each photo has its number as its red."""
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(case(lambda op, x: op("MEAN", x, [1, 2]), (1, 4, 4, 3)).model)
    Path("photos").mkdir()
    for number, name in enumerate(NAMES):
        Image.new("RGB", (5 + number, 9), (number, 20, 10)).save(name)


def lines(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_each_photo_gets_its_own_line():
    Path("labels").write_text("red\ngreen\nblue")
    totals = document("run", "model", "photos", *RAW, "--labels", "labels", "--output", "out.jsonl")
    assert (totals["files"], totals["failed"]) == (40, 0)
    assert [(line["format"], Path(line["file"])) for line in lines()] == [
        (1, Path(name)) for name in NAMES
    ]
    for number, line in enumerate(lines()):
        (output,) = line["outputs"]
        assert output["values"] == [[number, 20, 10]]
        assert output["top"][0]["label"] == ("red" if number >= 20 else "green")
    assert sorted(os.listdir()) == ["labels", "model", "out.jsonl", "photos"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and any name")
def test_a_folder_as_people_have_them():
    os.mkdir("photos/more")
    odd = os.fsdecode(b"photos/more/caf\xe9.jpg")
    Image.new("L", (3, 3), 7).save(odd)
    np.save("photos/more/nan.npy", np.full((1, 4, 4, 3), np.nan, np.float32))
    os.symlink("..", "photos/more/loop")
    Path("photos/.DS_Store").touch()
    Path(NAMES[3]).write_bytes(Path(NAMES[3]).read_bytes()[:50])
    Path("photos/\x1b[2Jnotes.txt").write_text("no photo")
    os.symlink("absent", "photos/broken")
    os.mkfifo("photos/pipe")
    np.save("photos/small.npy", np.zeros(2, np.float32))
    for _ in range(2):  # The second time, the results are in the folder.
        result = invoke("run", "model", "photos", *RAW, "--output", "photos/out.jsonl")
        found = {Path(line["file"]).name: line for line in lines("photos/out.jsonl")}
        errors = {name: line["error"] for name, line in found.items() if "outputs" not in line}
        assert result.exit_code == 1 and "5 of 46 files failed" in result.output
    causes = {
        "\x1b[2Jnotes.txt": "neither a photo",
        "03.png": "cannot decode",
        "broken": "No such file",
        "pipe": "not a regular file",
        "small.npy": "must have the shape",
    }
    assert errors.keys() == causes.keys() and all(causes[k] in errors[k] for k in causes)
    assert "\\x1b[2Jnotes.txt" in result.output and "small.npy" in result.output
    assert found[Path(odd).name]["outputs"][0]["values"] == [[7] * 3]
    assert found["nan.npy"]["outputs"][0]["values"] == [[None] * 3]
    assert found["39.png"]["outputs"][0]["values"] == [[39, 20, 10]]


def test_files_by_name_and_large_outputs():
    result = invoke("run", "model", *NAMES[1::-1], "--output", "out.jsonl", "--max-values", 2)
    assert "Pixels are scaled" in result.stdout and "Ran 2 of 2 files" in result.stdout
    assert [Path(line["file"]).name for line in lines()] == ["01.png", "00.png"]
    assert "values" not in lines()[0]["outputs"][0] and lines()[1]["outputs"][0]["min"] == -1


def test_ctrl_c_keeps_the_earlier_results_and_those_so_far(monkeypatch):
    Path("out.jsonl").write_text("earlier")
    calls, run = [], cld.Model.run

    def interrupted(model, *inputs):
        calls.append(model)
        if len(calls) > 25:
            raise KeyboardInterrupt
        return run(model, *inputs)

    monkeypatch.setattr(cld.Model, "run", interrupted)
    result = invoke("run", "model", "photos", "--output", "out.jsonl")
    assert result.exit_code == 1 and "out.jsonl.partial" in result.output
    assert Path("out.jsonl").read_text() == "earlier" and len(lines("out.jsonl.partial")) == 25


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("photos", "need --output FILE.jsonl"),
        ("photos --output out.npz", "need --output FILE.jsonl"),
        ("photos/00.png --max-values 3", "need --output FILE.jsonl"),
        ("empty --output out.jsonl", "no file to run"),
        ("phtos --output out.jsonl", "cannot read phtos"),
        ("photos --output absent/out.jsonl", "cannot write"),
        ("photos --output out.jsonl --mean 0,0 --std 1", "one number, or 3"),
    ],
)
def test_what_would_fail_for_every_file_fails_at_once(arguments, cause):
    os.mkdir("empty")
    result = invoke("run", "model", *arguments.split())
    assert result.exit_code == 1 and cause in result.output and not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("dtype", "zero_point", "flags", "real"),
    [
        ("int8", -128, (), [3.5, 10, 5]),
        ("uint8", 0, (), [3.5, 10, 5]),
        ("int8", 3, ("--mean", 10, "--std", 1), [-3, 10, 0]),
        ("uint8", 3, ("--mean", 10, "--std", 1), [-1.5, 10, 0]),
    ],
)
def test_quantized_inputs_and_outputs_are_real_numbers(dtype, zero_point, flags, real):
    builder, scale = cld.ModelBuilder(), cld.Quantization((0.5,), (zero_point,))
    Path("echo").write_bytes(builder.build(builder.input((1, 1, 1, 3), dtype, quantization=scale)))
    document("run", "echo", NAMES[7], *flags, "--output", "out.jsonl")
    assert lines()[0]["outputs"][0]["values"] == [[[real]]]


def test_complex_outputs_are_pairs():
    builder = cld.ModelBuilder()
    Path("echo").write_bytes(builder.build(builder.input((2,), "complex64")))
    np.save("z.npy", np.array([1 + 2j, -3j], np.complex64))
    document("run", "echo", "z.npy", "--output", "out.jsonl")
    (output,) = lines()[0]["outputs"]
    assert (output["values"], output["min"]) == ([[1, 2], [0, -3]], -3)


def test_no_file_sees_the_state_that_another_left():
    Path("total").write_bytes(own_models()["CALL_ONCE"])  # A running total.
    np.save("ones.npy", np.ones((1, 8), np.float32))
    document("run", "total", "ones.npy", "ones.npy", "--output", "out.jsonl")
    assert [line["outputs"][0]["max"] for line in lines()] == [1, 1]
    assert document("run", "total", "ones.npy")["outputs"][0]["max"] == 1


@pytest.mark.parametrize("name", ["../up", "/root", "C:/drive", "a\\b", "\x1b[2J"])
def test_an_outputs_name_is_no_path(name):
    builder = cld.ModelBuilder()
    Path("echo").write_bytes(builder.build(builder.input((1, 1, 1, 3), name=name)))
    document("run", "echo", NAMES[0], "--output", "out.npz")
    assert np.load("out.npz").files == ["out0"]
