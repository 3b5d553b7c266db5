import os
import subprocess
import sys
import threading

import click
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import cl_delegate as cld
from cl_delegate.cli import common
from cl_delegate.cli.main import main
from cl_delegate.driver import discovery
from cl_delegate.runtime.executor import executable
from tests.cli.commands import document, invoke
from tests.support import case, noise

COLOUR = (200, 100, 50)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """A classifier of mean colour, a model that returns its photo, and one with two inputs."""
    monkeypatch.chdir(tmp_path)
    models = {
        "colour": case(lambda op, x: op("MEAN", x, [1, 2]), (1, 4, 6, 3)),
        "echo": case(lambda op, x: x, (1, 4, 6, 3)),
        "minus": case(lambda op, a, b: op("SUB", a, b), (2, 3), (2, 3)),
    }
    for name, subject in models.items():
        (tmp_path / name).write_bytes(subject.model)
    Image.new("RGB", (31, 17), COLOUR).save("photo.png")
    for name, seed in (("a", 1), ("b", 2)):
        np.save(f"{name}.npy", noise((2, 3), seed=seed))


def output_of(model, *arguments):
    document("run", model, *arguments, "--output", "result")
    with np.load("result") as arrays:
        return arrays[arrays.files[0]]


def pixels_of(path):
    return output_of("echo", path, "--mean", 0, "--std", 1)[0]


def test_the_cat_is_an_egyptian_cat(shared):
    models = shared / "models"
    files = models / "mobilenet_v1_025_f32.tflite", models / "inputs/cat.jpg"
    labels = models / "inputs/imagenet_labels.txt"
    result = invoke("run", *files, "--mean", 127.5, "--std", 127.5, "--labels", labels)
    assert result.stdout.splitlines()[1].split() == ["0.472", "286", "Egyptian", "cat"]


def test_a_detector_names_its_boxes(shared):
    models = shared / "models"
    files = models / "ssd_mobilenet_v1_uint8.tflite", models / "inputs/cat.jpg"
    result = invoke("run", *files, "--labels", models / "inputs/coco_labels.txt")
    header, best = (line.split() for line in result.stdout.splitlines()[:2])
    assert header[3:] == ["top", "left", "bottom", "right"] and best[:3] == ["0.719", "16", "cat"]
    top, left, bottom, right = map(float, best[3:])
    assert top < 0.5 < bottom and left < 0.5 < right
    wrong = invoke("run", *files, "--labels", models / "inputs/pascal_voc_labels.txt")
    assert "the detector has 90" in wrong.output


def test_segmentation_gives_shares_of_pixels(shared):
    models = shared / "models"
    files = models / "deeplabv3_257_f32.tflite", models / "inputs/grace_hopper.bmp"
    top = document("run", *files, "--labels", models / "inputs/pascal_voc_labels.txt")["outputs"][
        0
    ]["top"]
    assert (top[0]["label"], round(top[0]["score"], 3)) == ("person", 0.619)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        *(
            (name, Image.new("RGB", (640, 3), COLOUR), COLOUR)
            for name in ("x.jpg", "x.bmp", "x.webp")
        ),
        ("grey.png", Image.new("L", (1, 1), 77), (77,) * 3),
        ("palette.png", Image.new("RGB", (9, 9), COLOUR).quantize(), COLOUR),
        ("opaque.png", Image.new("RGBA", (9, 9), (*COLOUR, 255)), COLOUR),
        ("clear.png", Image.new("RGBA", (9, 9), (*COLOUR, 0)), (255,) * 3),
        ("cmyk.jpg", Image.new("RGB", (9, 9), COLOUR).convert("CMYK"), COLOUR),
        ("deep.png", Image.fromarray(np.full((9, 9), 77 * 257, np.uint16)), (77,) * 3),
    ],
)
def test_photos_as_people_have_them(name, image, expected):
    image.save(name, quality=100)
    os.rename(name, "no suffix")
    np.testing.assert_allclose(pixels_of("no suffix"), np.broadcast_to(expected, (4, 6, 3)), atol=2)


