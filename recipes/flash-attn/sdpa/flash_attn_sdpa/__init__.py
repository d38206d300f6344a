"""Makes scaled_dot_product_attention use flash-attn's kernels for the calls that they serve."""


def load() -> None:
    """PyTorch calls this at the end of its own import, so this file must not begin that import."""
    from flash_attn_sdpa._dispatch import register

    register("CUDA")
