"""Hugging Face's models after `convert`. They run with `pytest -m download`, and need timm and transformers."""

import pytest
import torch

from isobit.torch import adapters
from modules import assert_all_close, converted, is_converted, train_once
from support import assert_close_in_norm

pytestmark = pytest.mark.download


def count_converted(model):
    return sum(map(is_converted, model.modules()))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_resnet(memory_format):
    model = pytest.importorskip("timm").create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    torch.manual_seed(0)
    images, ours = torch.randn(2, 3, 224, 224).to(memory_format=memory_format), converted(model)
    assert count_converted(ours) == 20
    assert_close_in_norm(ours(images), model(images), 1e-4)


@torch.no_grad()
def test_minilm():
    transformers, name = pytest.importorskip("transformers"), "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    sentences = ["The kettle boiled.", "Nobody had told the ferryman that the bridge was finished."]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    ours = converted(model)
    assert count_converted(ours) == 13
    assert_close_in_norm(ours(**tokens).last_hidden_state, model(**tokens).last_hidden_state, 1e-4)


@pytest.mark.parametrize(
    ("family", "name", "options", "adapter"),
    [
        ("llama", "LlamaRMSNorm", {}, adapters.llama_rms_norm),
        ("convnext", "ConvNextLayerNorm", {"data_format": "channels_first"}, adapters.convnext_layer_norm),
        ("convnext", "ConvNextLayerNorm", {"data_format": "channels_last"}, adapters.convnext_layer_norm),
    ],
)
def test_adapters_on_the_real_classes(family, name, options, adapter):
    kind = getattr(pytest.importorskip(f"transformers.models.{family}.modeling_{family}"), name)
    module, x = kind(6, eps=0.1, **options), torch.randn(2, 6, 5, 6)
    for parameter in module.parameters():
        parameter.data.normal_()
    ours = converted(module, extra={kind: adapter})
    assert count_converted(ours) == 1
    assert_all_close(train_once(ours, [x]), train_once(module, [x]))