def test_exif_rotation():
    upright = noise((4, 6, 3), "uint8")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("turned.png", exif=exif)
    np.testing.assert_array_equal(pixels_of("turned.png"), upright)


@pytest.mark.parametrize(
    ("shape", "dtype", "first_pixel"),
    [
        ((1, 3, 5, 6), "float32", [200, 100, 50]),
        ((1, 5, 6, 1), "float32", [124]),
        ((5, 6, 4), "float32", [200, 100, 50, 0]),
        ((1, None, None, 3), "uint8", [200, 100, 50]),
    ],
)
def test_other_inputs_for_photos(tmp_path, shape, dtype, first_pixel):
    builder = cld.ModelBuilder()
    (tmp_path / "other").write_bytes(builder.build(builder.input(shape, dtype)))
    found = output_of("other", "photo.png", *["--mean", 0, "--std", 1] * (dtype == "float32"))
    assert found.shape == (shape if None not in shape else (1, 17, 31, 3))
    pixels = found.transpose(0, 2, 3, 1) if shape[1] == 3 else found
    assert pixels.reshape(-1, len(first_pixel))[0].tolist() == first_pixel


def test_scaling_is_said_or_given():
    assert "--mean 127.5 --std 127.5" in invoke("run", "colour", "photo.png").stdout
    np.testing.assert_allclose(
        output_of("colour", "photo.png")[0], np.array(COLOUR) / 127.5 - 1, rtol=1e-5
    )
    per_colour = output_of("colour", "photo.png", "--mean", "100,0,50", "--std", "2,4,1")
    np.testing.assert_allclose(per_colour, [[50, 25, 0]], rtol=1e-6)


def test_labels_and_what_was_doubtful_about_them(tmp_path):
    names = ["красный", "зелёный", "синий"]
    (tmp_path / "labels").write_bytes("\n".join(names).encode("cp1251"))
    report = document("run", "colour", "photo.png", "--labels", "labels")
    assert [entry["label"] for entry in report["outputs"][0]["top"]] == names
    assert "was read as Windows-1251" in report["notes"][-1]


def test_a_label_that_the_output_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "labels").write_text("赤\n緑\n青\n", "utf-8")
    arguments = ["run", "colour", "photo.png", "--labels", "labels"]
    result = CliRunner(charset="ascii").invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and "\\u8d64" in result.stdout


def test_arrays_by_order_and_by_name():
    a, b = np.load("a.npy"), np.load("b.npy")
    np.savez("ordered.npz", a, b)
    np.savez("named.npz", input1=b, input0=a, extra=b)
    np.savez("numbered.npz", in1=b, in0=a)
    for files in (["a.npy", "b.npy"], ["ordered.npz"], ["named.npz"], ["numbered.npz"]):
        np.testing.assert_array_equal(output_of("minus", *files), a - b)


def test_summary_and_options():
    np.save("nan.npy", np.full((2, 3), np.nan, np.float32))
    flags = (
        "--precision",
        "f16",
        "--storage",
        "texture_2d",
        "--device",
        cld.cl.CLDevice.select().name,
    )
    (summary,) = document("run", "minus", "a.npy", "a.npy", *flags)["outputs"]
    assert (summary["shape"], summary["min"], summary["max"]) == ([2, 3], 0, 0)
    assert document("run", "minus", "a.npy", "nan.npy")["outputs"][0]["not_finite"] == 6
    assert "6 NaN" in invoke("run", "minus", "a.npy", "nan.npy").stdout


