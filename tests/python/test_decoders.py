"""Language models of transformers: a cache as state, and `generate` as an app."""

import copy
import subprocess
import sys

import coremltools as ct
import pytest
import torch

import milrun

transformers = pytest.importorskip("transformers")
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
PROMPT = [5, 17, 42, 8]


def language_model(kind, **more):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, initializer_range=0.3, eos_token_id=None, **more)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def greedy(model, prompt, count):
    return model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def windowed():
    model = language_model("mistral", num_key_value_heads=2, sliding_window=5, tie_word_embeddings=True)
    return model, milrun.convert_decoder(model, context=24)


def test_grouped_heads_a_window_and_tied_weights_decode_to_the_end_of_the_context(windowed):
    model, result = windowed
    assert result and "Neural Engine" in str(result.report), result
    assert milrun.generate(result.model, PROMPT, 21) == greedy(model, PROMPT, 21)
    assert milrun.text_parity(result.model, model, list(range(60)))
    with pytest.raises(milrun.Error, match="context of 24"):
        milrun.generate(result.model, PROMPT, 22)
    with pytest.raises(milrun.Error, match="from 0 to 98"):
        milrun.generate(result.model, [99], 1)


def test_it_has_the_names_of_apples_recipe_and_a_script(windowed):
    model, result = windowed
    loaded = milrun.load(result.model)
    names = [each.name for each in (*loaded.inputs, *loaded.states, *loaded.outputs)]
    assert names == ["inputIds", "causalMask", "keyCache", "valueCache", "logits"]
    scope = {"module": model}
    exec(result.script, scope)
    assert "milrun" not in result.script and milrun.generate(scope["mlmodel"], PROMPT, 6) == greedy(model, PROMPT, 6)


def test_a_decoder_with_state_answers_generate_in_an_app(windowed):
    model, result = windowed
    assert milrun.app_parity(lambda prompt: greedy(model, prompt, 8), {model: result.model}, [PROMPT, [1, 2]])
    other = copy.deepcopy(model)
    other.config.sliding_window = 3
    assert milrun.app_parity(lambda prompt: greedy(other, prompt, 8), {other: result.model}, [PROMPT]).kind == "logic"


def test_the_commands_convert_a_folder_and_stream_its_answer(windowed, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(99)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for each in (windowed[0], transformers.PreTrainedTokenizerFast(tokenizer_object=words)):
        each.save_pretrained(folder := str(tmp_path / "source"))
    package = str(tmp_path / "model.mlpackage")

    def run(*words):
        return subprocess.run([sys.executable, "-m", "milrun", *words], capture_output=True, text=True)

    assert run("convert", folder, "--output", package, "--context", "12").returncode == 0
    assert [each.name for each in milrun.load(package).states] == ["keyCache", "valueCache"]
    assert str(tmp_path).encode() not in next(tmp_path.rglob("*.mlmodel")).read_bytes()
    said = run("generate", package, "--tokenizer", folder, "--prompt", "w5 w17")
    assert said.stdout.split() == [f"w{i}" for i in greedy(windowed[0], [5, 17], 11)] and "full" in said.stderr


def test_a_recurrent_layer_keeps_a_state_too():
    model = language_model("lfm2", num_key_value_heads=2, layer_types=["conv", "full_attention"])
    result = milrun.convert_decoder(model, context=16, data=[list(range(20))])
    assert result and milrun.generate(result.model, PROMPT[:1], 9) == greedy(model, PROMPT[:1], 9), result


def test_a_model_that_ignores_its_cache_does_not_convert():
    result = milrun.convert_decoder(language_model("openai-gpt"), context=16)
    assert not result and result.report.findings[0]["rule"] == "not_converted"
    with pytest.raises(milrun.Error, match="iOS18"):
        milrun.convert_decoder(language_model("gpt2"), minimum_deployment_target=ct.target.iOS17)


@pytest.mark.parametrize("beams", [1, 3])
def test_generate_runs_unchanged_on_an_encoder_and_a_decoder(beams):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    config = transformers.BartConfig(vocab_size=50, d_model=16, max_position_embeddings=32, init_std=0.5, **sizes)
    bart = transformers.BartForConditionalGeneration(config).eval()

    def run(tokens):
        return bart.generate(torch.tensor([tokens]), max_new_tokens=6, min_new_tokens=6, num_beams=beams).tolist()

    parts = {"encoder": bart.model.encoder, "decoder": bart.model.decoder}
    result = milrun.convert_app(
        run, parts, [PROMPT, [7, 9, 11]], strict=True, minimum_deployment_target=ct.target.iOS18
    )
    assert result, result
    bart.model.decoder.embed_positions.offset -= 1
    report = milrun.app_parity(run, {parts[name]: model for name, model in result.models.items()}, [PROMPT])
    assert (report.kind, report.app["cause"]) == ("logic", "bart.model.decoder"), report
