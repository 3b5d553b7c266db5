import json

import pytest

import cl_delegate as cld
from cl_delegate.cli.labels.files import read_labels

COLOURS = ["red", "light green", "blüe"]


@pytest.fixture
def read(tmp_path):
    def names_and_notes(content, classes=3, name="labels", **keywords):
        path, notes = tmp_path / name, []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        labels = read_labels(path)
        (names,) = labels.fitted([classes], notes, **keywords)
        if names is None:
            raise cld.InputError(labels.describe() + labels.doubts())
        return [names.get(index) for index in range(classes)], " ".join(notes)

    return names_and_notes


@pytest.mark.parametrize(
    "content",
    [
        "red\nlight green\nblüe",
        "\ufeffred\r\nlight green\r\nblüe\r\n\r\n",
        "red\nlight green\nblüe\n".encode("utf-16"),
        "0 red\n1  light green\n2\tblüe\n",
        "2: blüe\n0: red\n1: light green\n",
        "1,red\n2,light green\n3,blüe\n",
        "0.0,red\n1.0,light green\n2.0,blüe\n",
        "id,name\n2.0,blüe\n0.0,red\n1.0,light green\n",
        "0 - red\n1 - light green\n2 - blüe\n",
        "background\nred\nlight green\nblüe\n",
        "red\n\nlight green\n\nblüe\n",
        "red\nlight green\nblüe\n\nA remark.\n",
        '"0","red"\n"1","light green"\n"2","blüe"\n',
        "0,red,\n1,light green,,\n,,\n2,blüe,\n",
        '"red"\n"light green"\n"blüe"\n',
        "red;\nlight green;\nblüe;\n",
        "red, light green, blüe\n",
        "blüe,2\nred,0\nlight green,1\n",
        "Label\nred\nlight green\nblüe\n",
        "Class ID;Class name\n2;blüe\n0;red\n1;light green\n",
        'index,mid,display_name\n0,/m/1,red\n1,/m/2,"light green"\n2,/m/3,blüe\n',
        "\tmid\tname\n1\t/m/2\tlight green\n0\t/m/1\tred\n2\t/m/3\tblüe\n",
        "name,count\nred,7\nlight green,1\nblüe,2\n",
        "label,class\n2,blüe\n0,red\n1,light green\n",
        "# Colours\n\nred\n#pink\nlight green\nblüe\n",
        "# Colours\n0 red\n1 light green\n2 blüe\n",
        "path: ../data  # A remark.\nnc: 3\nnames:\n  0: red\n  1: light green\n  2: blüe\n",
        "names: [red, 'light green', blüe]\n",
        "- red\n- light green\n- blüe\n",
        "{0: 'red',\n 1: 'light green',\n 2: \"blüe\"}",
        json.dumps(COLOURS, indent="\t"),
        json.dumps({"blüe": 2, "red": 0, "light green": 1}),
        json.dumps({"model_type": "vit", "id2label": dict(enumerate(COLOURS))}),
        json.dumps({i: [f"n0{i}", name] for i, name in enumerate(COLOURS)}),
        json.dumps({"categories": [{"id": i, "name": n} for i, n in enumerate(COLOURS, 1)]}),
        "".join(
            f'item {{\n name: "/m/{i}"\n id: {i}\n display_name: "{name}" point {{ id: 9 }}}}\n'
            for i, name in enumerate(COLOURS, 1)
        ),
    ],
)
def test_forms_that_leave_no_doubt(read, content):
    assert read(content) == (COLOURS, "")


@pytest.mark.parametrize(
    "names",
    [
        ["7", "8", "9"],
        ["10 of spades", "2 of spades", "3 of spades"],
        ["3 of spades", "1 of spades", "2 of spades"],
        ["1 finger", "2 fingers", "3 fingers"],
        ["fist", "1 finger", "2 fingers"],
        ["tench, Tinca tinca", "hen", "hay, straw"],
        ["[PAD]", "[UNK]", "the"],
        ["#", ",", '"'],
        ["class 1", "class 2", "class 3"],
        ['"Big" Ben', '12" pizza', "no"],
    ],
)
def test_names_that_look_like_something_else(read, names):
    assert read("\n".join(names)) == (names, "")


