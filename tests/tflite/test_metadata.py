import contextlib
import random
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from PIL import Image

import cl_delegate as cld
from cl_delegate.tflite.metadata import read_metadata
from cl_delegate.tflite.source import content_of
from tests.cli.commands import document, invoke
from tests.support import case, noise
from tests.tflite.described import described, labelled_by, scaled_by, zipped
from tools import accuracy

PLAIN = case(lambda op, x: op("MEAN", x, [1, 2]), (1, 4, 6, 3)).model
NEGATE = case(lambda op, x: op("NEG", x), (3,)).model
FILES = {"readme": b"Hello", "en.txt": "\ufeffred\r\n\r\nblüe\r\n".encode(), "de.txt": b"rot"}
SCALING = scaled_by([100, 0, 50], [2, 4, 1])
DESCRIBED = described(PLAIN, [SCALING], [labelled_by("absent", "en.txt", "de.txt")], FILES)
BUNDLE = b"\0\0" + zipped(
    {"a.tflite": PLAIN, "notes": b"x", "inner.task": zipped({"B": NEGATE})},
    method=zipfile.ZIP_DEFLATED,
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (9, 9), (200, 100, 50)).save("photo.png")
    return tmp_path


def test_metadata_from_a_fresh_and_from_a_stored_plan():
    for _ in range(2):
        metadata = cld.load(DESCRIBED, store_plans=True).metadata
        assert (metadata.name, metadata.license, metadata.author) == ("Colours", "MIT", "")
        assert (metadata.inputs[0].mean, metadata.inputs[0].std) == ((100, 0, 50), (2, 4, 1))
        assert metadata.outputs[0].labels == ("red", "", "blüe") and metadata.files == FILES


def test_a_file_that_says_nothing_or_only_has_files():
    model = cld.load(PLAIN)
    assert model.metadata.inputs == model.metadata.outputs == (cld.TensorMetadata(),)
    assert cld.load(zipped({"a.json": b"{}"}, PLAIN)).metadata.files == {"a.json": b"{}"}
    with cld.load(PLAIN) as closed:
        pass
    with pytest.raises(cld.InputError, match="closed"):
        _ = closed.metadata


def test_published_metadata(shared):
    def of(name):
        return read_metadata(accuracy.model_path(name).read_bytes(), 1, 1)

    assert of("mobilenet_v2_int8").outputs[0].labels[286] == "Egyptian cat"
    (image,) = of("selfie_segmentation").inputs
    assert (image.mean, image.std) == ((0,), (255,))


def test_damaged_metadata_stops_no_model(folder):
    (folder / "model").write_bytes(described(PLAIN, [SCALING, SCALING], []))
    with pytest.raises(cld.ModelError, match="describes 2 inputs, and the model has 1"):
        _ = cld.load("model").metadata
    assert "without metadata" in document("run", "model", "photo.png")["notes"][0]


def test_random_damage_gives_only_our_errors():
    chance = random.Random(0)
    for _ in range(600):
        model, bundle = bytearray(DESCRIBED), bytearray(BUNDLE)
        for content in (model, bundle) * 3:
            content[chance.randrange(len(content))] = chance.randrange(256)
        with contextlib.suppress(cld.Error):
            read_metadata(bytes(model), 1, 1)
        with contextlib.suppress(cld.Error):
            assert content_of(bundle, member="inner.task/B")[0] == NEGATE


def test_run_follows_the_metadata_unless_flags_say_otherwise(folder):
    def top(*flags):
        (output,) = document("run", "model", "photo.png", *flags)["outputs"]
        return [(entry["label"], round(entry["score"], 3)) for entry in output["top"]]

    (folder / "model").write_bytes(DESCRIBED)
    (folder / "labels").write_text("r\ng\nb\n")
    assert top() == [("red", 50), ("", 25), ("blüe", 0)]
    assert top("--mean", 0, "--std", 1, "--labels", "labels") == [("r", 200), ("g", 100), ("b", 50)]
    assert "--mean 100,0,50 --std 2,4,1" in invoke("run", "model", "photo.png").stdout
    invoke("run", "model", "photo.png", "--output", "all.jsonl")
    assert '"label": "red", "score": 50' in (folder / "all.jsonl").read_text()
    assert "Attached: 'readme', 5 bytes" in invoke("inspect", "model").stdout


@pytest.mark.parametrize(("dtype", "largest"), [("uint8", 200), ("int8", 100)])
def test_the_metadata_scales_int8_but_not_uint8(folder, dtype, largest):
    builder = cld.ModelBuilder()
    x = builder.input((1, 2, 2, 3), dtype, quantization=cld.Quantization((1.0,), (0,)))
    (folder / "model").write_bytes(described(builder.build(x), [scaled_by([0], [2])], []))
    assert document("run", "model", "photo.png")["outputs"][0]["max"] == largest


def test_metadata_that_does_not_fit(folder):
    (folder / "few").write_bytes(described(PLAIN, [], [labelled_by("de.txt")], FILES))
    assert "1 labels are not used" in invoke("run", "few", "photo.png").stdout
    (folder / "zero").write_bytes(described(PLAIN, [scaled_by([0], [0])], []))
    assert "give --mean and --std" in invoke("run", "zero", "photo.png").output


def test_members_of_a_bundle(folder):
    (folder / "both.task").write_bytes(BUNDLE)
    x = noise((3,))
    for source in ("both.task", BUNDLE):
        assert cld.load(source, member="a.tflite").inputs[0].shape == (1, 4, 6, 3)
        assert np.array_equal(cld.load(source, member="inner.task/B").run(x)[0], -x)
    assert cld.BatchPredictor(BUNDLE, member="a.tflite").model.outputs[0].shape == (1, 3)
    assert document("run", "both.task", "photo.png", "--member", "a.tflite")["outputs"]
    for command in ("inspect", "bench", "profile", "tune", "verify", "dump-kernels -o out"):
        result = invoke(*command.split(), "both.task", "--member", "b")
        assert "has no model 'b'. It has: 'a.tflite', 'inner.task/B'" in result.output


def nested(depth):
    return zipped({"z": nested(depth - 1) if depth else PLAIN})


@pytest.mark.parametrize(
    ("content", "member", "cause"),
    [
        (BUNDLE, None, "is a bundle.*member=NAME.*: 'a.tflite', 'inner.task/B'$"),
        (BUNDLE, "notes", "has no model 'notes'"),
        (BUNDLE, 0, "not 0"),
        (PLAIN, "a.tflite", "not a bundle"),
        (zipped({}), None, "holds none"),
        (BUNDLE[:200], "a.tflite", "zip archive cannot be read"),
        (zipped({"a": PLAIN}, method=zipfile.ZIP_BZIP2), "a", "another method than deflate"),
        (nested(9), None, "nested more than 4 deep"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_bundles(content, member, cause):
    with pytest.raises(cld.Error, match=cause):
        cld.load(content, member=member)


def test_what_a_zip_unpacks_to_is_bounded():
    large = PLAIN + bytes(40 << 20)
    bundle = zipped({"a": large}, method=zipfile.ZIP_DEFLATED)
    size = struct.pack("<I", len(large))
    tracemalloc.start()
    try:
        with pytest.raises(cld.ModelError, match="bytes of unpacked data"):
            cld.load(bundle, member="a")
        with pytest.raises(cld.ModelError, match="bytes of unpacked data"):
            read_metadata(PLAIN + bundle, 1, 1)
        with pytest.raises(cld.ModelError, match="Bad CRC"):
            cld.load(bundle.replace(size, struct.pack("<I", 5000)), member="a")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
