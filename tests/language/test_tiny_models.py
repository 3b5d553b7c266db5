"""The tiny public language models, against PyTorch's greedy tokens."""

import threading

import numpy as np
import pytest

import cl_delegate as cld
from cl_delegate.cl import buffer
from cl_delegate.language import step_plans
from cl_delegate.language.container import Container, Section, SectionKind
from cl_delegate.language.engine import Engine
from cl_delegate.language.model import engine_of
from cl_delegate.tflite import decoding
from cl_delegate.tflite.reader import read_network
from cl_delegate.tflite.writer import write_network
from tests import quick_builds
from tests.cli.commands import document, invoke
from tests.language.files import answers, changed, message, tiny
from tools.language_oracle import litert_logits


@pytest.fixture(scope="module")
def path(shared):
    return tiny(shared, "tiny_llama")


@pytest.fixture(scope="module")
def known(shared):
    return answers(shared, "tiny_llama")


@pytest.fixture(scope="module")
def model(path):
    with quick_builds.enabled():
        return cld.LanguageModel(path)


def ids_of(tokens):
    return [token.id for token in tokens]


@pytest.mark.parametrize("name", ["tiny_llama", "tiny_llama_composites", "tiny_gemma4"])
def test_greedy_tokens_are_pytorchs(shared, name):
    with cld.LanguageModel(tiny(shared, name)) as model:
        for case in answers(shared, name):
            assert model.tokenize(case["prompt"]) == case["prompt_tokens"]
            assert model.detokenize(case["prompt_tokens"]) == case["prompt"]
            tokens = list(model.generate(case["prompt"], max_tokens=24))
            assert ids_of(tokens) == case["greedy_tokens"]
            assert "".join(token.text for token in tokens) == model.detokenize(ids_of(tokens))


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [
        ("tiny_llama", "f32", 1e-4),
        ("tiny_llama_int4", "f32", 1e-4),
        ("tiny_llama_int4", "f16", 1e-2),
    ],
)
def test_logits_are_those_of_the_dequantized_model(shared, known, name, precision, tolerance):
    ids = known[2]["prompt_tokens"][:40]
    with cld.LanguageModel(tiny(shared, name), precision=precision) as model:
        found, wanted = (
            engine_of(model).logits(ids, 30),
            litert_logits(tiny(shared, name), ids)[30:],
        )
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def test_a_token_allocates_nothing(model, known, monkeypatch):
    tokens = model.generate("A", max_tokens=24)
    next(tokens)
    monkeypatch.setattr(buffer, "allocate", None)
    assert ids_of(tokens) == known[0]["greedy_tokens"][1:] and tokens.stop_reason == "max_tokens"


def test_a_second_start_compiles_nothing(path, known, monkeypatch):
    for _start in range(2):
        with cld.LanguageModel(path) as model:
            assert ids_of(model.generate(known[1]["prompt"], 24)) == known[1]["greedy_tokens"]
        monkeypatch.setattr(step_plans, "step_graphs", None)


def test_a_seed_repeats_a_text(model):
    texts = [ids_of(model.generate("A", 12, 1.5, 50, 0.9, seed)) for seed in (1, 2, None, None, 1)]
    assert texts[0] == texts[-1] and len(set(map(tuple, texts))) == 4


def test_texts_take_turns_and_share_threads(model, known):
    streams = [model.generate(case["prompt"], max_tokens=5) for case in known]
    in_turns = [ids_of(text) for text in zip(*zip(*streams, strict=True), strict=True)]
    in_threads = [[] for _ in known]
    threads = [
        threading.Thread(target=text.extend, args=[model.generate(case["prompt"], max_tokens=5)])
        for text, case in zip(in_threads, known, strict=True)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert in_turns == list(map(ids_of, in_threads)) == [c["greedy_tokens"][:5] for c in known]


def test_a_chat_keeps_its_cache(model, monkeypatch):
    chat, starts, write = model.chat(system="A"), [], Engine._write_control
    reply = "".join(token.text for token in chat.send("The buffer", max_tokens=3))
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "_write_control", lambda *a: (starts.append(a[1]), write(*a)))
        second = ids_of(chat.send("A queue", max_tokens=8))
    turns = [("system", "A"), ("user", "The buffer"), ("assistant", reply), ("user", "A queue")]
    whole = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    assert second == ids_of(model.generate(whole + "<|im_start|>assistant\n", max_tokens=8))
    assert starts[0] >= len(model.tokenize(whole[: whole.index("assistant")]))
    with pytest.raises(cld.InputError, match=r"conversation has .* longer than the model's cache"):
        chat.send("A queue " * 60)
    assert len(chat._messages) == 5