def test_commas_and_words_survive(read):
    assert read('0,tench, Tinca\n1,"hay, straw"\n2,,')[0] == ["tench, Tinca", "hay, straw", ","]
    assert read("names: [no, on, 010]")[0] == ["no", "on", "010"]


@pytest.mark.parametrize(
    ("content", "names", "note"),
    [
        ("label\nsticker\ntag", ["label", "sticker", "tag"], "'label', counts as a name"),
        ("#1 fan\nb\nc", ["#1 fan", "b", "c"], "line 1, '#1 fan', counts as a name"),
        ("5 cents\n1 euro\n20 pence", ["5 cents", "1 euro", "20 pence"], "part of the names"),
        ("0 a\n1 b\n1 c", ["0 a", "1 b", "1 c"], "several lines begin with 1"),
        ("0 a\nb\n2 c\n3 d", ["0 a", "b", "2 c", "3 d"], "'b' has no index"),
        ("2 c\n0 a\n1 b", ["a", "b", "c"], "counts as its class index"),
        ("My pets\n1 b\n0 a\n2 c", ["a", "b", "c"], "'My pets' counts as a title"),
        ("Nr;Tier\n1;a\n2;b\n3;c", ["a", "b", "c"], "counts as a title"),
    ],
)
def test_a_doubtful_reading_is_announced(read, content, names, note):
    found, notes = read(content, len(names))
    assert found == names and note in notes


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (COLOURS, "cp1252"),
        (["crème brûlée", "pâté", "œuf"], "cp1252"),
        (["é", "è", "à"], "cp1252"),
        (["кошка", "собака", "птица"], "cp1251"),
        (["γάτα", "σκύλος", "πουλί"], "cp1253"),
        (["猫", "犬", "りんご"], "cp932"),
    ],
)
def test_older_encodings(read, names, encoding):
    found, notes = read("\r".join(names).encode(encoding))
    assert found == names and encoding[2:] in notes


def test_only_a_detector_may_have_a_spare_index(read):
    content = "0  person\n1  car\n2  car\n3  hair brush\n"
    names, notes = read(content, is_detector=True)
    assert names == ["person", "car", "car"] and "index 3, 'hair brush', is beyond" in notes
    assert read("0 unlabeled\n1 a\n2 b\n3 c", is_detector=True) == (["a", "b", "c"], "")
    with pytest.raises(cld.InputError, match="gives the class indices 0 to 3"):
        read(content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", "", "holds no labels"),
        ("a", b"PK\3\4...", "workbook"),
        ("a", "My pets\na\nb\nc", r"names 4 classes \(from 'My pets' to 'c'\)"),
        ("a", "id,name\n0,a\n0,b\n1,c", "gives the index 0 to 2 classes"),
        ("a", '[\n"a"\n]', "names 1 classes"),
        ("a.json", '[\n"a",\n"b"', "not valid JSON at line 3"),
        ("a.json", "[" * 5000, "not valid JSON"),
        ("a.json", '{"colour": "red"}', "one of the keys names, id2label"),
        ("a.json", "[{}, {}, {}]", "has no name"),
        ("a.yaml", "names:\n  a: b", "neither pairs"),
        ("a.pbtxt", "item { id: 1 name: 'a' }\nitem { id: 1 name: 'b' }", "index 1 to several"),
        ("a.pbtxt", "item { id: 2 name: 'a' }\nitem { name: 'b' }", "index of 'b'"),
    ],
    ids=lambda item: str(item)[:20],
)
def test_errors_name_the_cause(read, name, content, cause):
    with pytest.raises(cld.InputError, match=cause):
        read(content, name=name)
