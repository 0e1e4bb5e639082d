"""`milrun convert`, on small models that are saved as published ones are."""

import json
import subprocess
import sys

import coremltools as ct
import pytest
import torch
from conversions import Formula

import milrun


def run(*words):
    return subprocess.run([sys.executable, "-m", "milrun", "convert", *words], capture_output=True, text=True)


def test_a_program_is_written_only_if_it_passes(tmp_path):
    for name, formula in {"right": torch.sin, "lacking": torch.linalg.eigvalsh}.items():
        torch.export.save(torch.export.export(Formula(formula), (torch.rand(3, 3),)), tmp_path / f"{name}.pt2")
    output, report = tmp_path / "model.mlpackage", tmp_path / "report.json"
    done = run(tmp_path / "right.pt2", "--output", output, "--target", "iOS17")
    assert done.returncode == 0 and "conversion 1" in done.stderr, done.stderr
    done = run(tmp_path / "lacking.pt2", "--output", output, "--json", report)
    assert done.returncode == 2 and json.loads(report.read_text())["source_op"]["name"] == "aten::linalg_eigvalsh"
    assert milrun.parity(output, Formula(torch.sin)) and len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("output", ["model.zip", "absent/model.mlpackage", "notes.mlpackage"])
def test_a_bad_output_is_refused_at_once(tmp_path, output):
    (tmp_path / "notes.mlpackage").mkdir()
    (tmp_path / "notes.mlpackage/mine.txt").touch()
    done = run("model.pt2", "--output", tmp_path / output)
    assert done.returncode == 2 and done.stderr.startswith("error: ") and "Opening" not in done.stderr
    assert (tmp_path / "notes.mlpackage/mine.txt").exists()


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def test_a_text_model_takes_any_batch_and_length(tmp_path, transformers):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz", "the", "for", "and"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=48, **sizes)
    net = transformers.BertForSequenceClassification(config).eval()
    net.save_pretrained(tmp_path)
    done = run(tmp_path, "--output", tmp_path / "model.mlpackage", "--context", "40")
    assert done.returncode == 0, done.stdout + done.stderr
    ids = torch.randint(0, len(words), (5, 40))
    given = {"input_ids": ids, "attention_mask": (ids > 5).long(), "token_type_ids": ids % 2}
    assert list(milrun.assert_parity(tmp_path / "model.mlpackage", net, given).metrics) == ["logits"]


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path, transformers):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    done = run(tmp_path, "--output", tmp_path / "model.mlpackage")
    assert done.returncode == 2 and "--trust-remote-code" in done.stderr and not (tmp_path / "ran").exists()


def test_a_picture_is_preprocessed_as_the_model_says(tmp_path):
    timm = pytest.importorskip("timm")
    net = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(net, tmp_path, safe_serialization=True)
    done = run(tmp_path, "--output", tmp_path / "model.mlpackage")
    assert done.returncode == 0, done.stdout + done.stderr
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    assert milrun.parity(tmp_path / "model.mlpackage", net, preprocess=transform)


def test_a_mixture_of_experts_may_return_its_cache(transformers):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    net = transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=50, num_key_value_heads=1, **sizes))
    example = {"input_ids": [[1, 5, 9, 2]], "position_ids": [[3, 4, 5, 6]]}
    result = milrun.convert(net, example, minimum_deployment_target=ct.target.iOS18)
    names = [each.name for each in milrun.load(result.model).outputs]
    _, cache = net(torch.tensor(example["input_ids"]))
    assert result and names == ["logits", f"{cache}_0_0", f"{cache}_0_1"], result
    assert milrun.parity(result.model, net, {name: torch.tensor(each) + 1 for name, each in example.items()})