def test_a_full_cache_ends_the_text(model, path, known):
    """The last prefill step would not fit, and must not be moved back over earlier tokens."""
    prompt = (2 * known[2]["prompt_tokens"])[:126]
    with pytest.warns(RuntimeWarning, match="cache of 128 tokens is full"):
        ids = ids_of(tokens := model.generate(prompt, max_tokens=None))
    assert tokens.stop_reason == "cache_full"
    assert ids == litert_logits(path, prompt + ids[:2])[-3:].argmax(1).tolist()
    engine = engine_of(model)
    assert engine._next_step(100, 20) == ("prefill_8", 8, 8) and engine._next_step(121, 5)[1] == 1


def test_an_interruption_leaves_the_model_usable(model, known, monkeypatch):
    for method in ("_enqueue", "_receive"):
        original, calls = getattr(Engine, method), iter(range(3))

        def interrupted(*arguments, original=original, calls=calls):
            if next(calls) == 2:
                raise KeyboardInterrupt
            return original(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Engine, method, interrupted)
            list(model.generate(known[2]["prompt"]))
        assert ids_of(model.generate(known[1]["prompt"], 24)) == known[1]["greedy_tokens"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prompt": [1, 384]}, "id 384 is outside the vocabulary"),
        ({"prompt": [-1]}, "id -1 is outside the vocabulary"),
        ({"prompt": [1.0]}, "is an integer"),
        ({"prompt": b"A"}, "list of token ids"),
        ({"prompt": ""}, "is empty"),
        ({"prompt": "\ud800"}, "not valid Unicode"),
        ({"prompt": [5] * 129}, "129 tokens, and is longer than the model's cache"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": np.nan}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 0}, "top_p"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_refused_at_once(model, arguments, cause):
    with pytest.raises(cld.InputError, match=cause):
        model.generate(**{"prompt": "A"} | arguments)


def test_a_closed_model_and_a_changed_file(path, tmp_path):
    (copy := tmp_path / "copy").write_bytes(path.read_bytes())
    with cld.LanguageModel(copy) as model:
        tokens = model.generate("A")
        with copy.open("ab") as file:
            file.write(b"more")
        with pytest.raises(cld.ModelError, match="has changed since it was opened"):
            next(model.generate([5] * 20))
    with pytest.raises(cld.InputError, match="has been closed"):
        next(tokens)


def test_start_stop_and_suppressed_tokens(path, known):
    wanted = known[1]["greedy_tokens"]  # Its 308 comes at 1, 7 and 9.
    first, *rest = known[1]["prompt_tokens"]
    stops = [{"ids": {"ids": ids}} for ids in (wanted[7:9], wanted[6:9])]
    edited = changed(path, message("Metadata", start={"ids": {"ids": [first]}}, stops=stops))
    with cld.LanguageModel(edited) as model:
        for prompt in (model.detokenize(rest), known[1]["prompt"], [first, *rest]):
            assert ids_of(tokens := model.generate(prompt)) == wanted[:7]
            assert tokens.stop_reason == "stop_token"
        assert ids_of(model.generate([first, *rest], max_tokens=2)) == wanted[:2]
        assert ids_of(model.generate(rest, max_tokens=7)) != wanted[:7]
        with pytest.raises(cld.UnsupportedError, match="no chat template"):
            model.chat()
    edited = changed(path, message("Metadata", suppressed={"ids": wanted[:1]}))
    runner_up = litert_logits(path, [first, *rest])[-1].argsort()[-2]
    assert ids_of(cld.LanguageModel(edited).generate([first, *rest], 1)) == [runner_up]


def test_an_old_file_with_an_embedder_for_one_token(shared):
    path, case = tiny(shared, "tiny_llama_composites"), answers(shared, "tiny_llama_composites")[1]
    embedder = read_network(Container(path).find(SectionKind.MODEL, "embedder"))
    embedder.signatures = {"embedder": embedder.signatures["decode_embedder"]}
    section = Section(SectionKind.MODEL, "embedder", write_network(embedder))
    model = cld.LanguageModel(changed(path, section, without=[SectionKind.EXECUTOR_METADATA]))
    assert ids_of(model.generate(case["prompt"], 24)) == case["greedy_tokens"]


def test_matrices_stay_packed_in_the_file_and_on_the_device(shared, monkeypatch):
    """Such a table may have more elements than another tensor may."""
    monkeypatch.setattr(decoding, "unpack_bits", None)
    monkeypatch.setattr(decoding, "MAX_ELEMENTS", 384 * 64 - 1)
    engine = engine_of(cld.LanguageModel(tiny(shared, "tiny_llama_int4")))
    decode, prefill = (
        {
            block
            for block in engine.plans.get(step).executable.constants
            if block.layout.lies_in_file
        }
        for step in ("decode", "prefill_32")
    )
    weights = 2 * 384 * 64 + 2 * 64 * (128 + 64 + 64 + 128 + 3 * 128)
    assert prefill == decode and 0.5 < sum(block.layout.size for block in decode) / weights < 0.6


def test_damaged_files_are_named(path, tmp_path):
    whole, noise = path.read_bytes(), b"\xff" * 99
    vision = Section(SectionKind.MODEL, "vision_encoder", noise)
    for content, error, cause in [
        *((whole[:size], cld.ModelError, "truncated or damaged") for size in (20, 99, 70_000, -1)),
        (b"", cld.ModelError, "not a .litertlm file"),
        (whole[:8] + b"\2" + whole[9:], cld.UnsupportedError, "version 2.7.0"),
        (changed(path, Section(SectionKind.METADATA, "", noise)), cld.ModelError, "metadata is"),
        (changed(path, Section(6, "", noise)), cld.ModelError, "tokenizer is damaged"),
        (changed(path, Section(4, "", noise)), cld.ModelError, "tokenizer is damaged"),
        (changed(path, without=[6]), cld.ModelError, "no tokenizer"),
        (changed(path, Section(3, "prefill_decode", noise)), cld.ModelError, "TFL3"),
        (changed(path, vision, without=[3]), cld.UnsupportedError, "unsupported: vision_encoder"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(error, match=cause):
            cld.LanguageModel(tmp_path / "bad")
    with pytest.raises(cld.ModelError, match=r"is a language model.*LanguageModel"):
        cld.load(path)
    with pytest.raises(cld.InputError, match="float32_nodes cannot name"):
        cld.LanguageModel(path, float32_nodes=[1])


def test_the_commands_that_make_text(model, path, known):
    result = invoke("generate", path, "A", "--max-tokens", 24)
    assert result.stdout == model.detokenize(known[0]["greedy_tokens"]) + "\n"
    assert "24 tokens" in result.stderr and "tokens/s" in result.stderr
    assert document("generate", path, "A " * 62)["stop_reason"] == "cache_full"
    result, chat = invoke("chat", path, "--max-tokens", 4, text="A\n\nThe\n"), model.chat()
    replies = ["".join(token.text for token in chat.send(line, 4)) for line in ("A", "The")]
    assert result.stdout == "".join(f"{reply}\n" for reply in replies)


def test_the_commands_that_look_into_a_model(path, tmp_path):
    (both := tmp_path / "both").write_bytes(changed(path, Section(3, "audio_encoder_hw", b"")))
    assert "unsupported" in next(
        x for x in invoke("inspect", both).stdout.splitlines() if "audio" in x
    )
    report = document("inspect", path, "--step", "prefill_8")
    assert report["language_model"]["vocabulary"] == 384 and report["plan"]["operations"]
    assert document("bench", path, "--seconds", 0)["memory_bytes"]["device_caches"] >= 2**17
    assert document("profile", path, "--no-chaining")["kernels"][-1]["duration_us"] >= 0
    assert document("dump-kernels", path, "-o", tmp_path / "dump")["kernels"]
    for flags, cause in [("--step x", "no signature 'x'"), ("--shape 1", "does not apply")]:
        assert cause in invoke("inspect", path, *flags.split()).output
