"""From a model's config.json to the totals of a step, on two workers, against NumPy products.

It also holds the decoding steps' large W8A8 products and attention against the time of their bytes.
Run with `python benchmarks/model_steps.py`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from simulator import CHIP, DEVICE, report

import farm

QWEN3_32B = {
    "model_type": "qwen3",
    "num_hidden_layers": 64,
    "hidden_size": 5120,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 25600,
    "vocab_size": 151936,
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "vocab_size": 129280,
}
# A nested configuration takes the sizes of the library's usual model of its type.
QWEN3_5 = {"model_type": "qwen3_5_moe", "text_config": {}}
DEEPSEEK_V3_2 = DEEPSEEK_V3 | {"model_type": "deepseek_v32"}
MODELS = (
    ("Qwen3-32B", QWEN3_32B, ("--tp", "4")),
    ("Qwen3.5-35B-A3B", QWEN3_5, ("--tp", "2")),
    ("DeepSeek-V3", DEEPSEEK_V3, ("--tp", "16", "--ep", "16")),
    ("DeepSeek-V3.2", DEEPSEEK_V3_2, ("--tp", "16", "--ep", "16")),
)
STEPS = {"decoding": ("--batch", "16"), "prefill": ("--tokens", "4096")}
LARGE_WINNERS = """
SELECT sweep, runtime_us, min_bytes FROM best
WHERE min_bytes > 32e6 AND op IN ('attention', 'quant_matmul', 'grouped_matmul')
"""


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "farm", *arguments], check=True, capture_output=True)


def step_targets(name: str, config: dict, cards: tuple[str, ...], step: str) -> list[bool]:
    square = np.ones((1024, 1024), "float32")
    product_s = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    with tempfile.TemporaryDirectory() as folder:
        source, job, store = (Path(folder, name) for name in ("config.json", "job.yaml", "store"))
        source.write_text(json.dumps(config))
        start = time.perf_counter()
        command("workload", source, *cards, "--quant", "w8a8", *STEPS[step], "-o", job)
        command("submit", job, "--workers", "2", "--store", store)
        seconds = time.perf_counter() - start
        times_us = farm.query("SELECT total_us FROM totals", store=store)["total_us"].to_pylist()
        winners = farm.query(LARGE_WINNERS, store=store).to_pylist() * (step == "decoding")
    what = f"{name} {step}, {sum(times_us) / 1e3:.1f} ms simulated, in {seconds:.0f} s"
    met = [report(what, seconds / product_s, 1000, " products")]
    for row in winners:
        bytes_us = row["min_bytes"] / CHIP.hbm_gb_per_s / 1e3
        met.append(
            report(f"  {row['sweep']}, over its bytes", row["runtime_us"] / bytes_us, 1.5, "×")
        )
    return met


def main() -> int:
    DEVICE.warm_up(verify=False)
    met = [is_met for model in MODELS for step in STEPS for is_met in step_targets(*model, step)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