def test_a_long_build_shows_progress(monkeypatch):
    """The build here lasts until a line has been printed during it."""
    printed, echo, build = threading.Event(), click.echo, executable.BoundKernel

    def echo_and_tell(text, **options):
        echo(text, **options)
        if "0 of 1" in text:
            printed.set()

    monkeypatch.setattr(common, "_SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(click, "echo", echo_and_tell)
    monkeypatch.setattr(
        executable, "BoundKernel", lambda *a, **k: printed.wait(60) and build(*a, **k)
    )
    assert "Building kernels: 0 of 1" in invoke("run", "minus", "a.npy", "b.npy").output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent photo.png", "cannot read absent: No such file"),
        ("photo.png photo.png", "not a .tflite model"),
        ("colour absent.jpg", "cannot read absent.jpg"),
        ("colour minus", "neither a photo"),
        ("colour cut.png", "cannot decode"),
        ("colour a.npy", "must have the shape (1, 4, 6, 3), not (2, 3)"),
        ("minus a.npy doubles.npy", "must be float32, not float64"),
        ("minus a.npy pickled.npy", "cannot read arrays"),
        ("minus a.npy", "the model takes 2"),
        ("minus a.npy a.npy a.npy", "one input too many"),
        ("minus unknown.npz", "Name the arrays"),
        ("minus photo.png a.npy", "not one photo"),
        ("minus a.npy b.npy --mean 0 --std 1", "no input is one"),
        ("colour photo.png --mean 0", "go together"),
        ("colour photo.png --mean 0 --std 0", "cannot be zero"),
        ("colour photo.png --mean 0,1 --std 1", "one number, or 3"),
        ("colour photo.png --labels two.txt", "names 2 classes"),
        ("colour photo.png --labels photo.png", "holds no labels"),
        ("colour photo.png --output photo.png", "would overwrite"),
        ("colour photo.png --output absent/x.npz", "cannot write"),
        ("colour photo.png --device abacus", "matches no OpenCL device"),
    ],
)
def test_errors_are_short_and_name_the_cause(tmp_path, arguments, cause):
    np.save("doubles.npy", np.zeros((2, 3)))
    np.save("pickled.npy", np.array([{}]))
    np.savez("unknown.npz", p=1, q=2)
    (tmp_path / "two.txt").write_text("a\nb\n")
    (tmp_path / "cut.png").write_bytes((tmp_path / "photo.png").read_bytes()[:60])
    result = invoke("run", *arguments.split())
    assert result.exit_code == 1 and cause in result.output
    assert len([line for line in result.output.splitlines() if "Building" not in line]) == 1


@pytest.mark.parametrize("arguments", ["devices", "run colour photo.png", "inspect colour"])
def test_a_machine_without_opencl(tmp_path, arguments):
    (tmp_path / "none.icd").write_text("")
    variables = os.environ | {
        "OCL_ICD_VENDORS": str(tmp_path / "none.icd"),
        "OCL_ICD_FILENAMES": "",
    }
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-m", "cl_delegate", *arguments.split()]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "no OpenCL device was found. Install" in result.stderr


def test_devices(environment):
    (default,) = (entry for entry in document("devices") if entry["default"])
    assert (default["name"], default["problem"]) == (environment.device.name, None)
    assert "BUFFER" in default["storages"] and default["name"] in invoke("devices").stdout


def test_a_driver_that_is_registered_twice(monkeypatch):
    once = discovery.all_devices()
    monkeypatch.setattr(discovery, "all_devices", lambda: once * 2)
    marks = [entry["default"] for entry in document("devices")]
    assert (len(marks), sum(marks)) == (2 * len(once), 1)


def test_inspect(tmp_path):
    report = document("inspect", "minus", "--storage", "BUFFER")
    assert (report["operators"], report["unsupported"]) == ({"SUB": 1}, [])
    assert [tensor["name"] for tensor in report["inputs"]] == ["input0", "input1"]
    assert [o["operators"] for o in report["plan"]["operations"]].count(["SUB"]) == 1
    assert "elementwise" in invoke("inspect", "minus").stdout
    (tmp_path / "foreign").write_bytes(
        case(lambda op, x: op("Convolution2DTransposeBias", x, x), (1, 1, 1, 1)).model.replace(
            b"Bias", b"Boas"
        )
    )
    assert "node 0 (CUSTOM:Convolution2DTransposeBoas)" in invoke("inspect", "foreign").stdout
