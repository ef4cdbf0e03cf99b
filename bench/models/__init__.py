"""Whole networks from timm and transformers, through the backend."""
