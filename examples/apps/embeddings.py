"""MiniLM gives the same sentence vectors on Core ML, at any length up to 128."""

import coremltools as ct
import torch
import transformers

import milrun


class Embedder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> dict[str, torch.Tensor]:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        return {"embedding": torch.nn.functional.normalize((tokens * attention_mask[..., None]).sum(1))}


tokenizer = transformers.AutoTokenizer.from_pretrained(name := "sentence-transformers/all-MiniLM-L6-v2")
sentences = ["The train left at noon.", "How do I bake bread without yeast?", "Rain again."]
data = [dict(tokenizer(each, return_tensors="pt", return_token_type_ids=False)) for each in sentences]
length = ct.RangeDim(1, 128, 8)
inputs = [ct.TensorType(key, (1, length)) for key in data[0]]
print(result := milrun.convert(Embedder(name), data[0], inputs=inputs, data=data, require={"each_cosine": 0.999}))
assert result
result.model.save("embeddings.mlpackage")
