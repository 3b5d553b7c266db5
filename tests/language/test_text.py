"""Tokenizers, the stream of text and chat templates. None of these needs a device."""

import io
import sys
import zlib

import pytest
import sentencepiece
import tokenizers

import cl_delegate as cld
from cl_delegate.language import templates
from cl_delegate.language.container import Container, Section, SectionKind
from cl_delegate.language.generation import _with_text
from cl_delegate.language.metadata import read_metadata
from cl_delegate.language.tokenization import TextStream, read_tokenizer
from tests.language.files import message, written

CORPUS = ["a kernel reads a tensor", "the queue runs the kernels in order"] * 5
QUESTION = [{"role": "user", "content": "Hi"}]


def sentence_piece():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=280,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    return Section(SectionKind.SENTENCEPIECE_TOKENIZER, "", model.getvalue())


def hugging_face():
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS, 280, special_tokens=["</s>"], show_progress=False)
    trained.enable_truncation(2)
    content = bytes(8) + zlib.compress(trained.to_str().encode())
    return Section(SectionKind.HUGGING_FACE_TOKENIZER, "", content)


@pytest.fixture(scope="module", params=[sentence_piece, hugging_face])
def tokenizer(request):
    return read_tokenizer(Container(written([request.param()])))


def test_text_survives_with_its_special_tokens(tokenizer):
    ids = tokenizer.encode("a kernel 日本</s>")
    assert tokenizer.decode([*ids, 9999]) == "a kernel 日本</s>"
    assert ids[-1:] == tokenizer.encode("</s>")


def test_a_stream_keeps_spaces_and_splits_no_character(tokenizer):
    prompt, whole = tokenizer.encode("the é"), tokenizer.encode("the é kernel 🙂日 reads")
    tokens = list(_with_text(iter(whole[len(prompt) :]), TextStream(tokenizer, prompt)))
    texts = [token.text for token in tokens]
    assert "".join(texts) == " kernel 🙂日 reads" and {"🙂", "日", ""} <= set(texts)
    assert [token.id for token in tokens] == whole[len(prompt) :]


def test_a_text_that_ends_inside_a_character_marks_it(tokenizer):
    ids = tokenizer.encode("a🙂")[:-1]
    texts = [token.text for token in _with_text(iter(ids), TextStream(tokenizer, []))]
    assert "".join(texts) == tokenizer.decode(ids) and texts[-1].endswith("\ufffd")


def template(**fields):
    metadata = read_metadata(Container(written([message("Metadata", **fields)])))
    return templates.ChatTemplate(metadata, "<s>", "</s>")


def test_a_template_has_the_usual_helpers():
    source = """{{ bos_token }}{% for m in messages %}
        {% if m.role == 'user' %}{{ m | tojson }}{% break %}{% endif %}
    {% endfor %}{{ eos_token * 2 }}{{ strftime_now('%Y') | length }}"""
    text = template(template=source).render([{"role": "user", "content": "é"}])
    assert text == '<s>{"role": "user", "content": "é"}</s></s>4'
    with pytest.raises(cld.InputError, match="refuses this conversation: no"):
        template(template="{{ raise_exception('no') }}").render(QUESTION)


def test_an_old_file_has_text_around_each_turn():
    roles = {"user": {"prefix": "U:", "suffix": ";"}, "assistant": {"prefix": "A:", "suffix": "."}}
    messages = [*QUESTION, {"role": "assistant", "content": "Yes"}, *QUESTION]
    assert template(roles=roles).render(messages) == "U:Hi;A:Yes.U:Hi;A:"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.clear() }}", "SecurityError"),
        ("{% include 'model.txt' %}", "no loader"),
        ("{{ 'a' * 10 ** 10 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        (
            "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "took",
        ),
        ("{% if %}", "TemplateSyntaxError"),
    ],
)
def test_a_template_stays_in_its_sandbox(source, cause, monkeypatch):
    monkeypatch.setattr(templates, "_MAX_SECONDS", 0.2 if cause == "took" else 60)
    with pytest.raises(cld.ModelError, match=f"chat template failed: .*{cause}"):
        template(template=source).render(QUESTION)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(cld.UnsupportedError, match=r"cl-delegate\[llm\]"):
        cld.LanguageModel(written([Section(SectionKind.HUGGING_FACE_TOKENIZER, "", b"")]))
