"""The PyTorch models whose whole steps are timed. Their weights are random, so nothing is downloaded."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

WORDS = 8000


class Job(NamedTuple):
    group: str
    name: str
    build: Callable[[bool], tuple[nn.Module, Tensor]]  # Given whether it is for a GPU, which takes larger sizes.
    training: bool = True


class Decoder(nn.Module):
    """Each step's input depends on the state, so only a loop over a cell can run it."""

    def __init__(self, cell: type[nn.RNNCellBase]) -> None:
        super().__init__()
        self.embedding, self.cell = nn.Embedding(WORDS, 256), cell(256, 512)  # type: ignore[call-arg]
        self.feedback, self.scores = nn.Linear(512, 256), nn.Linear(512, 100)

    def forward(self, words: Tensor) -> Any:
        state, outputs = None, []
        for x in self.embedding(words).unbind():
            state = self.cell(x + self.feedback(outputs[-1]) if outputs else x, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return self.scores(torch.stack(outputs))


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.lstm, self.scores = nn.Embedding(WORDS, 512), nn.LSTM(512, 512, 2), nn.Linear(512, WORDS)

    def forward(self, words: Tensor) -> Any:
        return self.scores(self.lstm(self.embedding(words))[0])


TIME_MAJOR = (Decoder, LanguageModel)


def words(*shape: int) -> Tensor:
    return torch.randint(5, WORDS, shape)


def images(on_gpu: bool, gpu_batch: int = 64, side: int = 224) -> Tensor:
    return torch.randn(gpu_batch if on_gpu else 4, 3, side, side)


def decoder(cell: type[nn.RNNCellBase], batch: int, on_gpu: bool) -> tuple[nn.Module, Tensor]:
    return Decoder(cell), words(30, batch)


def from_torchvision(name: str, gpu_batch: int, on_gpu: bool) -> tuple[nn.Module, Tensor]:
    import torchvision

    return torchvision.models.get_model(name), images(on_gpu, gpu_batch)


def from_timm(name: str, on_gpu: bool) -> tuple[nn.Module, Tensor]:
    import timm

    model = timm.create_model(name)
    return model, images(on_gpu, side=model.pretrained_cfg["input_size"][-1])


def from_transformers(name: str, on_gpu: bool) -> tuple[nn.Module, Tensor]:
    import transformers

    width, layers = (1024, 8) if on_gpu else (512, 4)
    heads = {"num_attention_heads": width // 64, "num_key_value_heads": width // 64, "head_dim": 64}
    sizes = {"hidden_size": width, "intermediate_size": width * 11 // 4, "num_hidden_layers": layers} | heads
    config = transformers.AutoConfig.for_model(name, vocab_size=WORDS, pad_token_id=0, use_cache=False, **sizes)
    kind = transformers.AutoModelForCausalLM if name == "llama" else transformers.AutoModel
    return kind.from_config(config), words(16, 500) if on_gpu else words(2, 128)


def vae_decoder(on_gpu: bool) -> tuple[nn.Module, Tensor]:
    """Stable Diffusion's."""
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512))
    return model, torch.randn(4, 4, 64, 64) if on_gpu else torch.randn(1, 4, 16, 16)


# The draw is among a small member of each of these families.
TIMM = ["convnext_tiny", "convnextv2_nano", "deit_small_patch16_224", "vit_small_patch16_224",
    "efficientnet_b0", "mobilenetv3_large_100", "regnety_016", "resnext26ts", "seresnet50",
    "swin_tiny_patch4_window7_224", "poolformer_s12", "mixer_s16_224", "levit_128", "maxvit_pico_rw_256",
    "edgenext_small", "mobilevit_s", "resnetv2_50d_gn", "repvgg_a1", "ghostnet_100", "pvt_v2_b1",
    "coat_lite_tiny", "xcit_tiny_12_p16_224"]  # fmt: skip
TORCHVISION = ["resnet18", "resnext50_32x4d", "densenet121", "mobilenet_v2", "mobilenet_v3_large",
    "efficientnet_b0", "efficientnet_v2_s", "regnet_y_800mf", "shufflenet_v2_x1_0", "mnasnet1_0",
    "convnext_tiny", "swin_t", "vit_b_32", "vgg11_bn"]  # fmt: skip
TRANSFORMERS = ["bert", "roberta", "distilbert", "albert", "electra", "gpt2", "gpt_neox", "opt", "phi",
    "qwen2", "qwen3", "mistral", "gemma", "olmo2"]  # fmt: skip


def jobs(seed: int) -> Iterator[Job]:
    for cell in (nn.LSTMCell, nn.GRUCell):
        for batch in (32, 1):
            for training in (False, True):
                yield Job(
                    "cells",
                    f"{cell.__name__} decoder, batch {batch}",
                    functools.partial(decoder, cell, batch),
                    training,
                )
    yield Job(
        "listed", "LSTM language model", lambda on_gpu: (LanguageModel(), words(*(256, 32) if on_gpu else (35, 20)))
    )
    yield Job("listed", "ResNet-50", functools.partial(from_torchvision, "resnet50", 128))
    yield Job("listed", "VAE decoder", vae_decoder, training=False)
    yield Job("listed", "Group-norm ResNet-50", functools.partial(from_timm, "resnet50_gn"))
    yield Job("listed", "Small Llama", functools.partial(from_transformers, "llama"))
    draw = random.Random(seed).sample
    for name in draw(TIMM, 8):
        yield Job("drawn", f"timm {name}", functools.partial(from_timm, name))
    for name in draw(TORCHVISION, 6):
        yield Job("drawn", f"torchvision {name}", functools.partial(from_torchvision, name, 64))
    for name in draw(TRANSFORMERS, 6):
        yield Job("drawn", f"transformers {name}", functools.partial(from_transformers, name))
