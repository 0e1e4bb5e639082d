"""DETR finds the same boxes on Core ML, and does not with a wrong image scale. Usage: boxes.py PHOTO..."""

import sys

import coremltools as ct
import transformers
from PIL import Image

import milrun

processor = transformers.DetrImageProcessor.from_pretrained("facebook/detr-resnet-50", do_resize=False, do_pad=False)
detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
photos = [Image.open(path).convert("RGB").resize((480, 384)) for path in sys.argv[1:]]


def detect(photo: Image.Image) -> object:
    found = detr(pixel_values=processor(photo, return_tensors="pt").pixel_values)
    return processor.post_process_object_detection(found, threshold=0.1, target_sizes=[(384, 480)])


print(result := milrun.convert_app(detect, {"detr": detr}, photos, require={"boxes": 0.95}))
image = ct.ImageType("pixel_values", (1, 3, 384, 480), scale=1 / 255)
unscaled = milrun.convert(detr, {"pixel_values": photos[0]}, inputs=[image], time_limit=0).model
print(wrong := milrun.app_parity(detect, {detr: unscaled}, photos[:5], require={"boxes": 0.95}))
assert result and wrong.verdict == "fail"
