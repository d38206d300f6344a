"""torchvision."""

from rocforge.products.companion import Companion, Work


class Torchvision(Companion):
    on_the_cpu = (
        Work("torchvision's non-maximum suppression", "suppression", tolerance=0),
        # Two JPEG decoders may round a pixel differently.
        Work("torchvision's PNG, JPEG, WebP and GIF decoders", "images", tolerance=0.02),
    )
    on_old_glibc = on_the_cpu
    on_a_gpu = (
        Work(
            "torchvision's operators",
            "operators",
            ["roi_align_forward", "roi_align_backward", "deformable_im2col", "deformable_col2im"],
        ),
    )


PRODUCT = Torchvision()
