"""The networks, with random weights and no dropout. Reduced ones are for a CPU."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Network:
    model: nn.Module
    batch: Tensor
    call: Callable[[Any, Tensor, bool], Tensor]
    """From the model, the batch and whether it trains: its results, or else its mean loss."""


def _classify(model: Any, images: Tensor, trains: bool) -> Tensor:
    logits: Tensor = model(images)
    return torch.logsumexp(logits, 1).sub(logits[:, 0]).mean() if trains else logits


def _from_timm(name: str, reduced: bool, **smaller: Any) -> Network:
    settings = {"drop_path_rate": 0, **(smaller if reduced else {})}
    model = importlib.import_module("timm").create_model(name, **settings)
    images = torch.randn((2, 3, 32, 32) if reduced else (64, 3, 224, 224))
    order = torch.channels_last
    return Network(model.to(memory_format=order), images.contiguous(memory_format=order), _classify)


def _predict(model: Any, tokens: Tensor, trains: bool) -> Tensor:
    decoded = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    found = model(input_ids=tokens, labels=tokens if trains else None, **decoded)
    result: Tensor = found.loss if trains else found.logits
    return result


def _from_transformers(
    name: str, shape: tuple[int, int], settings: dict[str, Any], reduced: bool, **smaller: Any
) -> Network:
    kind = getattr(importlib.import_module("transformers"), name)
    config = kind.config_class(use_cache=False, **settings | (smaller if reduced else {}))
    model = kind(config)
    # Without this GPT-2 logs a warning, which Dynamo cannot trace.
    model.loss_type = model.loss_type or "ForCausalLM"
    return Network(model, torch.randint(config.vocab_size, (2, 8) if reduced else shape), _predict)


_GPT2 = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
_LLAMA = {"num_hidden_layers": 4, "hidden_size": 2048, "intermediate_size": 8192}
_LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000}
_BERT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_SMALL: dict[str, Any] = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4}
_SMALL |= {"intermediate_size": 64, "vocab_size": 64}

# fmt: off
NETWORKS: dict[str, Callable[[bool], Network]] = {
    "resnet50": partial(_from_timm, "resnet50", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16)),
    "convnext_tiny": partial(_from_timm, "convnext_tiny", depths=(1, 1, 2, 1),
                             dims=(8, 16, 32, 64)),
    "vit_base": partial(_from_timm, "vit_base_patch16_224", img_size=32, depth=2, embed_dim=48),
    "gpt2": partial(_from_transformers, "GPT2LMHeadModel", (8, 1024), _GPT2,
                    n_layer=2, n_embd=32, n_head=4, vocab_size=64),
    "llama": partial(_from_transformers, "LlamaForCausalLM", (4, 2048), _LLAMA,
                     num_key_value_heads=2, **_SMALL),
    "efficientnet_b0": partial(_from_timm, "efficientnet_b0"),
    "swin_tiny": partial(_from_timm, "swin_tiny_patch4_window7_224", img_size=32, window_size=2,
                         embed_dim=12, depths=(2, 2), num_heads=(3, 6)),
    "mixer_base": partial(_from_timm, "mixer_b16_224", img_size=32),
    "bert": partial(_from_transformers, "BertForMaskedLM", (16, 512), _BERT,
                    **_SMALL),
    "t5_small": partial(_from_transformers, "T5ForConditionalGeneration", (16, 512),
                        {"dropout_rate": 0.0}, num_layers=2, num_decoder_layers=2, d_model=32,
                        d_kv=8, d_ff=64, num_heads=4, vocab_size=64),
}
# fmt: on
