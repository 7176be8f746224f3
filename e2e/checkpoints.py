"""Makes a LoRA adapter and other weights for the small model. Neither is trained: they only change its answers."""

import json
import random
import shutil
from array import array
from pathlib import Path

from huggingface_hub import hf_hub_download

from servers import MODEL

LAYERS, WIDTH, LORA_RANK = 30, 576, 4
PROJECTIONS = {"q_proj": WIDTH, "k_proj": 192, "v_proj": 192}
# A safetensors file is the length of its JSON header in this many bytes, that header, and the tensors.
LENGTH_BYTES = 8


def write_adapter(folder: Path) -> Path:
    draw, header, values = random.Random(0), {}, array("f")
    for layer in range(LAYERS):
        for name, outputs in PROJECTIONS.items():
            for half, shape in (("A", (LORA_RANK, WIDTH)), ("B", (outputs, LORA_RANK))):
                start = len(values) * values.itemsize
                values.extend(draw.gauss(0, 0.2) for _ in range(shape[0] * shape[1]))
                entry = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(values) * values.itemsize]}
                header[f"base_model.model.model.layers.{layer}.self_attn.{name}.lora_{half}.weight"] = entry
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    folder.mkdir()
    (folder / "adapter_model.safetensors").write_bytes(len(text).to_bytes(LENGTH_BYTES, "little") + text + values)
    config = {"peft_type": "LORA", "r": LORA_RANK, "lora_alpha": LORA_RANK, "target_modules": list(PROJECTIONS)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def write_other_weights(folder: Path) -> Path:
    """Copy the model, which a worker has downloaded, without the output of its feed-forward layers."""
    shutil.copytree(Path(hf_hub_download(MODEL, "config.json")).parent, folder)
    with (folder / "model.safetensors").open("r+b") as file:
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        for name, entry in json.loads(file.read(length)).items():
            if "mlp.down_proj" in name:
                start, end = entry["data_offsets"]
                file.seek(LENGTH_BYTES + length + start)
                file.write(bytes(end - start))
    return folder
