"""ResNet-18 gives the same labels on Core ML. Usage: classifier.py PHOTO..."""

import sys

import coremltools as ct
import timm
from PIL import Image

import milrun

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
photos = [Image.open(path).convert("RGB") for path in sys.argv[1:]]

image = ct.ImageType("image", (1, 3, 224, 224))
result = milrun.convert(model, photos[0], inputs=[image], preprocess=transform, data=photos, require={"top1": 0.95})
print(result)
assert result
result.model.save("classifier.mlpackage")
