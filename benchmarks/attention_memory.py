"""The peak memory of one training step of a small Llama, with each kind of attention.

    .venv/bin/python benchmarks/attention_memory.py ENVIRONMENT gfx1100

ENVIRONMENT has flash-attn-sdpa and transformers. The step runs on the dry-run GPU, where PyTorch
allocates as it would on a card. Attention's share is the peak less that of a model without it.
"""

import argparse
import tempfile
from pathlib import Path

from rocforge.catalog.targets import GpuTarget
from rocforge.output import print_table
from rocforge.verify.smoke import dry_run
from rocforge.verify.smoke.environment import open_environment
from rocforge.verify.smoke.gpu import Device

# transformers reads a lone sequence's positions back, which the dry-run GPU cannot give. So two.
_STEP = """\
import sys, torch, transformers

def none(module, query, key, value, *args, **options):
    return (query + (key + value).repeat(1, 4, 1, 1)).transpose(1, 2), None

transformers.AttentionInterface.register("none", none)
config = transformers.LlamaConfig(
    vocab_size=1024, hidden_size=512, intermediate_size=1408, num_hidden_layers=2,
    num_attention_heads=8, num_key_value_heads=2, max_position_embeddings=4096,
)
model = transformers.AutoModelForCausalLM.from_config(
    config, attn_implementation=sys.argv[1], dtype=torch.bfloat16
).cuda()
optimiser = torch.optim.AdamW(model.parameters())
tokens = torch.randint(1024, (2, 4096)).cuda()
model(tokens, labels=tokens).loss.backward()
optimiser.step()
torch.cuda.synchronize()
print(torch.cuda.max_memory_allocated() / 2**20)
"""
_KINDS = {
    "none": ("none", {}),
    "sdpa, plain": ("sdpa", {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}),
    "sdpa, with flash-attn-sdpa": ("sdpa", {}),
    "flash_attention_2": ("flash_attention_2", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("environment", type=Path)
    parser.add_argument("gpu", type=GpuTarget.parse)
    arguments = parser.parse_args()
    peaks, rows = {}, []
    with tempfile.TemporaryDirectory() as folder:
        environment = open_environment(arguments.environment, Path(folder))
        prefix, variables = environment.prefix, dry_run.variables_for(environment, arguments.gpu)
        gpu = Device(
            environment, "dry-run", arguments.gpu, variables, prefix / "lib/libamdhip64.so"
        )
        for kind, (implementation, settings) in _KINDS.items():
            command = (prefix / "bin/python", "-c", _STEP, implementation)
            trace = gpu.trace(*command, env=environment.activated | settings)
            if trace.fault:
                raise SystemExit(f"{kind}: {trace.fault}")
            peaks[kind] = peak = float(trace.output.split()[-1])
            fused = sum(each.kernel.startswith(("attn_", "_bwd_")) for each in trace.dispatches)
            rows.append([kind, f"{peak:.0f}", f"{peak - peaks['none']:.0f}", str(fused)])
    print_table(["Attention", "Peak MiB", "Attention's MiB", "Fused launches"], rows)


if __name__ == "__main__":
    main()
