import types

import torch

memory = types.SimpleNamespace()


def get_arch_list():
    return torch._C._cuda_getArchFlags().split()
